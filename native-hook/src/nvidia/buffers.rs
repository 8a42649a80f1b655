//! The buffers that CUPTI fills. Each is freed only when CUPTI hands it back.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, Mutex};

use monitor_vendor::lock;
use monitor_wire::api::Vendor;
use monitor_wire::now_ns;
use monitor_wire::record::Unfinished;
use rustc_hash::FxHashMap;

use super::{batch, watchdog};
use crate::guard::guarded;
use crate::identity;

/// Room for [`batch::MAX_RECORDS`]. A request is never refused: CUPTI before 12.9 crashes on that.
const BUFFER_BYTES: usize = 8 << 10;

/// Buffers are cut from slabs, so that few launches allocate. A slab is too small for `malloc` to
/// map it.
const SLAB_BUFFERS: usize = 15;
/// `malloc` aligns to 16 bytes and CUPTI needs 8. So a buffer's address shows whether it is part of
/// a slab.
const SLAB_OFFSET: usize = 8;

/// Memory from `malloc`, which is freed with its last buffer.
struct Slab(NonNull<u8>);

// SAFETY: it is plain memory, which only CUPTI reads and writes until it is freed.
unsafe impl Send for Slab {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Slab {}

impl Slab {
    fn new() -> Option<Arc<Self>> {
        // SAFETY: any size may be asked for.
        let memory = unsafe { libc::malloc(SLAB_OFFSET + SLAB_BUFFERS * BUFFER_BYTES) };
        Some(Arc::new(Self(NonNull::new(memory.cast())?)))
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc`, and each buffer in CUPTI's hands keeps it alive.
        unsafe { libc::free(self.0.as_ptr().cast()) };
    }
}

/// A buffer in CUPTI's hands.
struct HeldBuffer {
    requested_ns: u64,
    max_records: usize,
    _slab: Arc<Slab>,
}

#[derive(Default)]
struct Buffers {
    /// By address.
    held: FxHashMap<usize, HeldBuffer>,
    /// The slab that has buffers left, and how many it has given.
    open: Option<(Arc<Slab>, usize)>,
}

static BUFFERS: LazyLock<Mutex<Buffers>> = LazyLock::new(Mutex::default);

impl Buffers {
    /// A buffer, and the most records that it is to take.
    fn give(&mut self) -> Option<(*mut u8, usize)> {
        let (slab, given) = self.open.take().or_else(|| Some((Slab::new()?, 0)))?;
        let buffer = slab
            .0
            .as_ptr()
            .wrapping_add(SLAB_OFFSET + given * BUFFER_BYTES);
        let max_records = batch::next_size(self.held.len());
        if given + 1 < SLAB_BUFFERS {
            self.open = Some((slab.clone(), given + 1));
        }
        self.held.insert(
            buffer.addr(),
            HeldBuffer {
                requested_ns: now_ns(),
                max_records,
                _slab: slab,
            },
        );
        Some((buffer, max_records))
    }
}

/// # Safety
/// The pointers must be writable.
pub(super) unsafe extern "C" fn request(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    let mut given = None;
    guarded(|| {
        given = lock(&BUFFERS).give();
        watchdog::note_traffic();
        identity::note_work();
    });
    let (memory, records) = given.unwrap_or_else(|| {
        // SAFETY: any size may be asked for.
        let memory = unsafe { libc::malloc(BUFFER_BYTES) };
        (memory.cast(), batch::MAX_RECORDS)
    });
    // SAFETY: the caller's promise.
    unsafe {
        *buffer = memory;
        *size = if memory.is_null() { 0 } else { BUFFER_BYTES };
        *max_records = records;
    }
}

/// # Safety
/// As [`request`].
pub(super) unsafe extern "C" fn request_v2(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
    _: *mut c_void,
) {
    // SAFETY: the caller's promise.
    unsafe { request(buffer, size, max_records) }
}

/// # Safety
/// `buffer` must come from [`request`], and CUPTI must be done with it.
pub(super) unsafe fn release(buffer: *mut u8) {
    if buffer.addr() % 16 == SLAB_OFFSET {
        guarded(|| {
            let held = lock(&BUFFERS).held.remove(&buffer.addr());
            // After the lock, since it may free the slab.
            drop(held);
        });
    } else {
        // SAFETY: the caller's promise, and it is no part of a slab.
        unsafe { libc::free(buffer.cast()) };
    }
}

/// The memory of the buffers that CUPTI holds.
pub(super) fn held_bytes() -> usize {
    lock(&BUFFERS).held.len() * BUFFER_BYTES
}

/// Takes back the buffer at `address` unread, if it is one of ours.
pub(super) fn take_back(address: usize) -> bool {
    let held = lock(&BUFFERS).held.remove(&address);
    held.is_some()
}

pub(super) fn holds_any_from_before(time_ns: u64) -> bool {
    let held = &lock(&BUFFERS).held;
    held.values().any(|buffer| buffer.requested_ns <= time_ns)
}

/// The oldest buffer that CUPTI holds. Right after a flush, it has a record of unfinished work.
pub(super) fn oldest() -> Unfinished {
    let held = &mut lock(&BUFFERS).held;
    if held.is_empty() {
        held.shrink_to(64);
    }
    let (since_ns, records) = held
        .values()
        .map(|buffer| (buffer.requested_ns, buffer.max_records))
        .min()
        .unwrap_or_default();
    Unfinished {
        since_ns,
        records: records as u32,
        vendor: Vendor::Nvidia as u32,
    }
}
