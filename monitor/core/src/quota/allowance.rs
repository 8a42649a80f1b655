//! An allowance that is used up by spending, and that only time fills again.

use std::time::Duration;

use crate::ids::BootTime;

/// So many units at once, and one more for each interval that passes.
#[derive(Clone, Debug)]
pub struct Allowance {
    burst: u64,
    interval_ns: u64,
    /// When it will be full again.
    full_at_ns: u64,
}

impl Allowance {
    /// A full allowance of `burst` units, which regains one in each `interval`.
    pub fn new(burst: u64, interval: Duration) -> Self {
        Self {
            burst,
            interval_ns: (interval.as_nanos() as u64).max(1),
            full_at_ns: 0,
        }
    }

    /// Whether a whole unit is left.
    #[inline]
    pub fn has_left(&self, now: BootTime) -> bool {
        self.full_at_ns + self.interval_ns <= now.ns() as u64 + self.burst * self.interval_ns
    }

    /// Spends units. What is overspent has to be regained before any is left again.
    #[inline]
    pub fn spend(&mut self, units: u64, now: BootTime) {
        self.full_at_ns = self.full_at_ns.max(now.ns() as u64) + units * self.interval_ns;
    }

    /// Spends units if any is left, and returns whether it was.
    #[inline]
    pub fn take(&mut self, units: u64, now: BootTime) -> bool {
        let has_left = self.has_left(now);
        if has_left {
            self.spend(units, now);
        }
        has_left
    }

    /// The units that are left.
    pub fn left(&self, now: BootTime) -> u64 {
        self.burst.saturating_sub(self.spent(now))
    }

    /// The units that have been spent and not regained.
    pub fn spent(&self, now: BootTime) -> u64 {
        let owed_ns = self.full_at_ns.saturating_sub(now.ns() as u64);
        owed_ns.div_ceil(self.interval_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_its_burst_then_its_rate_and_saves_up_no_more_than_the_burst() {
        let second = Duration::from_secs(1);
        let start = BootTime::clamped(1);
        let mut allowance = Allowance::new(5, second);
        let mut taken_at = |now| (0..100).filter(|_| allowance.take(1, now)).count();
        assert_eq!(taken_at(start), 5);
        assert_eq!(taken_at(start + second / 2), 0);
        assert_eq!(taken_at(start + 2 * second), 2);
        assert_eq!(taken_at(start + 1000 * second), 5);
    }
}
