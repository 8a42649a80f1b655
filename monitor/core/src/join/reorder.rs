//! Holds device work for a step or two, and gives it back in order of start.

use std::mem;

use super::memory::vec_bytes;
use crate::ids::BootTime;
use crate::rows::Activity;

/// Rows are large, so they stay where they were put, and only their keys are sorted.
#[derive(Debug, Default)]
pub(super) struct ReorderBuffer {
    /// The rows of this step and of the last, which take turns.
    rows: [Vec<Option<Activity>>; 2],
    current: usize,
    /// The time, list and position of each row that is still there.
    keys: Vec<(BootTime, u32, u32)>,
    /// The latest time in each list.
    latest: [Option<BootTime>; 2],
}

impl ReorderBuffer {
    #[inline]
    pub(super) fn push(&mut self, row: Activity) {
        let list = self.current;
        let time = row.time();
        self.keys
            .push((time, list as u32, self.rows[list].len() as u32));
        self.latest[list] = self.latest[list].max(Some(time));
        self.rows[list].push(Some(row));
    }

    /// Ends a step, and passes `take` the rows of the step before, with any that started before one
    /// of those. With `all`, it passes every row. `take` must take each row out of its place.
    #[inline]
    pub(super) fn release(&mut self, all: bool, mut take: impl FnMut(&mut Option<Activity>)) {
        self.current = 1 - self.current;
        let due = mem::take(&mut self.latest[self.current]);
        self.keys.sort_by_key(|(time, ..)| *time);
        let count = self
            .keys
            .partition_point(|(time, ..)| all || Some(*time) <= due);
        for (_, list, position) in self.keys.drain(..count) {
            take(&mut self.rows[list as usize][position as usize]);
        }
        let emptied = &mut self.rows[self.current];
        let needed = emptied.len();
        emptied.clear();
        emptied.shrink_to(2 * needed);
        self.keys.shrink_to(4 * needed);
    }

    pub(super) fn rows(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn bytes(&self) -> usize {
        vec_bytes(&self.rows[0]) + vec_bytes(&self.rows[1]) + vec_bytes(&self.keys)
    }

    /// About how many rows the next release has.
    pub(super) fn due(&self) -> usize {
        self.rows[1 - self.current].len()
    }
}
