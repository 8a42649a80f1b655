//! Keeps what the live view says of a process's steps.

use std::collections::VecDeque;

/// The recent time is the median of so many steps.
const BLOCK: usize = 16;
/// The usual time is the median of the medians of up to so many such blocks before.
const BLOCKS: usize = 256;

/// A process's steps since the watch began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepTimes {
    /// How many there were.
    pub count: u64,
    /// Their time together.
    pub total_ns: i64,
    /// The median of the last few.
    pub recent_ns: i64,
    /// The median before those, once there have been enough.
    pub usual_ns: Option<i64>,
}

#[derive(Debug, Default)]
pub(super) struct Trend {
    pub(super) count: u64,
    total_ns: i64,
    recent: VecDeque<i64>,
    blocks: VecDeque<i64>,
}

fn median<'a>(values: impl Iterator<Item = &'a i64>) -> Option<i64> {
    let mut values: Vec<_> = values.copied().collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

fn push(queue: &mut VecDeque<i64>, value: i64, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(value);
}

impl Trend {
    pub(super) fn add(&mut self, duration_ns: i64) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(duration_ns);
        push(&mut self.recent, duration_ns, BLOCK);
        if self.count.is_multiple_of(BLOCK as u64)
            && let Some(median) = median(self.recent.iter())
        {
            push(&mut self.blocks, median, BLOCKS);
        }
    }

    pub(super) fn times(&self) -> Option<StepTimes> {
        Some(StepTimes {
            count: self.count,
            total_ns: self.total_ns,
            recent_ns: median(self.recent.iter())?,
            usual_ns: median(self.blocks.iter().rev().skip(1)),
        })
    }
}
