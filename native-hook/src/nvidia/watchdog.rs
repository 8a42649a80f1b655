//! Notices that records have stopped coming. A tool can take over CUPTI's buffers without
//! subscribing, and the hook does not see that call if sharing is off.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{batch, buffers};

/// No thread can make this many launches without filling a buffer of ours.
const MAX_QUIET_LAUNCHES: usize = 4 * batch::MAX_RECORDS;

/// Counts the signs that CUPTI serves the hook, from 1.
static TRAFFIC: AtomicU64 = AtomicU64::new(1);
/// [`TRAFFIC`] at the entry of the last launch. While the two are equal, that launch's record is
/// yet to come.
static LAUNCHED_AT: AtomicU64 = AtomicU64::new(0);
/// [`LAUNCHED_AT`] at the end of the last wait for a whole device.
static FINISHED_AT: AtomicU64 = AtomicU64::new(0);
/// [`TRAFFIC`] when a thread last passed [`MAX_QUIET_LAUNCHES`].
static OVERFLOWED_AT: AtomicU64 = AtomicU64::new(0);

/// CUPTI has asked for a buffer, delivered one, or reported a dropped record.
pub(super) fn note_traffic() {
    TRAFFIC.fetch_add(1, Relaxed);
}

/// What to pass to [`QuietLaunches::add`] for a call that is being entered.
#[inline]
pub(super) fn mark() -> u64 {
    TRAFFIC.load(Relaxed)
}

/// One thread's launches since the last traffic.
pub(super) struct QuietLaunches {
    mark: u64,
    count: usize,
}

impl QuietLaunches {
    pub(super) const NONE: Self = Self { mark: 0, count: 0 };

    /// Takes a launch that must give a record.
    #[inline]
    pub(super) fn add(&mut self, mark: u64) {
        if self.mark != mark {
            *self = Self { mark, count: 0 };
            // Read first, so that launching threads share the cache line.
            if LAUNCHED_AT.load(Relaxed) < mark {
                LAUNCHED_AT.store(mark, Relaxed);
            }
        }
        self.count += 1;
        if self.count == MAX_QUIET_LAUNCHES {
            OVERFLOWED_AT.store(mark, Relaxed);
        }
    }
}

pub(super) fn device_synchronised() {
    FINISHED_AT.store(LAUNCHED_AT.load(Relaxed), Relaxed);
}

/// Whether there have been launches whose records cannot be in any buffer of ours.
pub(super) fn is_bypassed() -> bool {
    let traffic = TRAFFIC.load(Relaxed);
    OVERFLOWED_AT.load(Relaxed) == traffic
        || LAUNCHED_AT.load(Relaxed) == traffic && !buffers::holds_any_from_before(u64::MAX)
}

/// Whether the flush just made should have brought a record and did not.
pub(super) fn is_record_overdue(forced: bool) -> bool {
    // Only a forced flush brings the records of kernels that may still be running.
    let due = if forced { &LAUNCHED_AT } else { &FINISHED_AT };
    due.load(Relaxed) == TRAFFIC.load(Relaxed)
}
