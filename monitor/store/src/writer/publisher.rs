//! The work of the disk's thread: puts each file in the store, and reports what the store lacks.

use std::sync::mpsc::Sender;

use super::copies::{Copies, FileCopy};
use super::disk::{EncodedFile, Task, Unwritten};
use super::marker::Marker;
use super::partitions::{WatchedPartitions, oldest_watched_date};
use crate::store::{Store, StoreError};
use crate::tables::Rewrite;

pub(super) struct Publisher {
    store: Store,
    report: Sender<Unwritten>,
    partitions: WatchedPartitions,
    copies: Copies,
    marker: Marker,
    is_failing: bool,
}

impl Publisher {
    pub(super) fn new(store: Store, report: Sender<Unwritten>) -> Self {
        Self {
            marker: Marker::begin(&store),
            store,
            report,
            partitions: WatchedPartitions::default(),
            copies: Copies::default(),
            is_failing: false,
        }
    }

    pub(super) fn run(&mut self, task: Task) {
        match task {
            Task::Write(file) => {
                // A new file would hide that its folder had been emptied.
                if self.partitions.is_deleted(file.table, file.date) {
                    self.restore();
                }
                let written = self.write(file);
                self.note(written);
            }
            Task::Placeholder {
                table,
                date,
                empty,
                delta,
            } => {
                // Looked at each time, since retention can empty a table.
                if self.store.has_table(table.name) {
                    return;
                }
                if self.partitions.is_deleted(table, date) {
                    self.restore();
                }
                let written = self.store.write(table.name, date, [Ok(empty)], &delta);
                self.note(written);
            }
            Task::Check { now_ns, processes } => {
                let oldest = oldest_watched_date(now_ns);
                self.partitions.forget_before(oldest);
                self.copies.forget_old(oldest, &processes);
                self.restore();
                if !self.is_failing {
                    self.marker.note_flush(now_ns);
                }
            }
            Task::Finish => {
                self.restore();
                if !self.is_failing && self.copies.unstored().next().is_none() {
                    self.marker.end();
                }
            }
        }
    }

    fn write(&mut self, file: EncodedFile) -> Result<(), StoreError> {
        let EncodedFile { table, date, .. } = file;
        let bytes = match file.bytes {
            Ok(bytes) => bytes,
            Err(error) => {
                self.report(file.unwritten);
                return Err(error);
            }
        };
        let written = self.store.publish(table.name, date, &bytes, true);
        if written.is_ok() {
            self.partitions.add(&self.store, table, date);
            for (process, count) in file.work {
                (file.acknowledge)(process, count);
            }
        }
        if let Unwritten::Losses(_) = &file.unwritten
            && let Some(listener) = &self.store.listener
        {
            listener.set_losses_unstored(written.is_err());
        }
        match file.unwritten {
            Unwritten::Counts(_, counts) if table.rewrite == Rewrite::WholeFiles => {
                let dropped = self.copies.add(FileCopy {
                    table,
                    date,
                    bytes,
                    counts,
                    is_stored: written.is_ok(),
                });
                for copy in dropped {
                    self.report(Unwritten::Counts(copy.table.unwritten, copy.counts));
                }
            }
            unwritten if written.is_err() => self.report(unwritten),
            _ => {}
        }
        written
    }

    /// Reports the partitions that have been deleted, and writes the copies that the store lacks.
    fn restore(&mut self) {
        let deleted = self.partitions.take_deleted(&self.store);
        if deleted.iter().any(|partition| !partition.has_expired) {
            tracing::warn!(
                "files in {} were deleted or moved; the rows that later ones depend on are \
                 written again",
                self.store.root.display()
            );
        }
        for partition in &deleted {
            self.copies.note_deleted(partition);
        }
        for copy in self.copies.unstored() {
            let written = self
                .store
                .publish(copy.table.name, copy.date, &copy.bytes, true);
            if written.is_err() {
                break;
            }
            copy.is_stored = true;
            self.partitions.add(&self.store, copy.table, copy.date);
        }
        if !deleted.is_empty() {
            self.report(Unwritten::Deleted(deleted));
        }
    }

    fn report(&self, unwritten: Unwritten) {
        let _ = self.report.send(unwritten);
    }

    /// Warns of the first in a row of failures.
    fn note(&mut self, written: Result<(), StoreError>) {
        let was_failing = std::mem::replace(&mut self.is_failing, written.is_err());
        if let Err(error) = written
            && !was_failing
        {
            tracing::warn!("{error}; rows are counted as lost until that is mended");
        }
    }
}
