//! The whole seconds over which rates and shares are taken.

use monitor_core::ids::BootTime;
use monitor_core::stats::busy_per_second::BusyPerSecond;

use crate::snapshot::{Busy, HISTORY_SECONDS, RATE_SECONDS};

pub(super) const SECOND_NS: i64 = 1_000_000_000;
/// How long after its end a second's rows have all arrived, as a rule.
const ARRIVAL_NS: i64 = 750_000_000;

/// The busy time in each second of the history.
pub(super) type BusySeconds = BusyPerSecond<HISTORY_SECONDS>;

/// The first second whose rows have not all arrived.
pub(super) fn second_of(now: BootTime) -> i64 {
    (now.ns() - ARRIVAL_NS).div_euclid(SECOND_NS)
}

/// The first second that is watched from its start, if watching starts while `second` is incomplete.
pub(super) fn first_whole(second: i64) -> i64 {
    second + 2
}

pub(super) fn age_ns(now: BootTime, then: BootTime) -> i64 {
    now.since(then).as_nanos() as i64
}

/// The seconds to take a rate over, of something that has been watched for `age` seconds.
pub(super) fn rate_seconds(age: i64) -> usize {
    age.clamp(1, RATE_SECONDS as i64) as usize
}

/// The whole seconds in which something has been watched.
#[derive(Clone, Copy)]
pub(super) struct Window {
    first: i64,
    end: i64,
}

impl Window {
    pub(super) fn new(first: i64, end: i64) -> Self {
        Self { first, end }
    }

    /// Without the time whose records are pending, which is unknown and not idle.
    pub(super) fn before(self, pending_since: Option<BootTime>) -> Self {
        let oldest = self.end - (HISTORY_SECONDS - RATE_SECONDS) as i64;
        let known_until = pending_since.map_or(self.end, |since| since.ns().div_euclid(SECOND_NS));
        Self {
            end: known_until.clamp(oldest, self.end),
            ..self
        }
    }

    pub(super) fn busy(self, history: &BusySeconds, open_since: Option<BootTime>) -> Busy {
        let seconds = rate_seconds(self.end - self.first);
        let shares = history.shares_until(self.end, seconds, open_since.map(BootTime::ns));
        Busy {
            share: shares.sum::<f64>() / seconds as f64,
            total_ns: history.total_ns(),
        }
    }
}
