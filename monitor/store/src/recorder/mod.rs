//! Gathers rows into files of the store, and into the summary.

mod disk;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::rows::{
    Activity, Call, CuptiRow, Device, Loss, Metric, Process, Range, Rows, Stall, Wait,
};
use monitor_core::stats::{KernelStats, Stats};
use monitor_wire::api::Vendor;
use monitor_wire::cupti::{Field, Kind, Selection};
use rustc_hash::{FxHashMap, FxHashSet};

use self::disk::{Disk, Unwritten};
use self::table::{Output, Table};
use crate::store::{DAY_NS, Date, Store, StoreError};
use crate::summary::{Summary, Tally};
use crate::tables::{self, Row, StackFrame, cupti_table_name};

/// How long an ended process is remembered, for rows of it that are yet to be written.
const LINGER: std::time::Duration = std::time::Duration::from_mins(5);

/// Takes the collector's rows. It encodes them, and blocks if the disk is far behind, so it belongs on a thread of its own.
pub struct Recorder {
    output: Output,
    activity: Table<Activity>,
    calls: Table<Call>,
    waits: Table<Wait>,
    stalls: Table<Stall>,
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
    /// Losses that are yet to be written, summed, each with the time of the first.
    owed: FxHashMap<LossKey, Loss>,
    stats: Stats,
    /// The latest row of each process and device, and the dates that have one.
    known_processes: FxHashMap<ProcessId, (Process, Vec<Date>)>,
    known_devices: FxHashMap<(Vendor, u32), (Device, Vec<Date>)>,
    tally: Option<Tally>,
}

/// The process, stage and reason.
type LossKey = (Option<ProcessId>, &'static str, &'static str);

impl Recorder {
    /// A recorder for the records of `selection`. It keeps a summary only if `summarise`.
    pub fn new(
        store: Option<Store>,
        selection: &Selection,
        summarise: bool,
        offset: UnixOffset,
    ) -> Result<Self, StoreError> {
        let kinds = selection.kinds().filter(|kind| kind.is_device_work());
        let added_fields: Vec<_> = kinds
            .flat_map(|kind| {
                selection
                    .fields(kind)
                    .filter(move |field| !Selection::is_default(kind, field))
            })
            .collect();
        let own_table = |kind: &Kind| !kind.is_device_work() && *kind != Kind::Environment;
        Ok(Self {
            output: Output {
                disk: store.map(Disk::start).transpose()?,
                offset,
                used: FxHashSet::default(),
                settle: Arc::new(|_, _| {}),
            },
            activity: Table::new("activity", tables::activity(&added_fields)),
            calls: Table::new("calls", tables::calls()),
            waits: Table::new("waits", tables::waits()),
            stalls: Table::new("stalls", tables::stalls()),
            processes: Table::new("processes", tables::processes()),
            devices: Table::new("devices", tables::devices()),
            metrics: Table::new("metrics", tables::metrics()),
            kernel_stats: Table::new("kernel_stats", tables::kernel_stats()),
            losses: Table::new("losses", tables::losses()),
            ranges: Table::new("ranges", tables::ranges()),
            stacks: Table::new("stacks", tables::stacks()),
            cupti: selection
                .kinds()
                .filter(own_table)
                .map(|kind| (kind, cupti_table(kind)))
                .collect(),
            added_fields,
            unwritten: Vec::new(),
            owed: FxHashMap::default(),
            stats: Stats::default(),
            known_processes: FxHashMap::default(),
            known_devices: FxHashMap::default(),
            tally: summarise.then(Tally::default),
        })
    }

