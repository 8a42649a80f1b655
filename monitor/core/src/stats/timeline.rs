//! One pass over a device's work in order of start: busy time, overlaps and gaps, in constant
//! memory.

use crate::name::Category;

/// What is told apart on a timeline. Where several run at once, the first is the one that is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "as in `Category`; a memset counts as a copy")]
pub enum Lane {
    Compute,
    Collective,
    Copy,
}

impl Lane {
    /// The lane of a value of the `category` column.
    pub fn of(category: &str) -> Self {
        if category == Category::Collective.as_str() {
            Self::Collective
        } else if [Category::Copy, Category::Memset]
            .iter()
            .any(|copy| copy.as_str() == category)
        {
            Self::Copy
        } else {
            Self::Compute
        }
    }
}

/// Lengths of unions of intervals, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Of all work.
    pub busy: i64,
    /// Of each [`Lane`].
    pub lanes: [i64; 3],
    /// Of the time that each lane shares with compute.
    pub beside_compute: [i64; 3],
}

/// A time in which nothing ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap<T> {
    /// The start of the busy time before it.
    pub busy_since: i64,
    /// When it began.
    pub start: i64,
    /// When it ended.
    pub end: i64,
    /// The work that ended at its start.
    pub previous: T,
    /// The work that began at its end.
    pub next: T,
}

/// The state of the pass. `T` is what the caller knows a piece of work by.
#[derive(Debug)]
pub struct Timeline<T> {
    /// The first start.
    pub start: i64,
    /// The start of the current busy time.
    pub busy_since: i64,
    /// Up to where it has been summed. No work that is yet to come starts before it.
    cursor: i64,
    /// The latest end in each lane.
    reach: [i64; 3],
    /// The work that ends last.
    furthest: T,
    totals: Totals,
}

impl<T: Copy> Timeline<T> {
    /// A timeline whose first work, which is still to be added, starts then.
    pub fn new(start: i64, first: T) -> Self {
        Self {
            start,
            busy_since: start,
            cursor: start,
            reach: [start; 3],
            furthest: first,
            totals: Totals::default(),
        }
    }

    /// The latest end.
    #[inline]
    pub fn end(&self) -> i64 {
        self.reach[0].max(self.reach[1]).max(self.reach[2])
    }

    /// Adds work, and returns the gap that it ends. `shown` gets disjoint stretches of busy time.
    #[inline]
    pub fn add(
        &mut self,
        start: i64,
        end: i64,
        lane: Lane,
        work: T,
        shown: impl FnMut(Lane, i64, i64),
    ) -> Option<Gap<T>> {
        self.advance(start, shown);
        let reached = self.end();
        let mut gap = None;
        if start > reached {
            gap = Some(Gap {
                busy_since: self.busy_since,
                start: reached,
                end: start,
                previous: self.furthest,
                next: work,
            });
            self.busy_since = start;
        }
        if end >= reached {
            self.furthest = work;
        }
        self.reach[lane as usize] = self.reach[lane as usize].max(end);
        gap
    }

    /// Sums what is left.
    pub fn finish(&mut self, shown: impl FnMut(Lane, i64, i64)) -> Totals {
        self.advance(self.end(), shown);
        self.totals
    }

    /// Sums up to `to`. No work added so far starts after the cursor, so from there each lane is
    /// busy without a break until its latest end.
    #[inline]
    fn advance(&mut self, to: i64, mut shown: impl FnMut(Lane, i64, i64)) {
        let from = self.cursor;
        let to = to.max(from);
        let until = self.reach.map(|reach| reach.clamp(from, to));
        let mut covered = from;
        for lane in [Lane::Compute, Lane::Collective, Lane::Copy] {
            let end = until[lane as usize];
            self.totals.lanes[lane as usize] += end - from;
            self.totals.beside_compute[lane as usize] += end.min(until[0]) - from;
            if end > covered {
                shown(lane, covered, end);
                covered = end;
            }
        }
        self.totals.busy += covered - from;
        self.cursor = to;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn equals_a_count_of_ticks(
            mut work in prop::collection::vec((0..300_i64, 0..25_i64, 0..3_usize), 1..50),
        ) {
            work.sort_unstable();
            let mut timeline = Timeline::new(work[0].0, work[0]);
            let mut shown = 0;
            let mut idle = 0;
            for &(start, length, lane) in &work {
                let lanes = [Lane::Compute, Lane::Collective, Lane::Copy];
                if let Some(gap) = timeline.add(
                    start,
                    start + length,
                    lanes[lane],
                    (start, length, lane),
                    |_, from, to| shown += to - from,
                ) {
                    prop_assert_eq!(
                        (gap.previous.0 + gap.previous.1, gap.next.0),
                        (gap.start, gap.end)
                    );
                    idle += gap.end - gap.start;
                }
            }
            let totals = timeline.finish(|_, from, to| shown += to - from);
            let runs = |lane, tick| {
                work.iter().any(|&(start, length, its)| {
                    its == lane && (start..start + length).contains(&tick)
                })
            };
            let count =
                |wanted: &dyn Fn(i64) -> bool| (0..330).filter(|tick| wanted(*tick)).count() as i64;
            let expected = Totals {
                busy: count(&|tick| (0..3).any(|lane| runs(lane, tick))),
                lanes: [0, 1, 2].map(|lane| count(&|tick| runs(lane, tick))),
                beside_compute: [0, 1, 2]
                    .map(|lane| count(&|tick| runs(lane, tick) && runs(0, tick))),
            };
            prop_assert_eq!(
                (totals, shown, idle),
                (
                    expected,
                    expected.busy,
                    timeline.end() - timeline.start - expected.busy
                )
            );
        }
    }
}
