//! Repeats the rows of processes and devices under each new date.
//!
//! A reader of one date must find there every process and device that the date's rows name.

use monitor_core::ids::{DAY_NS, ProcessId, UnixOffset};
use polars_core::prelude::{AnyValue, Column, DataFrame, DataType, PolarsResult, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::columns::{IntColumn, ProcessColumn, TextColumn};
use crate::frames::Frames;
use crate::store::Date;
use crate::tables::{Table, devices, processes};

/// How long an ended process is remembered, for rows of it that are yet to be written.
const LINGER_NS: i64 = 5 * 60 * 1_000_000_000;

/// The latest row of each process and device.
#[derive(Default)]
pub(super) struct Context {
    processes: FxHashMap<ProcessId, Latest>,
    /// By vendor and index.
    devices: FxHashMap<(Option<String>, Option<i64>), Latest>,
}

/// One row, copied out of its frame. A frame of one row would take ten times the memory, and a host
/// can start thousands of processes a minute.
struct Latest {
    table: &'static Table,
    /// In the order of the table's columns.
    cells: Box<[Cell]>,
    /// The recent dates that have a row already.
    dates: Vec<Date>,
}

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
        *table == *processes::TABLE || *table == *devices::TABLE
    }

    pub(super) fn remember(&mut self, frames: &Frames, offset: UnixOffset) {
        for frame in frames.of(&processes::TABLE) {
            let ids = ProcessColumn::of(frame);
            for row in 0..frame.height() {
                let Some(process) = ids.get(row) else {
                    continue;
                };
                let earlier = self.processes.remove(&process);
                let dates = earlier.map(|earlier| earlier.dates).unwrap_or_default();
                self.processes.insert(
                    process,
                    Latest::new(&processes::TABLE, frame, row, dates, offset),
                );
            }
        }
        for frame in frames.of(&devices::TABLE) {
            let vendors = TextColumn::of(frame, "vendor");
            let indexes = IntColumn::of(frame, "device");
            for row in 0..frame.height() {
                let key = (vendors.get(row).map(str::to_owned), indexes.get(row));
                self.devices.insert(
                    key,
                    Latest::new(&devices::TABLE, frame, row, Vec::new(), offset),
                );
            }
        }
    }

    /// The rows that these dates lack. It also forgets the processes that ended long ago.
    pub(super) fn repeat_under(
        &mut self,
        dates: FxHashSet<(Date, Option<ProcessId>)>,
        now_ns: i64,
        offset: UnixOffset,
    ) -> Vec<(&'static Table, DataFrame)> {
        let mut repeated = Vec::new();
        for (date, process) in dates {
            let process = process.and_then(|process| self.processes.get_mut(&process));
            for latest in process.into_iter().chain(self.devices.values_mut()) {
                if latest.note(date)
                    && let Ok(row) = latest.frame_within(date, offset)
                {
                    repeated.push((latest.table, row));
                }
            }
        }
        self.processes.retain(|_, latest| {
            let end_ns = latest.time("end_ns", offset);
            end_ns.is_none_or(|end_ns| now_ns.saturating_sub(end_ns) < LINGER_NS)
        });
        repeated
    }
}

impl Latest {
    fn new(
        table: &'static Table,
        frame: &DataFrame,
        row: usize,
        dates: Vec<Date>,
        offset: UnixOffset,
    ) -> Self {
        let mut cells = Vec::with_capacity(table.schema().len());
        for (name, kind) in table.schema().iter() {
            let cell = if *kind == DataType::String {
                TextColumn::of(frame, name)
                    .get(row)
                    .map(|text| Cell::Text(text.into()))
            } else if table.delta.contains(name) {
                // In these two tables, only times are stored as differences.
                IntColumn::of(frame, name)
                    .get(row)
                    .map(|unix_ns| Cell::Time(unix_ns.saturating_sub(offset.0)))
            } else {
                IntColumn::of(frame, name).get(row).map(Cell::Int)
            };
            cells.push(cell.unwrap_or(Cell::Null));
        }
        let mut latest = Self {
            table,
            cells: cells.into(),
            dates,
        };
        if let Some(time_ns) = latest.time(table.time_column, offset) {
            latest.note(Date::of(time_ns));
        }
        latest
    }

    /// The Unix time in a column.
    fn time(&self, name: &str, offset: UnixOffset) -> Option<i64> {
        match self.cells[self.table.schema().index_of(name)?] {
            Cell::Time(boot_ns) => Some(boot_ns.saturating_add(offset.0)),
            _ => None,
        }
    }

    /// Notes that a date has the row. Returns whether that is new.
    fn note(&mut self, date: Date) -> bool {
        let is_new = !self.dates.contains(&date);
        if is_new {
            self.dates.retain(|known| known.0.abs_diff(date.0) <= 2);
            self.dates.push(date);
        }
        is_new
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