    /// Has `report` told of each process's device work as soon as it is stored, or the count of its loss is.
    pub fn on_settled(&mut self, report: impl Fn(ProcessId, u64) + Send + Sync + 'static) {
        self.output.settle = Arc::new(report);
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
            let known = self
                .known_processes
                .entry(row.id)
                .or_insert_with(|| (row.clone(), Vec::new()));
            known.0.clone_from(row);
            note(&mut known.1, date(row.time));
        }
        for row in &rows.devices {
            self.known_devices.insert(
                (row.vendor, row.device),
                (row.clone(), vec![date(row.time)]),
            );
        }
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        rows.cupti
            .into_iter()
            .for_each(|row| by_kind.entry(row.kind).or_default().push(row));
        for (kind, rows) in by_kind {
            self.cupti
                .entry(kind)
                .or_insert_with(|| cupti_table(kind))
                .add(rows, output);
        }
        self.activity.add(rows.activity, output);
        self.calls.add(rows.calls, output);
        self.ranges.add(rows.ranges, output);
        self.stacks.add(
            rows.stacks
                .into_iter()
                .flat_map(StackFrame::all_of)
                .collect(),
            output,
        );
        self.waits.add(rows.waits, output);
        self.stalls.add(rows.stalls, output);
        self.processes.add(rows.processes, output);
        self.devices.add(rows.devices, output);
        self.metrics.add(rows.metrics, output);
        self.losses.add(rows.losses, output);
    }

    fn make_columns_for(&mut self, rows: &[Activity]) {
        let known = self.added_fields.len();
        for (field, _) in rows.iter().flat_map(|row| &row.extra) {
            if !self
                .added_fields
                .iter()
                .any(|known| std::ptr::eq(*known, *field))
            {
                self.added_fields.push(field);
            }
        }
        if self.added_fields.len() > known {
            self.activity.columns = tables::activity(&self.added_fields);
        }
    }

    /// Writes the open calls, the stalls and their processes, ahead of the next flush.
    pub fn flush_waits(&mut self) {
        self.waits.write(&mut self.output);
        self.stalls.write(&mut self.output);
        self.processes.write(&mut self.output);
    }

    /// The rows that could not be written since the last call.
    pub fn take_losses(&mut self, now: BootTime) -> Vec<Loss> {
        self.note_failures(now);
        std::mem::take(&mut self.unwritten)
    }

    /// Sends all rows on their way to the disk. `offset` replaces the one in use if the wall clock has been stepped.
    pub fn flush(&mut self, now: BootTime, offset: UnixOffset) {
        self.flush_until(now, now.unix(self.output.offset));
        self.flush_losses(now);
        // Noise in the sample must not move a call and its work against each other.
        if offset.0.abs_diff(self.output.offset.0) > 1_000_000 {
            self.output.offset = offset;
        }
    }

    /// Writes all rows, the open minutes too, and sums the run up.
    pub fn finish(mut self, now: BootTime) -> Result<Summary, StoreError> {
        self.flush_until(now, i64::MAX);
        self.wait_for_disk();
        self.flush_losses(now);
        self.wait_for_disk();
        Ok(self
            .tally
            .map(Tally::finish)
            .transpose()?
            .unwrap_or_default())
    }

    fn wait_for_disk(&self) {
        self.output.disk.iter().for_each(Disk::drain);
    }

    fn flush_until(&mut self, now: BootTime, stats_until_ns: i64) {
        let today = Date::of(now.unix(self.output.offset));
        let closed = self.stats.take_closed(stats_until_ns);
        self.tally
            .iter_mut()
            .for_each(|tally| tally.add_stats(&closed));
        let output = &mut self.output;
        self.kernel_stats.add(closed, output);

        self.activity.flush(today, output);
        self.calls.flush(today, output);
        self.ranges.flush(today, output);
        self.stacks.flush(today, output);
        self.waits.flush(today, output);
        self.stalls.flush(today, output);
        self.metrics.flush(today, output);
        self.kernel_stats.flush(today, output);
        self.cupti
            .values_mut()
            .for_each(|table| table.flush(today, output));
        self.repeat_under_new_dates(now);
        let output = &mut self.output;
        self.processes.flush(today, output);
        self.devices.flush(today, output);
        self.output
            .create("aie_events", today, &crate::aie::columns());
    }

    /// A reader of one date must find there every process and device that its rows name.
    fn repeat_under_new_dates(&mut self, now: BootTime) {
        let offset = self.output.offset;
        let losses = self
            .losses
            .batches
            .iter()
            .flatten()
            .map(|loss| (Date::of(loss.time_ns(offset)), loss.process));
        let (mut processes, mut devices) = (Vec::new(), Vec::new());
        for (date, process) in self.output.used.drain().chain(losses) {
            let midnight = date.0 * DAY_NS - offset.0;
            let within = |time: BootTime| {
                BootTime::clamped(time.ns().clamp(midnight, midnight + DAY_NS - 1).max(0) as u64)
            };
            if let Some((row, dates)) =
                process.and_then(|process| self.known_processes.get_mut(&process))
                && note(dates, date)
            {
                processes.push(Process {
                    time: within(row.time),
                    ..row.clone()
                });
            }
            for (row, dates) in self.known_devices.values_mut() {
                devices.extend(note(dates, date).then(|| Device {
                    time: within(row.time),
                    ..row.clone()
                }));
            }
        }
        self.known_processes
            .retain(|_, (row, _)| row.end.is_none_or(|end| now.since(end) < LINGER));
        self.processes.add(processes, &mut self.output);
        self.devices.add(devices, &mut self.output);
    }

    /// Counts the rows of the files that could not be written. Losses among them are kept until they can.
    fn note_failures(&mut self, now: BootTime) {
        for failure in self
            .output
            .disk
            .iter()
            .flat_map(|disk| disk.failures.try_iter())
        {
            let losses = match failure {
                Unwritten::Losses(losses) => losses,
                Unwritten::Counts(reason, counts) => {
                    let loss = |(process, count)| Loss {
                        time: now,
                        process,
                        stage: "store",
                        reason,
                        count: Some(count),
                    };
                    let new = Rows {
                        losses: counts.into_iter().map(loss).collect(),
                        ..Rows::default()
                    };
                    self.tally.iter_mut().for_each(|tally| tally.add(&new));
                    self.unwritten.extend_from_slice(&new.losses);
                    new.losses
                }
            };
            for loss in losses {
                let add = |sum: &mut Loss| {
                    sum.count = sum.count.zip(loss.count).map(|(a, b)| a.saturating_add(b))
                };
                self.owed
                    .entry((loss.process, loss.stage, loss.reason))
                    .and_modify(add)
                    .or_insert(loss);
            }
        }
    }

    fn flush_losses(&mut self, now: BootTime) {
        self.note_failures(now);
        self.losses
            .batches
            .push(self.owed.drain().map(|(_, loss)| loss).collect());
        self.losses
            .flush(Date::of(now.unix(self.output.offset)), &mut self.output);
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
