//! Decides when a process's launch probes cost it too much.

use std::time::Duration;

use crate::ids::BootTime;

const WINDOW: Duration = Duration::from_secs(1);
/// The probes come back once they would have cost under half the budget for this long.
const CALM: Duration = Duration::from_secs(10);
/// Without a hook the launches cannot be counted while the probes are off, so they are tried again
/// after this long, and after twice as long each time that fails.
const FIRST_TRIAL: Duration = Duration::from_secs(30);
const LAST_TRIAL: Duration = Duration::from_mins(16);

/// What probes may cost a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// As a share of one thread.
    pub share: f64,
    /// The measured cost of one trap.
    pub trap_ns: f64,
}

/// The state of one process.
#[derive(Debug)]
pub struct Governor {
    window_start: BootTime,
    launch_traps: u64,
    other_traps: u64,
    /// Set while the probes are off: the last moment at which they cost too much, or would have.
    off: Option<BootTime>,
    on_since: BootTime,
    trial_after: Duration,
}

impl Budget {
    /// The part of the budget that so many traps in `elapsed` use. 1 is all of it.
    fn used_by(self, traps: u64, elapsed: Duration) -> f64 {
        traps as f64 * self.trap_ns / elapsed.as_nanos() as f64 / self.share
    }
}

impl Governor {
    /// A governor whose probes are on.
    pub fn new(now: BootTime) -> Self {
        Self {
            window_start: now,
            launch_traps: 0,
            other_traps: 0,
            off: None,
            on_since: now,
            trial_after: FIRST_TRIAL / 2,
        }
    }

    /// Counts the traps that a call costs, or with the probes off would have.
    #[inline]
    pub fn count(&mut self, is_launch: bool, traps: u64) {
        if is_launch {
            self.launch_traps += traps;
        } else {
            self.other_traps += traps;
        }
    }

    /// Whether the launch probes should be on. `sees_launches` says that a hook counts them while
    /// they are off.
    pub fn decide(&mut self, budget: Budget, sees_launches: bool, now: BootTime) -> bool {
        let elapsed = now.since(self.window_start);
        if elapsed < WINDOW {
            return self.off.is_none();
        }
        self.window_start = now;
        let launches = budget.used_by(std::mem::take(&mut self.launch_traps), elapsed);
        let others = budget.used_by(std::mem::take(&mut self.other_traps), elapsed);
        // Where blocking calls alone use the budget up, taking off a few launches' probes would
        // gain nothing.
        let exceeds = |limit: f64| launches + others > limit && launches > limit / 10.0;
        let wait = if sees_launches {
            CALM
        } else {
            self.trial_after
        };
        match self.off {
            None if exceeds(1.0) => {
                let was_a_trial = now.since(self.on_since) < FIRST_TRIAL;
                self.trial_after = if was_a_trial {
                    (self.trial_after * 2).min(LAST_TRIAL)
                } else {
                    FIRST_TRIAL
                };
                self.off = Some(now);
            }
            Some(_) if sees_launches && exceeds(0.5) => self.off = Some(now),
            Some(since) if now.since(since) >= wait => {
                self.off = None;
                self.on_since = now;
            }
            _ => {}
        }
        self.off.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 10,000 traps a second.
    const BUDGET: Budget = Budget {
        share: 0.01,
        trap_ns: 1000.0,
    };

    /// The seconds at which the probes were switched, given each second's launches and other traps.
    fn switches(hooked: bool, seconds: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let start = BootTime::clamped(1);
        let mut governor = Governor::new(start);
        let mut on = true;
        let mut switches = Vec::new();
        for (second, (launches, others)) in (1..).zip(seconds) {
            governor.count(true, if on || hooked { launches } else { 0 });
            governor.count(false, others);
            let decision = governor.decide(BUDGET, hooked, start + Duration::from_secs(second));
            if decision != on {
                switches.push(second);
            }
            on = decision;
        }
        switches
    }

    #[test]
    fn a_rate_that_hovers_at_the_budget_switches_once() {
        assert_eq!(switches(true, [(9_900, 0), (10_100, 0)].repeat(100)), [2]);
    }

    #[test]
    fn the_probes_come_back_after_ten_calm_seconds() {
        let seconds = [
            [(50_000, 0)].repeat(3),
            [(4_000, 0)].repeat(9),
            vec![(6_000, 0)],
            [(4_000, 0)].repeat(20),
        ];
        assert_eq!(switches(true, seconds.concat()), [1, 23]);
    }

    #[test]
    fn blocking_calls_count_but_never_take_the_blame_alone() {
        assert_eq!(switches(true, [(6_000, 6_000)]), [1]);
        assert_eq!(switches(true, [(100, 50_000)].repeat(5)), [] as [u64; 0]);
    }

    #[test]
    fn without_a_hook_the_trials_grow_rarer() {
        assert_eq!(
            switches(false, [(50_000, 0)].repeat(220)),
            [1, 31, 32, 92, 93, 213, 214]
        );
    }
}
