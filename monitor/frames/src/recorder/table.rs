//! The rows of one table that are not yet in a file.

use std::any::Any;

use monitor_core::ids::{ProcessId, UnixOffset};
use monitor_core::rows::Loss;
use rustc_hash::FxHashSet;

use super::disk::{Content, Disk, Settle, Unwritten};
use crate::columns::Columns;
use crate::store::Date;
use crate::tables::Row;

/// A table with this many rows is written without waiting for the flush.
const BATCH_ROWS: usize = 40_000;
/// Only one row group's frame is in memory at a time.
const GROUP_ROWS: usize = 1 << 14;

pub(super) struct Table<R> {
    name: String,
    pub(super) columns: Columns<R>,
    pub(super) batches: Vec<Vec<R>>,
}

/// What tables are written through.
pub(super) struct Output {
    pub(super) disk: Option<Disk>,
    pub(super) offset: UnixOffset,
    /// The dates that have had rows, and the processes that they named, since this was last cleared.
    pub(super) used: FxHashSet<(Date, Option<ProcessId>)>,
    pub(super) settle: Settle,
}

impl<R: Row> Table<R> {
    pub(super) fn new(name: &str, columns: Columns<R>) -> Self {
        Self { name: name.to_owned(), columns, batches: Vec::new() }
    }

    pub(super) fn add(&mut self, rows: Vec<R>, output: &mut Output) {
        if output.disk.is_none() {
            settled(&rows.iter().collect::<Vec<_>>())
                .for_each(|(process, work)| (output.settle)(process, work));
        } else if !rows.is_empty() {
            self.batches.push(rows);
            if self.batches.iter().map(Vec::len).sum::<usize>() >= BATCH_ROWS {
                self.write(output);
            }
        }
    }

    /// Writes one file for each date among the rows.
    pub(super) fn write(&mut self, output: &mut Output) {
        let (batches, Some(disk)) = (std::mem::take(&mut self.batches), &output.disk) else { return };
        let keyed = |row| {
            let time = R::time_ns(row, output.offset);
            ((Date::of(time), R::process(row), time), row)
        };
        let mut sorted: Vec<_> = batches.iter().flatten().map(keyed).collect();
        sorted.sort_by_key(|(key, _)| *key);
        for file in sorted.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let (date, rows) = (file[0].0.0, file.iter().map(|(_, row)| *row).collect::<Vec<_>>());
            let runs = file.chunk_by(|(a, _), (b, _)| a.1 == b.1);
            let counts: Vec<_> = runs.map(|run| (run[0].0.1, run.len() as u64)).collect();
            output.used.extend(counts.iter().map(|(process, _)| (date, *process)));

            let groups = rows.chunks(GROUP_ROWS).map(|group| self.columns.frame(group, output.offset));
            let mut bytes = Vec::new();
            let encoded = crate::parquet::write(&mut bytes, groups, &self.columns.delta);
            bytes.shrink_to_fit();
            let content = Content::Rows {
                bytes: encoded.map(|()| bytes).map_err(Into::into),
                settles: settled(&rows).collect(),
                settle: output.settle.clone(),
                unwritten: self.if_unwritten(&rows, counts),
            };
            disk.send(&self.name, date, content);
        }
    }

    /// Writes the rows, or a file without any if the table would otherwise be missing.
    pub(super) fn flush(&mut self, today: Date, output: &mut Output) {
        self.write(output);
        output.create(&self.name, today, &self.columns);
    }

    fn if_unwritten(&self, rows: &[&R], counts: Vec<(Option<ProcessId>, u64)>) -> Unwritten {
        match self.name.as_str() {
            "activity" => Unwritten::Counts("write failed: activity", counts),
            "calls" => Unwritten::Counts("write failed: calls", counts),
            "losses" => Unwritten::Losses(
                rows.iter().filter_map(|row| (*row as &dyn Any).downcast_ref::<Loss>().cloned()).collect(),
            ),
            _ => Unwritten::Counts("write failed: other tables", counts),
        }
    }
}

impl Output {
    pub(super) fn create<R: 'static>(&self, table: &str, today: Date, columns: &Columns<R>) {
        if let Some(disk) = &self.disk
            && let Ok(frame) = columns.frame(&[], self.offset)
        {
            disk.send(table, today, Content::Placeholder(frame, columns.delta.clone()));
        }
    }
}

/// The device work that the rows account for, by process.
fn settled<R: Row>(rows: &[&R]) -> impl Iterator<Item = (ProcessId, u64)> {
    rows.chunk_by(|a, b| a.process() == b.process()).filter_map(|run| {
        let work = run.iter().map(|row| row.settles()).fold(0, u64::saturating_add);
        run[0].process().zip(Some(work).filter(|work| *work > 0))
    })
}
