//! Repeats the rows of processes and devices under each new date.
//!
//! A reader of one date must find there every process and device that the date's rows name.

use monitor_core::ids::{DAY_NS, ProcessId};
use polars_core::prelude::{Column, DataFrame, Scalar};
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

#[derive(Default)]
struct Latest {
    /// A frame of one row.
    row: DataFrame,
    /// The recent dates that have a row already.
    dates: Vec<Date>,
}

impl Context {
    /// Whether the table is one of those whose rows are repeated.
    pub(super) fn covers(table: &Table) -> bool {
        *table == *processes::TABLE || *table == *devices::TABLE
    }

    pub(super) fn remember(&mut self, frames: &Frames) {
        for frame in frames.of(&processes::TABLE) {
            let ids = ProcessColumn::of(frame);
            for row in 0..frame.height() {
                if let Some(process) = ids.get(row) {
                    self.processes
                        .entry(process)
                        .or_default()
                        .replace(frame, row);
                }
            }
        }
        for frame in frames.of(&devices::TABLE) {
            let vendors = TextColumn::of(frame, "vendor");
            let indexes = IntColumn::of(frame, "device");
            for row in 0..frame.height() {
                let mut latest = Latest::default();
                latest.replace(frame, row);
                let key = (vendors.get(row).map(str::to_owned), indexes.get(row));
                self.devices.insert(key, latest);
            }
        }
    }

    /// The rows that these dates lack. It also forgets the processes that ended long ago.
    pub(super) fn repeat_under(
        &mut self,
        dates: FxHashSet<(Date, Option<ProcessId>)>,
        now_ns: i64,
    ) -> Vec<(&'static Table, DataFrame)> {
        let mut repeated = Vec::new();
        for (date, process) in dates {
            let latest = process.and_then(|process| self.processes.get_mut(&process));
            if let Some(row) = latest.and_then(|latest| latest.repeat_under(date)) {
                repeated.push((&*processes::TABLE, row));
            }
            for latest in self.devices.values_mut() {
                if let Some(row) = latest.repeat_under(date) {
                    repeated.push((&*devices::TABLE, row));
                }
            }
        }
        self.processes.retain(|_, latest| {
            let end_ns = IntColumn::of(&latest.row, "end_ns").get(0);
            end_ns.is_none_or(|end_ns| now_ns.saturating_sub(end_ns) < LINGER_NS)
        });
        repeated
    }
}

impl Latest {
    fn replace(&mut self, frame: &DataFrame, row: usize) {
        self.row = frame.slice(row as i64, 1);
        self.note(Date::of(self.time_ns()));
    }

    fn time_ns(&self) -> i64 {
        IntColumn::of(&self.row, "time_ns").get(0).unwrap_or(0)
    }

    /// Returns whether the date is new.
    fn note(&mut self, date: Date) -> bool {
        let is_new = !self.dates.contains(&date);
        if is_new {
            self.dates.retain(|known| known.0.abs_diff(date.0) <= 2);
            self.dates.push(date);
        }
        is_new
    }

    /// The row with the nearest time that is within the date, unless the date has it already.
    fn repeat_under(&mut self, date: Date) -> Option<DataFrame> {
        if !self.note(date) {
            return None;
        }
        let midnight = date.0.saturating_mul(DAY_NS);
        let time_ns = self
            .time_ns()
            .clamp(midnight, midnight.saturating_add(DAY_NS - 1));
        let mut row = self.row.clone();
        let time = Column::new_scalar("time_ns".into(), Scalar::from(time_ns), 1);
        row.with_column(time).ok()?;
        Some(row)
    }
}
