//! The buffers that CUPTI fills. Each is freed only when CUPTI hands it back.

use std::ffi::c_void;
use std::sync::{LazyLock, Mutex};

use monitor_wire::api::Vendor;
use monitor_wire::now_ns;
use monitor_wire::record::Unfinished;
use rustc_hash::FxHashMap;

use super::batch;
use crate::{guarded, identity, lock};

/// Room for [`batch::MAX_RECORDS`]. A request is never refused: CUPTI before 12.9 crashes on that.
const BUFFER_BYTES: usize = 8 << 10;

/// The buffers in CUPTI's hands, by address: when each was asked for, and the most records that it takes.
static HELD: LazyLock<Mutex<FxHashMap<usize, (u64, usize)>>> = LazyLock::new(Mutex::default);

/// # Safety
/// The pointers must be writable.
pub(super) unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    // SAFETY: any size may be asked for. `malloc` aligns to more than the 8 bytes that CUPTI needs.
    let memory = unsafe { libc::malloc(BUFFER_BYTES) };
    let mut records = batch::MAX_RECORDS;
    if !memory.is_null() {
        guarded(|| {
            let mut held = lock(&HELD);
            records = batch::next_size(held.len());
            held.insert(memory.addr(), (now_ns(), records));
            identity::note_work();
        });
    }
    // SAFETY: the caller's promise.
    unsafe {
        *buffer = memory.cast();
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
    guarded(|| {
        lock(&HELD).remove(&buffer.addr());
    });
    // SAFETY: the caller's promise.
    unsafe { libc::free(buffer.cast()) };
}

/// The oldest buffer that CUPTI holds. Right after a flush, it has a record of unfinished work.
pub(super) fn oldest() -> Unfinished {
    let mut held = lock(&HELD);
    if held.is_empty() {
        held.shrink_to(64);
    }
    let (since_ns, records) = held.values().min().copied().unwrap_or_default();
    Unfinished { since_ns, records: records as u32, vendor: Vendor::Nvidia as u32 }
}
