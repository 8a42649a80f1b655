//! Adds batches up to a [`Summary`].

use std::collections::{BTreeMap, BTreeSet};

use monitor_core::ids::ProcessId;
use monitor_core::rows::{Coverage, Device, Loss, Outcome, Process, Stall, WorkKind};
use monitor_core::stats::busy::Busy;
use monitor_wire::api::Vendor;
use polars_core::prelude::*;

use super::{DeviceTotal, Summary, WorkTotal};
use crate::batch::{Batch, keep_earliest};
use crate::columns::{CallColumns, WorkColumns};
use crate::groups::{Aggregate, Row, group};

/// A [`Summary`] in the making.
#[derive(Default)]
pub(crate) struct Tally {
    summary: Summary,
    processes: BTreeMap<ProcessId, Process>,
    /// The processes that have had device times.
    timed: BTreeSet<ProcessId>,
    /// Those that lost them, or submitted work before they had them.
    untimed: BTreeSet<ProcessId>,
    devices: BTreeMap<(Vendor, u32), Device>,
    busy: BTreeMap<(Vendor, Option<u32>), Busy>,
    /// `kernel_stats`, summed by label.
    work: Option<DataFrame>,
    failure: Option<PolarsError>,
}

impl Tally {
    pub(crate) fn add(&mut self, batch: &Batch) {
        for row in &batch.processes {
            self.add_process(row);
        }
        for work in WorkColumns::all_of(&batch.frames) {
            self.add_work(&work);
        }
        for calls in CallColumns::all_of(&batch.frames) {
            self.add_calls(&calls);
        }
        if let Some(call) = &batch.first_failure {
            keep_earliest(&mut self.summary.first_failure, call);
        }
        if let Some(call) = &batch.never_returned {
            keep_earliest(&mut self.summary.never_returned, call);
        }
        for stall in &batch.stalls {
            self.add_stall(stall);
        }
        self.add_losses(&batch.losses);
        for row in &batch.devices {
            self.devices.insert((row.vendor, row.device), row.clone());
        }
    }

    fn add_process(&mut self, row: &Process) {
        if has_device_times(row) {
            self.timed.insert(row.id);
        } else if self.timed.contains(&row.id) {
            self.untimed.insert(row.id);
        }
        self.processes.insert(row.id, row.clone());
    }

    fn add_work(&mut self, work: &WorkColumns<'_>) {
        self.summary.activity_rows += work.rows as u64;
        self.summary.joined_rows += work.joined_rows as u64;
        for run in work.runs_by_device() {
            let Some(vendor) = work.vendor(run.start) else {
                continue;
            };
            let device = (vendor, work.device.get_u32(run.start));
            for row in run {
                match work.span(row) {
                    Some((start, end)) => self
                        .busy
                        .entry(device)
                        .or_default()
                        .add(start.ns(), end.ns()),
                    None => self.summary.untimed_rows += 1,
                }
            }
        }
    }

    fn add_calls(&mut self, calls: &CallColumns<'_>) {
        for row in 0..calls.rows {
            let Some(api) = calls.api(row) else { continue };
            if api.class.is_launch()
                && let Some(process) = calls.process.get(row)
                && !self.timed.contains(&process)
                && self.processes.contains_key(&process)
            {
                self.untimed.insert(process);
            }
            let duration_ns = calls.duration_ns.get(row);
            let total = self.summary.calls.entry(api.id).or_default();
            total.count += 1;
            total.failed += u64::from(calls.has_failed(row));
            total.total_ns = total.total_ns.saturating_add(duration_ns.unwrap_or(0));
            total.max_ns = total.max_ns.max(duration_ns);
        }
    }

    fn add_stall(&mut self, stall: &Stall) {
        let is_unresolved = matches!(stall.ending, Some((Outcome::Unresolved, _)));
        let longest = self.summary.stall.as_ref();
        if is_unresolved && longest.is_none_or(|known| known.duration_ns() < stall.duration_ns()) {
            self.summary.stall = Some(stall.clone());
        }
    }

    pub(crate) fn add_losses(&mut self, losses: &[Loss]) {
        for loss in losses {
            let sum = self
                .summary
                .losses
                .entry((loss.stage, loss.reason))
                .or_insert(Some(0));
            *sum = sum.zip(loss.count).map(|(a, b)| a.saturating_add(b));
        }
    }

    pub(crate) fn add_kernel_stats(&mut self, minutes: &DataFrame) {
        if minutes.height() == 0 {
            return;
        }
        match sum_by_label(self.work.as_ref(), minutes) {
            Ok(work) => self.work = Some(work),
            Err(error) => self.failure = Some(error),
        }
    }

    pub(crate) fn finish(mut self) -> PolarsResult<Summary> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        if let Some(work) = self.work {
            let order = SortMultipleOptions::default().with_order_descending_multi([true, false]);
            let work = work.sort(["total_ns", "label"], order)?;
            self.summary.work = Row::all_of(&work).map(work_total).collect();
        }
        for ((vendor, index), mut busy) in self.busy {
            self.summary.devices.push(DeviceTotal {
                device: index.and_then(|index| self.devices.remove(&(vendor, index))),
                busy: busy.total(),
            });
        }
        let partly_timed = self.timed.intersection(&self.untimed);
        self.summary.partly_timed = partly_timed.map(|process| process.pid).collect();
        self.summary.processes = self.processes.into_values().collect();
        self.summary
            .processes
            .sort_by_key(|process| (process.start, process.id.pid));
        Ok(self.summary)
    }
}

fn has_device_times(row: &Process) -> bool {
    matches!(row.coverage, Coverage::Full | Coverage::Hook)
}

/// Adds rows of `kernel_stats` to the earlier sums.
fn sum_by_label(earlier: Option<&DataFrame>, minutes: &DataFrame) -> PolarsResult<DataFrame> {
    let is_kernel = minutes
        .column("kind")?
        .str()?
        .equal(WorkKind::Kernel.as_str());
    let mut rows = minutes.select(["label", "class", "count", "bytes", "total_ns", "max_ns"])?;
    rows.insert_column(0, is_kernel.with_name("is_kernel".into()).into_column())?;
    if let Some(earlier) = earlier {
        rows = earlier.vstack(&rows)?;
    }
    let sums = [
        ("class", "class", Aggregate::First),
        ("count", "count", Aggregate::Sum),
        ("bytes", "bytes", Aggregate::Sum),
        ("total_ns", "total_ns", Aggregate::Sum),
        ("max_ns", "max_ns", Aggregate::Max),
    ];
    group(&rows, &["is_kernel", "label"], &sums)
}

fn work_total(row: Row<'_>) -> WorkTotal {
    WorkTotal {
        is_kernel: row.flag("is_kernel").unwrap_or_default(),
        name: row.text("label"),
        class: row.text("class"),
        count: row.int("count").unwrap_or(0),
        bytes: row.int("bytes").unwrap_or(0),
        total_ns: row.int("total_ns").unwrap_or(0),
        max_ns: row.int("max_ns"),
    }
}
