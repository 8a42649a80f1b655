//! Gathers rows into files of the store, and into the summary.

use std::collections::BTreeMap;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::rows::{Activity, Call, CuptiRow, Device, Loss, Metric, Process, Range, Rows, Wait};
use monitor_core::stats::{KernelStats, Stats};
use monitor_wire::api::Vendor;
use monitor_wire::cupti::{Field, Kind, Selection};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::columns::Columns;
use crate::store::{DAY_NS, Date, Store, StoreError};
use crate::summary::{Summary, Tally};
use crate::tables::{self, Row, StackFrame, cupti_table_name};

/// A table with this many rows is written without waiting for the flush.
const BATCH_ROWS: usize = 40_000;
/// Only one row group's frame is in memory at a time.
const GROUP_ROWS: usize = 1 << 14;
/// How long an ended process is remembered, for rows of it that are yet to be written.
const LINGER: std::time::Duration = std::time::Duration::from_mins(5);

/// The rows of one table that are not yet in a file.
struct Table<R> {
    name: String,
    columns: Columns<R>,
    batches: Vec<Vec<R>>,
}

/// What tables are written through.
struct Output {
    store: Option<Store>,
    offset: UnixOffset,
    /// The dates that have had rows, and the processes that they named, since this was last cleared.
    used: FxHashSet<(Date, Option<ProcessId>)>,
    /// Rows that could not be written, by process and reason.
    lost: FxHashMap<(Option<ProcessId>, &'static str), u64>,
    failing: bool,
    on_settled: Box<dyn Fn(ProcessId, u64)>,
}

/// Takes the collector's rows. It blocks on the disk, so it belongs on a thread of its own.
pub struct Recorder {
    output: Output,
    activity: Table<Activity>,
    calls: Table<Call>,
    waits: Table<Wait>,
    processes: Table<Process>,
    devices: Table<Device>,
    metrics: Table<Metric>,
    kernel_stats: Table<KernelStats>,
    losses: Table<Loss>,
    ranges: Table<Range>,
    stacks: Table<StackFrame>,
    cupti: BTreeMap<Kind, Table<CuptiRow>>,
    /// The CUPTI fields that `activity` has columns for. A job may bring more.
    added_fields: Vec<&'static Field>,
    /// The losses of the store itself that the caller has not been told of.
    unwritten: Vec<Loss>,
    stats: Stats,
    /// The latest row of each process and device, and the dates that have one.
    known_processes: FxHashMap<ProcessId, (Process, Vec<Date>)>,
    known_devices: FxHashMap<(Vendor, u32), (Device, Vec<Date>)>,
    tally: Option<Tally>,
}

impl<R: Row> Table<R> {
    fn new(name: &str, columns: Columns<R>) -> Self {
        Self { name: name.to_owned(), columns, batches: Vec::new() }
    }

    fn add(&mut self, rows: Vec<R>, output: &mut Output) {
        if output.store.is_none() {
            rows.chunk_by(|a, b| a.process() == b.process())
                .for_each(|run| output.settle(run[0].process(), run));
        } else if !rows.is_empty() {
            self.batches.push(rows);
            if self.batches.iter().map(Vec::len).sum::<usize>() >= BATCH_ROWS {
                self.write(output);
            }
        }
    }

    /// Writes one file for each date among the rows.
    fn write(&mut self, output: &mut Output) {
        let reason = match self.name.as_str() {
            "activity" => "write failed: activity",
            "calls" => "write failed: calls",
            _ => "write failed: other tables",
        };
        let batches = std::mem::take(&mut self.batches);
        let keyed = |row| {
            let time = R::time_ns(row, output.offset);
            ((Date::of(time), R::process(row), time), row)
        };
        let mut sorted: Vec<_> = batches.iter().flatten().map(keyed).collect();
        sorted.sort_by_key(|(key, _)| *key);
        for file in sorted.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let rows: Vec<_> = file.iter().map(|(_, row)| *row).collect();
            let written = output.write(&self.name, file[0].0.0, &self.columns, &rows);
            for run in file.chunk_by(|(a, _), (b, _)| a.1 == b.1) {
                let (date, process, _) = run[0].0;
                output.used.insert((date, process));
                if written {
                    output.settle(process, run.iter().map(|(_, row)| *row));
                } else {
                    *output.lost.entry((process, reason)).or_default() += run.len() as u64;
                }
            }
        }
    }

    /// Writes the rows, or a file without any if the table would otherwise be missing.
    fn flush(&mut self, today: Date, output: &mut Output) {
        self.write(output);
        output.create(&self.name, today, &self.columns);
    }
}

