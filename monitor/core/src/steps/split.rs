//! Splits a process's time into compute, exposed collectives, exposed copies and idle time.

use crate::stats::timeline::Lane;

/// A moment, with the sums until then. A step is the difference of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cut {
    pub(super) time: i64,
    /// By [`Lane`]. Where several run at once, the time goes to the first.
    pub(super) busy: [i64; 3],
    /// The pieces of work that have begun.
    pub(super) works: u64,
}

/// One pass over work in order of start.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Split {
    cut: Cut,
    /// The latest end in each lane.
    reach: [i64; 3],
}

impl Split {
    /// Moves on to a time, unless it is past that already.
    #[inline]
    pub(super) fn cut_at(&mut self, time: i64) -> Cut {
        for (busy, reach) in self.cut.busy.iter_mut().zip(self.reach) {
            let end = reach.min(time);
            if end > self.cut.time {
                *busy += end - self.cut.time;
                self.cut.time = end;
            }
        }
        self.cut.time = self.cut.time.max(time);
        self.cut
    }

    /// Adds work that starts at the last cut.
    #[inline]
    pub(super) fn add(&mut self, lane: Lane, end: i64) {
        self.reach[lane as usize] = self.reach[lane as usize].max(end);
        self.cut.works += 1;
    }

    /// The cut at the end of all work so far.
    pub(super) fn end(mut self) -> Cut {
        self.cut_at(self.reach.into_iter().fold(0, i64::max))
    }
}
