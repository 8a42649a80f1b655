//! Remembers the latest rows of the tables that declare [`Rewrite::LatestRows`], such as
//! `processes`.
//!
//! A reader of one date must find there every process and device that the date's rows name. So a
//! row is repeated under each new date, and again if its file was not written or was deleted.

use monitor_core::ids::{DAY_NS, ProcessId, UnixOffset};
use polars_core::prelude::{AnyValue, Column, DataFrame, DataType, PolarsResult, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};

use super::partitions::{DeletedPartition, oldest_watched_date};
use crate::columns::{IntColumn, ProcessColumn, TextColumn};
use crate::store::Date;
use crate::tables::{Rewrite, Table};

/// How long an ended process is remembered, for rows of it that are yet to be written.
const LINGER_NS: i64 = 5 * 60 * 1_000_000_000;
/// How many rows are kept for longer than that because the disk refuses them. Each can take 5 KiB.
pub(super) const MAX_OVERDUE_ROWS: usize = 4096;

#[derive(Default)]
pub(super) struct Context {
    /// By the process that they describe. A device's row has none.
    rows: FxHashMap<Option<ProcessId>, Vec<Latest>>,
}

/// One row, copied out of its frame. A frame of one row would take ten times the memory, and a host
/// can start thousands of processes a minute.
struct Latest {
    table: &'static Table,
    /// In the order of the table's columns.
    cells: Box<[Cell]>,
    /// The recent dates under which the row has been sent to the disk.
    sent: Vec<Date>,
    /// The dates that need the row and lack it.
    missing: Vec<Date>,
}

#[derive(PartialEq)]
enum Cell {
    Null,
    Int(i64),
    /// On the boot clock, so that it follows a step of the wall clock.
    Time(i64),
    Text(Box<str>),
}

impl Context {
    /// Whether the table is one of those whose rows are repeated.
    pub(super) fn covers(table: &Table) -> bool {
        matches!(table.rewrite, Rewrite::LatestRows { .. })
    }

    /// Takes the rows of a frame that is on its way to the disk.
    pub(super) fn remember(
        &mut self,
        table: &'static Table,
        frame: &DataFrame,
        offset: UnixOffset,
    ) {
        let Rewrite::LatestRows { key, .. } = table.rewrite else {
            return;
        };
        let processes = ProcessColumn::of(frame);
        for row in 0..frame.height() {
            let mut latest = Latest::new(table, frame, row, offset);
            let known = self
                .rows
                .entry(processes.get(row))
                .or_insert_with(|| Vec::with_capacity(1));
            if let Some(index) = known.iter().position(|old| old.has_key_of(&latest, key)) {
                let earlier = known.swap_remove(index);
                latest.sent = earlier.sent;
                latest.missing = earlier.missing;
            }
            if let Some(time_ns) = latest.time(table.time_column, offset) {
                latest.note_sent(Date::of(time_ns));
            }
            known.push(latest);
        }
    }

    /// Notes that a date has rows of a process, which may name any device too.
    pub(super) fn require(&mut self, date: Date, process: Option<ProcessId>) {
        for owner in [process, None] {
            for latest in self.rows.get_mut(&owner).into_iter().flatten() {
                if !latest.sent.contains(&date) {
                    latest.note_missing(date);
                }
            }
        }
    }

    /// Notes that a file with rows of these processes could not be written.
    pub(super) fn note_unwritten(
        &mut self,
        table: &Table,
        date: Date,
        processes: &[Option<ProcessId>],
    ) {
        for process in processes {
            for latest in self.rows.get_mut(process).into_iter().flatten() {
                if latest.table == table {
                    latest.note_missing(date);
                }
            }
        }
    }

    /// Notes that a partition's files are gone. If they had expired, the rows are written again
    /// only when further rows need them.
    pub(super) fn note_deleted(&mut self, partition: &DeletedPartition) {
        let date = partition.date;
        for latest in self.rows.values_mut().flatten() {
            if latest.table != partition.table || !latest.sent.contains(&date) {
                continue;
            }
            if partition.has_expired {
                latest.sent.retain(|sent| *sent != date);
            } else {
                latest.note_missing(date);
            }
        }
    }

