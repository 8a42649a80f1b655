//! What a run adds up to, in memory that does not grow with its length.

use std::collections::BTreeMap;

use monitor_core::busy::{Busy, BusyTotal};
use monitor_core::ids::{ProcessId, UnixOffset};
use monitor_core::rows::{Call, Device, Outcome, Process, Rows, Stall};
use monitor_core::stats::KernelStats;
use monitor_wire::api::{ApiId, Vendor};
use polars::prelude::*;

use crate::tables;

/// Minutes of `kernel_stats` are folded into the totals when there are this many rows of them.
const FOLD_ROWS: usize = 50_000;

/// The totals of a run.
#[derive(Debug, Default)]
pub struct Summary {
    /// The last row of each process, by time of start.
    pub processes: Vec<Process>,
    /// The devices that did work, with their descriptions.
    pub devices: Vec<DeviceTotal>,
    /// Device work by label, the longest in total first.
    pub work: Vec<WorkTotal>,
    /// Calls by function.
    pub calls: BTreeMap<ApiId, CallTotal>,
    /// The earliest call that failed.
    pub first_failure: Option<Call>,
    /// The longest call that never returned.
    pub never_returned: Option<Call>,
    /// The longest stall that did not end.
    pub stall: Option<Stall>,
    /// Rows of `activity`.
    pub activity_rows: u64,
    /// Those of them that were joined to their call.
    pub joined_rows: u64,
    /// Those of them that have no duration.
    pub untimed_rows: u64,
    /// Lost records by stage and reason; none if the number is unknown.
    pub losses: BTreeMap<(&'static str, &'static str), Option<u64>>,
}

/// One device's share of a run.
#[derive(Debug)]
pub struct DeviceTotal {
    /// The device, unless the hook could not tell which it was.
    pub device: Option<Device>,
    /// The union of its work.
    pub busy: BusyTotal,
}

/// The work of one name.
#[derive(Debug)]
#[expect(missing_docs, reason = "as in `kernel_stats`")]
pub struct WorkTotal {
    pub is_kernel: bool,
    /// The label.
    pub name: Option<String>,
    pub class: Option<String>,
    pub count: i64,
    pub bytes: i64,
    pub total_ns: i64,
    pub max_ns: Option<i64>,
}

/// The calls of one function.
#[derive(Debug, Default)]
pub struct CallTotal {
    /// All of them.
    pub count: u64,
    /// Those that failed.
    pub failed: u64,
    /// The time in those whose end is known.
    pub total_ns: i64,
    /// The longest of those.
    pub max_ns: Option<i64>,
}

/// A [`Summary`] in the making.
#[derive(Default)]
pub(crate) struct Tally {
    summary: Summary,
    processes: BTreeMap<ProcessId, Process>,
    devices: BTreeMap<(Vendor, u32), Device>,
    busy: BTreeMap<(Vendor, Option<u32>), Busy>,
    work: Vec<LazyFrame>,
    work_rows: usize,
    failure: Option<PolarsError>,
}

