//! Notices that records have stopped coming. A tool can take over CUPTI's buffers without
//! subscribing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Counts delivered buffers, from 1.
static BUFFERS: AtomicU64 = AtomicU64::new(1);
/// [`BUFFERS`] at the entry of the last launch. While the two are equal, that launch's record is
/// yet to come.
static LAUNCHED_AT: AtomicU64 = AtomicU64::new(0);
/// [`LAUNCHED_AT`] at the end of the last wait for a whole device.
static FINISHED_AT: AtomicU64 = AtomicU64::new(0);

pub(super) fn buffer_delivered() {
    BUFFERS.fetch_add(1, Relaxed);
}

/// What to pass to [`launched`] for a call that is being entered.
#[inline]
pub(super) fn mark() -> u64 {
    BUFFERS.load(Relaxed)
}

#[inline]
pub(super) fn launched(mark: u64) {
    // Read first, so that launching threads share the cache line.
    if LAUNCHED_AT.load(Relaxed) < mark {
        LAUNCHED_AT.store(mark, Relaxed);
    }
}

pub(super) fn device_synchronised() {
    FINISHED_AT.store(LAUNCHED_AT.load(Relaxed), Relaxed);
}

/// Whether the flush just made should have brought a record and did not.
pub(super) fn is_record_overdue(forced: bool) -> bool {
    // Only a forced flush brings the records of kernels that may still be running.
    let due = if forced { &LAUNCHED_AT } else { &FINISHED_AT };
    due.load(Relaxed) == BUFFERS.load(Relaxed)
}
