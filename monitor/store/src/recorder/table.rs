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
        Self {
            name: name.to_owned(),
            columns,
            batches: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, rows: Vec<R>, output: &mut Output) {
        if output.disk.is_none() {
            for run in rows.chunk_by(|a, b| a.process() == b.process()) {
                let work = run.iter().map(R::settles).fold(0, u64::saturating_add);
                run[0]
                    .process()
                    .filter(|_| work > 0)
                    .into_iter()
                    .for_each(|process| (output.settle)(process, work));
            }
        } else if !rows.is_empty() {
            self.batches.push(rows);
            if self.batches.iter().map(Vec::len).sum::<usize>() >= BATCH_ROWS {
                self.write(output);
            }
        }
    }

    /// Writes one file for each date among the rows.
    pub(super) fn write(&mut self, output: &mut Output) {
        let (batches, Some(disk)) = (std::mem::take(&mut self.batches), &output.disk) else {
            return;
        };
        let key = |row: &&R| {
            let time = row.time_ns(output.offset);
            (Date::of(time), row.process(), time)
        };
        let mut rows = Vec::with_capacity(batches.iter().map(Vec::len).sum());
        batches.iter().for_each(|batch| rows.extend(batch));
        // Rows are large, so each pass over them counts. Those of one process mostly come in order.
        let mut runs = Runs::of(&rows, key);
        if runs.is_none() {
            rows.sort_by_cached_key(key);
            runs = Runs::of(&rows, key);
        }
        let mut rest = &rows[..];
        for file in runs.unwrap_or_default().0.chunk_by(|a, b| a.date == b.date) {
            let rows = rest
                .split_off(..file.iter().map(|run| run.rows).sum::<usize>())
                .unwrap_or_default();
            output
                .used
                .extend(file.iter().map(|run| (run.date, run.process)));
            let content = Content::Rows {
                bytes: self.columns.encode(rows, output.offset).map_err(Into::into),
                settles: file
                    .iter()
                    .filter_map(|run| Some((run.process?, run.work)))
                    .filter(|(_, work)| *work > 0)
                    .collect(),
                settle: output.settle.clone(),
                unwritten: self.if_unwritten(
                    rows,
                    file.iter()
                        .map(|run| (run.process, run.rows as u64))
                        .collect(),
                ),
            };
            disk.send(&self.name, file[0].date, content);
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
                rows.iter()
                    .filter_map(|row| (*row as &dyn Any).downcast_ref::<Loss>().cloned())
                    .collect(),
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
            disk.send(
                table,
                today,
                Content::Placeholder(frame, columns.delta.clone()),
            );
        }
    }
}

/// The rows of one date and process.
struct Run {
    date: Date,
    process: Option<ProcessId>,
    rows: usize,
    /// The device work that they account for.
    work: u64,
}

#[derive(Default)]
struct Runs(Vec<Run>);

impl Runs {
    /// None unless the rows are in the order of `key`.
    fn of<R: Row>(
        rows: &[&R],
        key: impl Fn(&&R) -> (Date, Option<ProcessId>, i64),
    ) -> Option<Self> {
        let (mut runs, mut last) = (Vec::<Run>::new(), None);
        for row in rows {
            let (date, process, time) = key(row);
            if last.replace((date, process, time)) > Some((date, process, time)) {
                return None;
            }
            match runs.last_mut() {
                Some(run) if (run.date, run.process) == (date, process) => {
                    (run.rows, run.work) = (run.rows + 1, run.work.saturating_add(row.settles()))
                }
                _ => runs.push(Run {
                    date,
                    process,
                    rows: 1,
                    work: row.settles(),
                }),
            }
        }
        Some(Self(runs))
    }
}
