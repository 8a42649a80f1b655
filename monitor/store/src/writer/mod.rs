//! Gathers frames into the files of a store.

mod context;
mod disk;
mod minutes;
mod pending;

use std::collections::BTreeMap;
use std::sync::Arc;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::rows::Loss;
use polars_core::prelude::DataFrame;
use rustc_hash::FxHashMap;

use self::context::Context;
use self::disk::{Disk, Unwritten};
use self::minutes::Minutes;
use self::pending::{Output, Pending};
use crate::frames::{Frames, frame_of};
use crate::store::{Date, Store, StoreError};
use crate::tables::{Table, activity, kernel_stats, losses};

/// The process, stage and reason.
type LossKey = (Option<ProcessId>, &'static str, &'static str);

/// Writes [`Frames`] to a store, and derives `kernel_stats` from them.
///
/// It encodes them, and blocks if the disk is far behind, so it belongs on a thread of its own.
pub struct FrameWriter {
    output: Output,
    tables: BTreeMap<&'static str, Pending>,
    minutes: Minutes,
    context: Context,
    /// The losses of the store itself that the caller has not been told of.
    unreported: Vec<Loss>,
    /// Losses that are yet to be written, summed, each with the time of the first.
    unacknowledged: FxHashMap<LossKey, Loss>,
}

impl FrameWriter {
    /// A writer that keeps a file, if only one without rows, in each table that `first` has a frame
    /// of. Without a store it only sums.
    pub fn new(store: Option<Store>, first: Frames) -> Result<Self, StoreError> {
        let mut writer = Self {
            output: Output::new(store.map(Disk::start).transpose()?, first.offset()),
            tables: BTreeMap::new(),
            minutes: Minutes::default(),
            context: Context::default(),
            unreported: Vec::new(),
            unacknowledged: FxHashMap::default(),
        };
        writer.add(first);
        Ok(writer)
    }

    /// Has `acknowledge` told of each process's device work as soon as it is stored, or the count
    /// of its loss is.
    pub fn on_stored(&mut self, acknowledge: impl Fn(ProcessId, u64) + Send + Sync + 'static) {
        self.output.acknowledge = Arc::new(acknowledge);
    }

    /// Takes frames, and writes the tables that have a file's worth.
    pub fn add(&mut self, frames: Frames) {
        for frame in frames.of(&activity::TABLE) {
            self.minutes.add(frame);
        }
        self.context.remember(&frames, self.output.offset);
        for (table, frame) in frames.into_tables() {
            self.push(table, frame);
        }
    }

    fn push(&mut self, table: &'static Table, frame: DataFrame) {
        let pending = self
            .tables
            .entry(table.name)
            .or_insert_with(|| Pending::new(table));
        pending.push(frame, &mut self.output);
    }

    /// Writes the tables that explain a stall, ahead of the next flush.
    pub fn flush_urgent(&mut self) {
        for pending in self.tables.values_mut() {
            if pending.table.is_urgent {
                pending.write(&mut self.output);
            }
        }
    }

    /// The rows that could not be written since the last call.
    pub fn take_losses(&mut self, now: BootTime) -> Vec<Loss> {
        self.note_failures(now);
        std::mem::take(&mut self.unreported)
    }

    /// Takes the offset that frames are made with from now on, after a step of the wall clock.
    pub fn set_offset(&mut self, offset: UnixOffset) {
        self.output.offset = offset;
    }

    /// Sends all rows on their way to the disk.
    ///
    /// Returns the new rows of `kernel_stats`, which are those of the minutes that are over.
    pub fn flush(&mut self, now: BootTime) -> DataFrame {
        let closed = self.flush_rows(now, now.unix(self.output.offset));
        self.flush_losses(now);
        closed
    }

    /// Writes all rows, and waits until they are on disk.
    ///
    /// Returns the last rows of `kernel_stats`, which include the minutes that are not over.
    pub fn finish(&mut self, now: BootTime) -> DataFrame {
        let closed = self.flush_rows(now, i64::MAX);
        self.wait_for_disk();
        self.flush_losses(now);
        self.wait_for_disk();
        closed
    }

    /// Waits until each file that was sent has been written, or has failed.
    pub fn wait_for_disk(&self) {
        if let Some(disk) = &self.output.disk {
            disk.drain();
        }
    }

    /// Writes every table but `losses`, which must come last to count what the others lose.
    fn flush_rows(&mut self, now: BootTime, minutes_until_ns: i64) -> DataFrame {
        let now_ns = now.unix(self.output.offset);
        let closed = self.minutes.take_closed(minutes_until_ns);
        self.push(&kernel_stats::TABLE, closed.clone());

        for pending in self.tables.values_mut() {
            if *pending.table == *losses::TABLE {
                pending.note_dates(&mut self.output);
            } else if !Context::covers(pending.table) {
                pending.flush(Date::of(now_ns), &mut self.output);
            }
        }
        let dates = std::mem::take(&mut self.output.dates);
        for (table, row) in self.context.repeat_under(dates, now_ns, self.output.offset) {
            self.push(table, row);
        }
        for pending in self.tables.values_mut() {
            if Context::covers(pending.table) {
                pending.flush(Date::of(now_ns), &mut self.output);
            }
        }
        closed
    }

    fn flush_losses(&mut self, now: BootTime) {
        self.note_failures(now);
        let offset = self.output.offset;
        let retried: Vec<_> = std::mem::take(&mut self.unacknowledged)
            .into_values()
            .collect();
        self.push(
            &losses::TABLE,
            frame_of(&losses::columns(), &retried, offset),
        );
        if let Some(pending) = self.tables.get_mut(losses::TABLE.name) {
            pending.flush(Date::of(now.unix(offset)), &mut self.output);
        }
    }

    /// Counts the rows of the files that could not be written. Losses among them are kept until
    /// they can be.
    fn note_failures(&mut self, now: BootTime) {
        let Some(disk) = &self.output.disk else {
            return;
        };
        for failure in disk.failures.try_iter() {
            let losses = match failure {
                Unwritten::Losses(losses) => losses,
                Unwritten::Counts(reason, counts) => {
                    let counts = counts.into_iter();
                    let new: Vec<_> = counts
                        .map(|(process, count)| Loss::new(now, process, reason, Some(count)))
                        .collect();
                    self.unreported.extend_from_slice(&new);
                    new
                }
            };
            for loss in losses {
                let key = (loss.process, loss.stage, loss.reason);
                if let Some(sum) = self.unacknowledged.get_mut(&key) {
                    sum.count = sum.count.zip(loss.count).map(|(a, b)| a.saturating_add(b));
                } else {
                    self.unacknowledged.insert(key, loss);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