impl Tally {
    pub(crate) fn add(&mut self, rows: &Rows) {
        let summary = &mut self.summary;
        for row in &rows.activity {
            summary.activity_rows += 1;
            summary.joined_rows += u64::from(row.caller.is_some());
            match row.start.zip(row.end) {
                Some((start, end)) => self
                    .busy
                    .entry((row.vendor, row.device))
                    .or_default()
                    .add(start.ns(), end.ns()),
                None => summary.untimed_rows += 1,
            }
        }
        let keep_earliest = |kept: &mut Option<Call>, call: &Call| {
            *kept = kept
                .filter(|kept| kept.caller.start <= call.caller.start)
                .or(Some(*call))
        };
        for call in &rows.calls {
            let total = summary.calls.entry(call.caller.api).or_default();
            total.count += 1;
            total.total_ns = total
                .total_ns
                .saturating_add(call.duration_ns().unwrap_or(0));
            total.max_ns = total.max_ns.max(call.duration_ns());
            match call.returned {
                Some((_, 0)) => {}
                Some(_) => {
                    total.failed += 1;
                    keep_earliest(&mut summary.first_failure, call);
                }
                None if call.caller.api.api().class.can_block() => {
                    keep_earliest(&mut summary.never_returned, call)
                }
                None => {}
            }
        }
        for stall in rows
            .stalls
            .iter()
            .filter(|stall| matches!(stall.ending, Some((Outcome::Unresolved, _))))
        {
            if summary
                .stall
                .as_ref()
                .is_none_or(|known| known.duration_ns() < stall.duration_ns())
            {
                summary.stall = Some(stall.clone());
            }
        }
        for loss in &rows.losses {
            let sum = summary
                .losses
                .entry((loss.stage, loss.reason))
                .or_insert(Some(0));
            *sum = sum.zip(loss.count).map(|(a, b)| a.saturating_add(b));
        }
        self.processes
            .extend(rows.processes.iter().map(|row| (row.id, row.clone())));
        self.devices.extend(
            rows.devices
                .iter()
                .map(|row| ((row.vendor, row.device), row.clone())),
        );
    }

    pub(crate) fn add_stats(&mut self, rows: &[KernelStats]) {
        if rows.is_empty() {
            return;
        }
        let mut add = || {
            let frame = tables::kernel_stats()
                .frame(&rows.iter().collect::<Vec<_>>(), UnixOffset::default())?;
            let is_kernel = col("kind").eq(lit("kernel"));

            let columns = [
                is_kernel.alias("is_kernel"),
                col("label").alias("name"),
                col("class"),
                col("count"),
                col("bytes"),
                col("total_ns"),
                col("max_ns"),
            ];
            self.work
                .push(frame.lazy().select(columns).collect()?.lazy());
            self.work_rows += rows.len();
            if self.work_rows >= FOLD_ROWS || self.work.len() >= 64 {
                (self.work, self.work_rows) = (vec![fold(&self.work)?.lazy()], 0);
            }
            Ok(())
        };
        if let Err(error) = add() {
            self.failure = Some(error);
        }
    }

    pub(crate) fn finish(mut self) -> PolarsResult<Summary> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        if !self.work.is_empty() {
            let frame = fold(&self.work)?;
            let int = |name: &str, row| Ok::<_, PolarsError>(frame.column(name)?.i64()?.get(row));
            for row in 0..frame.height() {
                self.summary.work.push(WorkTotal {
                    is_kernel: frame
                        .column("is_kernel")?
                        .bool()?
                        .get(row)
                        .unwrap_or_default(),
                    name: frame.column("name")?.str()?.get(row).map(str::to_owned),
                    class: frame.column("class")?.str()?.get(row).map(str::to_owned),
                    count: int("count", row)?.unwrap_or(0),
                    bytes: int("bytes", row)?.unwrap_or(0),
                    total_ns: int("total_ns", row)?.unwrap_or(0),
                    max_ns: int("max_ns", row)?,
                });
            }
        }
        let describe = |((vendor, index), mut busy): ((Vendor, Option<u32>), Busy)| DeviceTotal {
            device: index.and_then(|index| self.devices.remove(&(vendor, index))),
            busy: busy.total(),
        };
        self.summary.devices = self.busy.into_iter().map(describe).collect();
        self.summary.processes = self.processes.into_values().collect();
        self.summary
            .processes
            .sort_by_key(|process| (process.start, process.id.pid));
        Ok(self.summary)
    }
}

fn fold(frames: &[LazyFrame]) -> PolarsResult<DataFrame> {
    concat(frames, UnionArgs::default())?
        .group_by(["is_kernel", "name"])
        .agg([
            col("class").first(),
            col("count").sum(),
            col("bytes").sum(),
            col("total_ns").sum(),
            col("max_ns").max(),
        ])
        .sort(
            ["total_ns", "name"],
            SortMultipleOptions::default().with_order_descending_multi([true, false]),
        )
        .collect()
}