impl Output {
    fn settle<'a, R: Row>(&self, process: Option<ProcessId>, rows: impl IntoIterator<Item = &'a R>) {
        if let (Some(process), work @ 1..) =
            (process, rows.into_iter().map(R::settles).fold(0, u64::saturating_add))
        {
            (self.on_settled)(process, work);
        }
    }

    fn write<R: 'static>(&mut self, table: &str, date: Date, columns: &Columns<R>, rows: &[&R]) -> bool {
        let Some(store) = &self.store else { return true };
        let groups = rows.chunks(GROUP_ROWS).chain(rows.is_empty().then_some(rows));
        let written =
            store.write(table, date, groups.map(|group| columns.frame(group, self.offset)), &columns.delta);
        if let (Err(error), false) = (&written, self.failing) {
            tracing::warn!("{error}; rows are counted as lost until that is mended");
        }
        self.failing = written.is_err();
        written.is_ok()
    }

    fn create<R: 'static>(&mut self, table: &str, today: Date, columns: &Columns<R>) {
        // Looked at each time, since retention can empty a table.
        if self.store.as_ref().is_some_and(|store| !store.has_table(table)) {
            self.write(table, today, columns, &[]);
        }
    }
}

impl Recorder {
    /// A recorder for the records of `selection`. It keeps a summary only if `summarise`.
    pub fn new(store: Option<Store>, selection: &Selection, summarise: bool, offset: UnixOffset) -> Self {
        let kinds = selection.kinds().filter(|kind| kind.is_device_work());
        let added_fields: Vec<_> = kinds
            .flat_map(|kind| selection.fields(kind).filter(move |field| !Selection::is_default(kind, field)))
            .collect();
        let own_table = |kind: &Kind| !kind.is_device_work() && *kind != Kind::Environment;
        Self {
            output: Output {
                store,
                offset,
                used: FxHashSet::default(),
                lost: FxHashMap::default(),
                failing: false,
                on_settled: Box::new(|_, _| {}),
            },
            activity: Table::new("activity", tables::activity(&added_fields)),
            calls: Table::new("calls", tables::calls()),
            waits: Table::new("waits", tables::waits()),
            processes: Table::new("processes", tables::processes()),
            devices: Table::new("devices", tables::devices()),
            metrics: Table::new("metrics", tables::metrics()),
            kernel_stats: Table::new("kernel_stats", tables::kernel_stats()),
            losses: Table::new("losses", tables::losses()),
            ranges: Table::new("ranges", tables::ranges()),
            stacks: Table::new("stacks", tables::stacks()),
            cupti: selection.kinds().filter(own_table).map(|kind| (kind, cupti_table(kind))).collect(),
            added_fields,
            unwritten: Vec::new(),
            stats: Stats::default(),
            known_processes: FxHashMap::default(),
            known_devices: FxHashMap::default(),
            tally: summarise.then(Tally::default),
        }
    }

    /// Has `report` told of each process's device work as soon as it is stored, or the count of its loss is.
    pub fn on_settled(&mut self, report: impl Fn(ProcessId, u64) + 'static) {
        self.output.on_settled = Box::new(report);
    }

    /// Takes rows, and writes the tables that have a file's worth.
    pub fn add(&mut self, rows: Rows) {
        self.tally.iter_mut().for_each(|tally| tally.add(&rows));
        self.make_columns_for(&rows.activity);
        let output = &mut self.output;
        let date = |time: BootTime| Date::of(time.unix(output.offset));
        for row in &rows.activity {
            self.stats.add(row, output.offset);
        }
        for row in &rows.processes {
            let known = self.known_processes.entry(row.id).or_insert_with(|| (row.clone(), Vec::new()));
            known.0.clone_from(row);
            note(&mut known.1, date(row.time));
        }
        for row in &rows.devices {
            self.known_devices.insert((row.vendor, row.device), (row.clone(), vec![date(row.time)]));
        }
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        rows.cupti.into_iter().for_each(|row| by_kind.entry(row.kind).or_default().push(row));
        for (kind, rows) in by_kind {
            self.cupti.entry(kind).or_insert_with(|| cupti_table(kind)).add(rows, output);
        }
        self.activity.add(rows.activity, output);
        self.calls.add(rows.calls, output);
        self.ranges.add(rows.ranges, output);
        self.stacks.add(rows.stacks.into_iter().flat_map(StackFrame::all_of).collect(), output);
        self.waits.add(rows.waits, output);
        self.processes.add(rows.processes, output);
        self.devices.add(rows.devices, output);
        self.metrics.add(rows.metrics, output);
        self.losses.add(rows.losses, output);
    }

    fn make_columns_for(&mut self, rows: &[Activity]) {
        let known = self.added_fields.len();
        for (field, _) in rows.iter().flat_map(|row| &row.extra) {
            if !self.added_fields.iter().any(|known| std::ptr::eq(*known, *field)) {
                self.added_fields.push(field);
            }
        }
        if self.added_fields.len() > known {
            self.activity.columns = tables::activity(&self.added_fields);
        }
    }

