//! Keeps the files of the tables that declare [`Rewrite::WholeFiles`](crate::tables::Rewrite), such
//! as `stacks`, to write them again. As Parquet, their rows take a tenth of the memory.

use std::collections::VecDeque;

use monitor_core::ids::ProcessId;
use rustc_hash::FxHashSet;

use super::partitions::DeletedPartition;
use crate::store::Date;
use crate::tables::Table;

/// The memory of all copies together.
const MAX_BYTES: usize = 16 << 20;

pub(super) struct FileCopy {
    pub(super) table: &'static Table,
    pub(super) date: Date,
    pub(super) bytes: Vec<u8>,
    /// The number of rows of each process.
    pub(super) counts: Vec<(Option<ProcessId>, u64)>,
    pub(super) is_stored: bool,
}

impl FileCopy {
    fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + size_of_val(self.counts.as_slice())
    }

    fn has_rows_of(&self, processes: &FxHashSet<ProcessId>) -> bool {
        self.counts
            .iter()
            .any(|(process, _)| process.is_none_or(|process| processes.contains(&process)))
    }
}

/// The copies, oldest first.
#[derive(Default)]
pub(super) struct Copies(VecDeque<FileCopy>);

impl Copies {
    /// Returns the files that were never stored and have been dropped to make room.
    pub(super) fn add(&mut self, copy: FileCopy) -> Vec<FileCopy> {
        self.0.push_back(copy);
        let mut memory: usize = self.0.iter().map(FileCopy::memory).sum();
        let mut lost = Vec::new();
        while memory > MAX_BYTES {
            let oldest_stored = self.0.iter().position(|copy| copy.is_stored);
            let Some(dropped) = self.0.remove(oldest_stored.unwrap_or(0)) else {
                break;
            };
            memory -= dropped.memory();
            if !dropped.is_stored {
                lost.push(dropped);
            }
        }
        lost
    }

    pub(super) fn note_deleted(&mut self, partition: &DeletedPartition) {
        self.0.retain_mut(|copy| {
            if copy.table != partition.table || copy.date != partition.date || !copy.is_stored {
                return true;
            }
            copy.is_stored = false;
            !partition.has_expired
        });
    }

    /// Drops the stored files to which no further rows will refer.
    pub(super) fn forget_old(&mut self, oldest: Date, processes: &FxHashSet<ProcessId>) {
        self.0
            .retain(|copy| !copy.is_stored || (copy.date >= oldest && copy.has_rows_of(processes)));
    }

    pub(super) fn unstored(&mut self) -> impl Iterator<Item = &mut FileCopy> {
        self.0.iter_mut().filter(|copy| !copy.is_stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::stacks;

    #[test]
    fn room_is_made_from_stored_files_first_and_an_unstored_one_is_handed_back() {
        let mut copies = Copies::default();
        let mut lost = Vec::new();
        for (day, is_stored) in [(1, false), (2, true), (3, false), (4, false), (5, false)] {
            let dropped = copies.add(FileCopy {
                table: &stacks::TABLE,
                date: Date(day),
                bytes: vec![0; MAX_BYTES / 4],
                counts: Vec::new(),
                is_stored,
            });
            lost.extend(dropped.iter().map(|copy| (day, copy.date.0)));
        }
        assert_eq!(lost, [(5, 1)]);
        let kept: Vec<_> = copies.0.iter().map(|copy| copy.date.0).collect();
        assert_eq!(kept, [3, 4, 5]);
    }
}
