//! The buffers that CUPTI fills. Each is freed only when CUPTI hands it back.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Small, since one running kernel holds back its whole buffer, and below the size at which `malloc` maps.
const BUFFER_BYTES: usize = 120 << 10;
/// Past this much in CUPTI's hands, as with hundreds of threads, buffers get smaller still.
/// A request is never refused: CUPTI before 12.9 crashes on that.
const BUDGET_BYTES: usize = 8 << 20;
const SMALL_BUFFER_BYTES: usize = 8 << 10;

static OUTSTANDING_BYTES: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// The pointers must be writable.
pub(super) unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let bytes = if OUTSTANDING_BYTES.load(Ordering::Relaxed) < BUDGET_BYTES {
        BUFFER_BYTES
    } else {
        SMALL_BUFFER_BYTES
    };
    // SAFETY: the caller's promise. `malloc` aligns to more than the 8 bytes that CUPTI needs.
    unsafe {
        *buffer = libc::malloc(bytes).cast();
        *size = if (*buffer).is_null() { 0 } else { bytes };
        *max_records = 0;
        OUTSTANDING_BYTES.fetch_add(*size, Ordering::Relaxed);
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
/// `buffer` and `size` must come from [`request`], and CUPTI must be done with them.
pub(super) unsafe fn release(buffer: *mut u8, size: usize) {
    OUTSTANDING_BYTES.fetch_sub(size, Ordering::Relaxed);
    // SAFETY: the caller's promise.
    unsafe { libc::free(buffer.cast()) };
}