    /// Hands `write` each row that a date lacks.
    pub(super) fn repeat_missing(
        &mut self,
        offset: UnixOffset,
        mut write: impl FnMut(&'static Table, DataFrame),
    ) {
        for latest in self.rows.values_mut().flatten() {
            for date in std::mem::take(&mut latest.missing) {
                latest.note_sent(date);
                if let Ok(row) = latest.frame_within(date, offset) {
                    write(latest.table, row);
                }
            }
        }
    }

    /// Forgets the processes that ended long ago. Returns how many of their rows were never stored.
    pub(super) fn forget_old(&mut self, now_ns: i64, offset: UnixOffset) -> u64 {
        let oldest_date = oldest_watched_date(now_ns);
        let mut overdue = 0_usize;
        self.rows.retain(|_, rows| {
            rows.retain_mut(|latest| {
                // Retention may delete an older date unnoticed, so a late row must not rely on it.
                latest.sent.retain(|date| *date >= oldest_date);
                let end_ns = latest.end(offset);
                if end_ns.is_none_or(|end_ns| now_ns.saturating_sub(end_ns) < LINGER_NS) {
                    return true;
                }
                if latest.missing.is_empty() {
                    return false;
                }
                overdue += 1;
                overdue <= MAX_OVERDUE_ROWS
            });
            !rows.is_empty()
        });
        overdue.saturating_sub(MAX_OVERDUE_ROWS) as u64
    }

    /// Whether no date lacks a row.
    pub(super) fn is_all_sent(&self) -> bool {
        self.rows
            .values()
            .flatten()
            .all(|row| row.missing.is_empty())
    }

    /// The processes that are remembered.
    pub(super) fn processes(&self) -> FxHashSet<ProcessId> {
        self.rows.keys().flatten().copied().collect()
    }
}

impl Latest {
    fn new(table: &'static Table, frame: &DataFrame, row: usize, offset: UnixOffset) -> Self {
        let mut cells = Vec::with_capacity(table.schema().len());
        for (name, kind) in table.schema().iter() {
            let cell = if *kind == DataType::String {
                TextColumn::of(frame, name)
                    .get(row)
                    .map(|text| Cell::Text(text.into()))
            } else if table.delta.contains(name) {
                // In these tables, only times are stored as differences.
                IntColumn::of(frame, name)
                    .get(row)
                    .map(|unix_ns| Cell::Time(unix_ns.saturating_sub(offset.0)))
            } else {
                IntColumn::of(frame, name).get(row).map(Cell::Int)
            };
            cells.push(cell.unwrap_or(Cell::Null));
        }
        Self {
            table,
            cells: cells.into(),
            sent: Vec::new(),
            missing: Vec::new(),
        }
    }

    fn cell(&self, name: &str) -> Option<&Cell> {
        self.cells.get(self.table.schema().index_of(name)?)
    }

    fn has_key_of(&self, other: &Self, key: &[&str]) -> bool {
        self.table == other.table && key.iter().all(|name| self.cell(name) == other.cell(name))
    }

    /// The Unix time in a column.
    fn time(&self, name: &str, offset: UnixOffset) -> Option<i64> {
        match self.cell(name)? {
            Cell::Time(boot_ns) => Some(boot_ns.saturating_add(offset.0)),
            _ => None,
        }
    }

    /// The Unix time at which what the row describes has ended.
    fn end(&self, offset: UnixOffset) -> Option<i64> {
        match self.table.rewrite {
            Rewrite::LatestRows { end_column, .. } => self.time(end_column?, offset),
            Rewrite::Never | Rewrite::WholeFiles => None,
        }
    }

    fn note_sent(&mut self, date: Date) {
        self.missing.retain(|missing| *missing != date);
        if !self.sent.contains(&date) {
            self.sent.push(date);
        }
    }

    fn note_missing(&mut self, date: Date) {
        self.sent.retain(|sent| *sent != date);
        if !self.missing.contains(&date) {
            self.missing.push(date);
        }
    }

    /// The row, with its own time moved to the nearest that is within the date.
    fn frame_within(&self, date: Date, offset: UnixOffset) -> PolarsResult<DataFrame> {
        let midnight = date.0.saturating_mul(DAY_NS);
        let mut columns = Vec::new();
        for ((name, kind), cell) in self.table.schema().iter().zip(&self.cells) {
            let value = match cell {
                Cell::Null => AnyValue::Null,
                Cell::Int(value) => AnyValue::Int64(*value),
                Cell::Text(text) => AnyValue::StringOwned((&**text).into()),
                Cell::Time(boot_ns) => {
                    let mut unix_ns = boot_ns.saturating_add(offset.0);
                    if name == self.table.time_column {
                        unix_ns = unix_ns.clamp(midnight, midnight.saturating_add(DAY_NS - 1));
                    }
                    AnyValue::Int64(unix_ns)
                }
            };
            columns.push(Column::new_scalar(
                name.clone(),
                Scalar::new(kind.clone(), value),
                1,
            ));
        }
        DataFrame::new(1, columns)
    }
}
