//! Repeats the rows of processes and devices under each new date.
//!
//! A reader of one date must find there every process and device that the date's rows name.

use monitor_core::ids::{DAY_NS, ProcessId, UnixOffset};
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
    /// What the row was framed with.
    offset: UnixOffset,
    /// The recent dates that have a row already.
    dates: Vec<Date>,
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
                if let Some(process) = ids.get(row) {
                    self.processes
                        .entry(process)
                        .or_default()
                        .replace(frame, row, offset);
                }
            }
        }
        for frame in frames.of(&devices::TABLE) {
            let vendors = TextColumn::of(frame, "vendor");
            let indexes = IntColumn::of(frame, "device");
            for row in 0..frame.height() {
                let mut latest = Latest::default();
                latest.replace(frame, row, offset);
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
        offset: UnixOffset,
    ) -> Vec<(&'static Table, DataFrame)> {
        for latest in self.processes.values_mut().chain(self.devices.values_mut()) {
            latest.follow_clock(offset);
        }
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
    fn replace(&mut self, frame: &DataFrame, row: usize, offset: UnixOffset) {
        self.row = frame.slice(row as i64, 1);
        self.offset = offset;
        self.note(Date::of(self.time_ns()));
    }

    /// Moves the row's times along if the wall clock has been stepped.
    fn follow_clock(&mut self, offset: UnixOffset) {
        let step_ns = offset.0.saturating_sub(self.offset.0);
        self.offset = offset;
        if step_ns == 0 {
            return;
        }
        for name in ["time_ns", "start_ns", "end_ns"] {
            if let Some(time_ns) = IntColumn::of(&self.row, name).get(0) {
                set_time(&mut self.row, name, time_ns.saturating_add(step_ns));
            }
        }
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
        set_time(&mut row, "time_ns", time_ns);
        Some(row)
    }
}

fn set_time(row: &mut DataFrame, name: &str, time_ns: i64) {
    let column = Column::new_scalar(name.into(), Scalar::from(time_ns), 1);
    // It fails only for a frame that has more than one row.
    let _ = row.with_column(column);
}