    /// Writes the open calls and their processes, ahead of the next flush.
    pub fn flush_waits(&mut self) {
        self.waits.write(&mut self.output);
        self.processes.write(&mut self.output);
    }

    /// The rows that could not be written since the last call.
    pub fn take_losses(&mut self) -> Vec<Loss> {
        std::mem::take(&mut self.unwritten)
    }

    /// Writes all rows. `offset` replaces the one in use if the wall clock has been stepped.
    pub fn flush(&mut self, now: BootTime, offset: UnixOffset) {
        self.flush_until(now, now.unix(self.output.offset));
        // Noise in the sample must not move a call and its work against each other.
        if offset.0.abs_diff(self.output.offset.0) > 1_000_000 {
            self.output.offset = offset;
        }
    }

    /// Writes all rows, the open minutes too, and sums the run up.
    pub fn finish(mut self, now: BootTime) -> Result<Summary, StoreError> {
        self.flush_until(now, i64::MAX);
        Ok(self.tally.map(Tally::finish).transpose()?.unwrap_or_default())
    }

    fn flush_until(&mut self, now: BootTime, stats_until_ns: i64) {
        let today = Date::of(now.unix(self.output.offset));
        let closed = self.stats.take_closed(stats_until_ns);
        self.tally.iter_mut().for_each(|tally| tally.add_stats(&closed));
        let output = &mut self.output;
        self.kernel_stats.add(closed, output);

        self.activity.flush(today, output);
        self.calls.flush(today, output);
        self.ranges.flush(today, output);
        self.stacks.flush(today, output);
        self.waits.flush(today, output);
        self.metrics.flush(today, output);
        self.kernel_stats.flush(today, output);
        self.cupti.values_mut().for_each(|table| table.flush(today, output));
        self.repeat_under_new_dates(now);
        let output = &mut self.output;
        self.processes.flush(today, output);
        self.devices.flush(today, output);
        self.flush_losses(now, today);
        self.output.create("aie_events", today, &crate::aie::columns());
    }

    /// A reader of one date must find there every process and device that its rows name.
    fn repeat_under_new_dates(&mut self, now: BootTime) {
        let offset = self.output.offset;
        let losses =
            self.losses.batches.iter().flatten().map(|loss| (Date::of(loss.time_ns(offset)), loss.process));
        let (mut processes, mut devices) = (Vec::new(), Vec::new());
        for (date, process) in self.output.used.drain().chain(losses) {
            let midnight = date.0 * DAY_NS - offset.0;
            let within = |time: BootTime| {
                BootTime::clamped(time.ns().clamp(midnight, midnight + DAY_NS - 1).max(0) as u64)
            };
            if let Some((row, dates)) = process.and_then(|process| self.known_processes.get_mut(&process))
                && note(dates, date)
            {
                processes.push(Process { time: within(row.time), ..row.clone() });
            }
            for (row, dates) in self.known_devices.values_mut() {
                devices.extend(note(dates, date).then(|| Device { time: within(row.time), ..row.clone() }));
            }
        }
        self.known_processes.retain(|_, (row, _)| row.end.is_none_or(|end| now.since(end) < LINGER));
        self.processes.add(processes, &mut self.output);
        self.devices.add(devices, &mut self.output);
    }

    /// Losses that cannot be written are kept, summed, until they can.
    fn flush_losses(&mut self, now: BootTime, today: Date) {
        let failed = |((process, reason), count)| Loss {
            time: now,
            process,
            stage: "store",
            reason,
            count: Some(count),
        };
        let new = Rows { losses: self.output.lost.drain().map(failed).collect(), ..Rows::default() };
        self.tally.iter_mut().for_each(|tally| tally.add(&new));
        self.unwritten.extend_from_slice(&new.losses);
        self.losses.batches.push(new.losses);

        let mut kept = FxHashMap::<_, Loss>::default();
        for loss in self.losses.batches.iter().flatten() {
            let sum =
                |sum: &mut Loss| sum.count = sum.count.zip(loss.count).map(|(a, b)| a.saturating_add(b));
            kept.entry((loss.process, loss.stage, loss.reason))
                .and_modify(sum)
                .or_insert_with(|| loss.clone());
        }
        self.losses.flush(today, &mut self.output);
        if self.output.lost.drain().count() > 0 {
            self.losses.batches.push(kept.into_values().collect());
        }
    }
}

fn cupti_table(kind: Kind) -> Table<CuptiRow> {
    Table::new(&cupti_table_name(kind), tables::cupti(kind))
}

/// Adds a date to a short list. Returns whether it is new.
fn note(dates: &mut Vec<Date>, date: Date) -> bool {
    let is_new = !dates.contains(&date);
    if is_new {
        dates.retain(|known| known.0.abs_diff(date.0) <= 2);
        dates.push(date);
    }
    is_new
}

#[cfg(test)]
mod tests;
