//! The time for which a device was busy: the union of its intervals of work.

/// About 16 MB. Older intervals are folded into the total.
const MAX_INTERVALS: usize = 1 << 20;

/// A union of intervals that may come in any order, in bounded memory.
#[derive(Debug, Default)]
pub struct Busy {
    /// Sorted and disjoint.
    intervals: Vec<(i64, i64)>,
    /// Not yet merged in.
    added: Vec<(i64, i64)>,
    folded_ns: i64,
    /// The first start and last end of what was folded.
    folded: Option<(i64, i64)>,
    clipped: bool,
}

/// What [`Busy`] adds up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusyTotal {
    /// The length of the union.
    pub busy_ns: i64,
    /// From the first start to the last end.
    pub span_ns: i64,
    /// False if an interval overlapped those that had been folded. `busy_ns` is then a lower bound.
    pub exact: bool,
}

impl Busy {
    /// Adds the interval from `start` to `end`.
    pub fn add(&mut self, start: i64, end: i64) {
        let horizon = self.folded.map_or(i64::MIN, |(_, end)| end);
        self.clipped |= start < horizon;
        if end > horizon {
            self.added.push((start.max(horizon), end));
        }
        if self.added.len() >= MAX_INTERVALS / 16 {
            self.merge();
        }
    }

    fn merge(&mut self) {
        let Some(earliest) = self.added.iter().map(|(start, _)| *start).min() else {
            return;
        };
        let untouched = self.intervals.partition_point(|(_, end)| *end < earliest);
        self.added.extend(self.intervals.drain(untouched..));
        self.added.sort_by_key(|(start, _)| *start);
        for (start, end) in self.added.drain(..) {
            match self.intervals.last_mut() {
                Some((_, last_end)) if start <= *last_end => *last_end = end.max(*last_end),
                _ => self.intervals.push((start, end)),
            }
        }
        if self.intervals.len() > MAX_INTERVALS - MAX_INTERVALS / 16 {
            for (start, end) in self.intervals.drain(..MAX_INTERVALS / 4) {
                self.folded_ns += end - start;
                self.folded = Some((self.folded.map_or(start, |(first, _)| first), end));
            }
        }
    }

    /// The union so far.
    pub fn total(&mut self) -> BusyTotal {
        self.merge();
        let first = self
            .folded
            .as_ref()
            .or(self.intervals.first())
            .map_or(0, |(start, _)| *start);
        let unfolded_ns: i64 = self.intervals.iter().map(|(start, end)| end - start).sum();
        BusyTotal {
            busy_ns: self.folded_ns + unfolded_ns,
            span_ns: self.intervals.last().map_or(0, |(_, end)| end - first),
            exact: !self.clipped,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn equals_a_count_of_covered_ticks(
            intervals in prop::collection::vec((0..300_i64, 0..20_i64, any::<bool>()), 1..60),
        ) {
            let mut busy = Busy::default();
            for &(start, length, merge_now) in &intervals {
                busy.add(start, start + length);
                if merge_now {
                    busy.merge();
                }
            }
            let covered = (0..320).filter(|tick| {
                intervals
                    .iter()
                    .any(|(start, length, _)| (*start..start + length).contains(tick))
            });
            prop_assert_eq!(busy.total().busy_ns, covered.count() as i64);
        }
    }

    #[test]
    fn memory_is_bounded_and_a_very_late_interval_is_admitted_to() {
        let mut busy = Busy::default();
        for n in 0..3_000_000 {
            busy.add(10 * n, 10 * n + 3);
        }
        assert_eq!(
            busy.total(),
            BusyTotal {
                busy_ns: 9_000_000,
                span_ns: 29_999_993,
                exact: true
            }
        );
        assert!(busy.intervals.len() <= MAX_INTERVALS);
        busy.add(4, 6);
        assert!(!busy.total().exact);
    }
}
