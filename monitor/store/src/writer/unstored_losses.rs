//! Sums the losses that wait for the disk to work again, in bounded memory.

use monitor_core::ids::ProcessId;
use monitor_core::rows::Loss;
use rustc_hash::FxHashMap;

/// Up to this many sums, each minute has its own, so that a report on a part of an outage finds
/// one.
const MAX_BY_MINUTE: usize = 8192;
/// Beyond this many, further processes are summed together.
const MAX_BY_PROCESS: usize = 2 * MAX_BY_MINUTE;
const MINUTE_NS: i64 = 60 * 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    /// Counted from boot.
    minute: Option<i64>,
    process: Option<ProcessId>,
    stage: &'static str,
    reason: &'static str,
    /// A loss of unknown size must not swallow a count.
    has_count: bool,
}

/// Each sum has the time of its first loss.
#[derive(Default)]
pub(super) struct UnstoredLosses(FxHashMap<Key, Loss>);

impl UnstoredLosses {
    pub(super) fn add(&mut self, mut loss: Loss) {
        let mut key = Key {
            minute: Some(loss.time.ns() / MINUTE_NS),
            process: loss.process,
            stage: loss.stage,
            reason: loss.reason,
            has_count: loss.count.is_some(),
        };
        if self.0.len() >= MAX_BY_MINUTE && !self.0.contains_key(&key) {
            key.minute = None;
        }
        if self.0.len() >= MAX_BY_PROCESS && !self.0.contains_key(&key) {
            key.process = None;
            loss.process = None;
        }
        if let Some(sum) = self.0.get_mut(&key) {
            sum.time = sum.time.min(loss.time);
            sum.count = sum.count.zip(loss.count).map(|(a, b)| a.saturating_add(b));
        } else {
            self.0.insert(key, loss);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<Loss> {
        std::mem::take(&mut self.0).into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use monitor_core::ids::BootTime;
    use monitor_wire::loss::Reason;

    use super::*;

    fn loss(second: u64, key: i64) -> Loss {
        let time = BootTime::clamped(second * 1_000_000_000);
        let process = Some(ProcessId { key, pid: 1 });
        Loss::new(time, process, Reason::WriteFailedActivity, Some(3))
    }

    #[test]
    fn each_minute_of_an_outage_has_its_row() {
        let mut losses = UnstoredLosses::default();
        for second in (60..240).step_by(10) {
            losses.add(loss(second, 1));
        }
        let counts: Vec<_> = losses.take().iter().map(|loss| loss.count).collect();
        assert_eq!(counts, [Some(18); 3]);
    }

    #[test]
    fn a_long_outage_with_many_processes_keeps_the_total_in_a_bounded_number_of_rows() {
        let mut losses = UnstoredLosses::default();
        for number in 0..50_000 {
            losses.add(loss(number, number as i64));
        }
        let rows = losses.take();
        assert_eq!(rows.len(), MAX_BY_PROCESS + 1);
        let total: u64 = rows.iter().filter_map(|loss| loss.count).sum();
        assert_eq!(total, 150_000);
    }
}
