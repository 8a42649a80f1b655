//! CUPTI's clock. The hook gives it one that never steps. A CUPTI that will not take it stamps with
//! the wall clock, whose times are converted.

use std::sync::LazyLock;
use std::time::SystemTime;

use monitor_wire::now_ns;

/// A smaller change of the offset is taken for the error of measuring it.
const STEP_NS: u64 = 10_000_000;
/// How long after a step was noticed CUPTI may still stamp with the clock from before it.
const LAG_NS: i64 = 1_000_000_000;

/// What to add to [`steady_ns`] to get `CLOCK_BOOTTIME`.
pub(super) fn steady_offset_ns() -> i64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| WallClock::read().offset_ns);
    *OFFSET_NS
}

/// `CLOCK_BOOTTIME`, set to the wall clock once. A later client of CUPTI expects the wall clock, and
/// giving CUPTI another clock for it can lose records.
pub(super) extern "C" fn steady_ns() -> u64 {
    now_ns().wrapping_sub(steady_offset_ns() as u64)
}

pub(super) fn wall_ns() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_nanos() as u64
}

/// The wall clock's relation to `CLOCK_BOOTTIME`, now and before its last step.
#[derive(Clone, Copy)]
pub(super) struct WallClock {
    now_ns: i64,
    offset_ns: i64,
    step: Option<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    noticed_ns: i64,
    earlier_offset_ns: i64,
}

/// Reads both clocks. Returns how long that took, the boot time and the wall time, in nanoseconds.
fn read_both() -> (i64, i64, i64) {
    let before = now_ns() as i64;
    let wall = wall_ns() as i64;
    (now_ns() as i64 - before, before, wall)
}

impl WallClock {
    pub(super) fn read() -> Self {
        // The thread may be preempted between two readings, so the tightest of a few is kept.
        let (_, now_ns, wall) = read_both().min(read_both()).min(read_both());
        Self {
            now_ns,
            offset_ns: now_ns - wall,
            step: None,
        }
    }

    /// Reads the clocks again, and notes a step.
    pub(super) fn update(&mut self) -> Self {
        let mut next = Self {
            step: self.step,
            ..Self::read()
        };
        if next.offset_ns.abs_diff(self.offset_ns) > STEP_NS {
            next.step = Some(Step {
                noticed_ns: next.now_ns,
                earlier_offset_ns: self.offset_ns,
            });
        }
        *self = next;
        next
    }

    /// What to add to a record whose last time is `stamp`. It may be from either side of a step,
    /// and is taken to be from the side that puts it nearer to the present.
    pub(super) fn offset_for(&self, stamp: i64) -> i64 {
        let distance = |offset| stamp.saturating_add(offset).abs_diff(self.now_ns);
        if let Some(step) = self.step
            && stamp.saturating_add(step.earlier_offset_ns) <= step.noticed_ns + LAG_NS
            && distance(step.earlier_offset_ns) < distance(self.offset_ns)
        {
            return step.earlier_offset_ns;
        }
        self.offset_ns
    }
}
