//! The buffers that CUPTI fills. Each is freed only when CUPTI hands it back.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Arc, LazyLock, Mutex};

use monitor_vendor::lock;
use monitor_wire::api::Vendor;
use monitor_wire::cupti::Kind;
use monitor_wire::now_ns;
use monitor_wire::record::Unfinished;
use rustc_hash::FxHashMap;

use super::{activity, batch, sharing, watchdog};
use crate::guard::guarded;
use crate::identity;

/// The room for each record. Those of device work are smaller.
const RECORD_BYTES: usize = 256;
/// This holds a record of any kind.
const LEAST_BYTES: usize = 1024;

/// Buffers are cut from slabs, so that few launches allocate or touch a new page. A slab is too
/// small for `malloc` to map it.
const SLAB_BYTES: usize = 120 << 10;
/// Memory is aligned to 16 bytes and CUPTI needs 8. So a buffer's address shows whether it is part
/// of a slab.
const SLAB_OFFSET: usize = 8;
const SLAB: Layout = match Layout::from_size_align(SLAB_OFFSET + SLAB_BYTES, 16) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};
/// So many slabs are kept for use again.
const MAX_SPARE_SLABS: usize = 8;

/// Memory that is freed with its last buffer.
struct Slab(NonNull<u8>);

// SAFETY: it is plain memory, which only CUPTI reads and writes until it is freed.
unsafe impl Send for Slab {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Slab {}

impl Slab {
    /// Unlike `malloc`, the hook's allocator has a reserve.
    fn new() -> Option<Arc<Self>> {
        // SAFETY: the size is not zero.
        let memory = unsafe { alloc::alloc(SLAB) };
        Some(Arc::new(Self(NonNull::new(memory)?)))
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout, and each buffer in CUPTI's hands keeps it alive.
        unsafe { alloc::dealloc(self.0.as_ptr(), SLAB) };
    }
}

/// A buffer in CUPTI's hands.
struct HeldBuffer {
    requested_ns: u64,
    max_records: usize,
    /// None if the buffer is a block of its own.
    slab: Option<Arc<Slab>>,
}

#[derive(Default)]
struct Buffers {
    /// By address.
    held: FxHashMap<usize, HeldBuffer>,
    held_bytes: usize,
    /// The slab that has room left, and how many bytes it has given.
    open: Option<(Arc<Slab>, usize)>,
    spare: Vec<Arc<Slab>>,
}

static BUFFERS: LazyLock<Mutex<Buffers>> = LazyLock::new(Mutex::default);

fn bytes_for(records: usize) -> usize {
    (records * RECORD_BYTES).max(LEAST_BYTES)
}

impl Buffers {
    /// A buffer, and the most records that it is to take.
    fn give(&mut self) -> Option<(*mut u8, usize)> {
        // A request then gives a record of its own, which must not fill the buffer.
        let has_overhead =
            sharing::kineto_records::has_overhead_on() || activity::is_collected(Kind::Overhead);
        let max_records = batch::next_size(self.held.len()).max(1 + usize::from(has_overhead));
        let bytes = bytes_for(max_records);
        let mut buffer = ptr::null_mut::<u8>();
        // A client that takes over unseen is handed the buffers that are out, and may `free` them.
        if !sharing::is_watching() {
            // SAFETY: any size may be asked for.
            buffer = unsafe { libc::malloc(bytes) }.cast();
        }
        let mut slab = None;
        if buffer.is_null() {
            let (open, offset) = self.cut(bytes)?;
            buffer = open.0.as_ptr().wrapping_add(SLAB_OFFSET + offset);
            slab = Some(open);
        }
        let held = HeldBuffer {
            requested_ns: now_ns(),
            max_records,
            slab,
        };
        self.held_bytes += bytes;
        if let Some(freed_unseen) = self.held.insert(buffer.addr(), held) {
            self.held_bytes -= bytes_for(freed_unseen.max_records);
        }
        Some((buffer, max_records))
    }

    /// A slab, and where in it `bytes` are free.
    fn cut(&mut self, bytes: usize) -> Option<(Arc<Slab>, usize)> {
        let open = self.open.take();
        let (slab, given) = match open.filter(|(_, given)| given + bytes <= SLAB_BYTES) {
            Some(open) => open,
            None => (self.spare.pop().or_else(Slab::new)?, 0),
        };
        self.open = Some((slab.clone(), given + bytes));
        Some((slab, given))
    }

    /// Forgets the buffer at `address`. The caller drops it after the lock, as that may free its slab.
    fn remove(&mut self, address: usize) -> Option<HeldBuffer> {
        let mut buffer = self.held.remove(&address)?;
        self.held_bytes -= bytes_for(buffer.max_records);
        if self.spare.len() < MAX_SPARE_SLABS {
            let unused = buffer.slab.take_if(|slab| Arc::strong_count(slab) == 1);
            self.spare.extend(unused);
        }
        Some(buffer)
    }
}

/// A request is never refused: CUPTI before 12.9 crashes on that.
///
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
        let memory = unsafe { libc::malloc(bytes_for(batch::MAX_RECORDS)) };
        (memory.cast(), batch::MAX_RECORDS)
    });
    // SAFETY: the caller's promise.
    unsafe {
        *buffer = memory;
        *size = if memory.is_null() {
            0
        } else {
            bytes_for(records)
        };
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
    guarded(|| {
        take_back(buffer.addr());
    });
    if buffer.addr() % 16 != SLAB_OFFSET {
        // SAFETY: the caller's promise, and it is no part of a slab.
        unsafe { libc::free(buffer.cast()) };
    }
}

/// The memory of the buffers that CUPTI holds.
pub(super) fn held_bytes() -> usize {
    lock(&BUFFERS).held_bytes
}

/// Takes back the buffer at `address` unread, if it is one of ours.
pub(super) fn take_back(address: usize) -> bool {
    let held = lock(&BUFFERS).remove(address);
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
