//! What happened in a window. Each table is read once, host by host, in memory that does not grow with its rows.

mod allocations;
mod calls;
mod gaps;
mod model;
mod ranks;
mod stalls;
mod start_up;
mod telemetry;
mod tiles;
mod waits;
mod work;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::calls::Calls;
pub use self::model::*;
pub use self::ranks::median_of_others;
use self::waits::Waits;
use self::work::Work;
use crate::read::{Process, ReadError, Reader, hull};

/// The sums of each process.
type PerProcess = FxHashMap<i64, Totals>;

impl Report {
    /// The report, with at most `top` kernels, ranges, gaps and functions.
    pub fn of(reader: &Reader<'_>, top: usize) -> Result<Self, ReadError> {
        let (mut report, mut processes) = (Self::default(), PerProcess::default());
        let (mut work, mut calls) = (Work::new(reader)?, Calls::default());
        let mut losses = BTreeMap::new();
        for host in reader.hosts() {
            let mut gaps = work.read(reader, host, top, &mut report, &mut processes)?;
            let mut waits = Waits::read(reader, host)?;
            calls.read(
                reader,
                host,
                (&mut gaps, &mut waits),
                &mut report,
                &mut processes,
            )?;
            for gap in gaps.into_iter().map(|gap| gap.finish(&work.names)) {
                let start_up = report.is_starting_up(gap.process, gap.start_ns);
                report.gaps.push(Gap { start_up, ..gap });
            }
            report
                .gaps
                .sort_by_key(|gap| (Reverse(gap.duration_ns), gap.start_ns));
            report.gaps.truncate(top);
            report
                .waits
                .extend(waits.finish(|process| work.last_of(process)));
            report.stalls.extend(stalls::read(reader, host)?);
            telemetry::read(reader, host, &mut report)?;
            tiles::read(reader, host, &mut report)?;
            read_losses(reader, host, &mut losses)?;
        }
        report.stalls.retain(|stall| !work.is_usual(stall));
        report.stalls.sort_by_key(|stall| {
            (
                stall.has_recovered(),
                stall.is_in_collective(),
                Reverse(stall.duration_ns),
            )
        });
        report.start_up.sort_by_key(|each| {
            (
                Reverse(each.end_ns.saturating_sub(each.start_ns)),
                each.process,
            )
        });
        work.finish(top, &mut report);
        calls.finish(top, &mut report);
        if report.start_ns.is_none() {
            (report.start_ns, report.end_ns) = report.samples_span.unzip();
        }
        report.waits.sort_by_key(|wait| {
            (
                wait.returned == Some(true),
                Reverse(wait.open_ns),
                wait.process,
            )
        });
        report
            .allocations
            .sort_by_key(|unfreed| (Reverse(unfreed.bytes), unfreed.process));
        report.processes = describe(reader, processes, &report);
        report.ranks = ranks::side_by_side(&report.processes, &report.start_up);
        report.losses = losses.into_values().collect();
        let skipped = reader.skipped().into_iter();
        report.skipped_files = skipped
            .map(|(path, reason)| SkippedFile {
                path: path.display().to_string(),
                reason,
            })
            .collect();
        Ok(report)
    }

    fn cover(&mut self, span: (i64, i64)) {
        (self.start_ns, self.end_ns) = Some(
            self.start_ns
                .zip(self.end_ns)
                .map_or(span, |known| hull(known, span)),
        )
        .unzip();
    }
}

/// The processes that did anything in the window, or whose row changed in it.
fn describe(reader: &Reader<'_>, mut totals: PerProcess, report: &Report) -> Vec<ProcessTotals> {
    let is_in_window = |process: &&Process| {
        let selection = &reader.selection;
        selection.devices.is_empty()
            && process
                .time_ns
                .is_some_and(|time| selection.overlaps((time, time)))
    };
    let changed = reader
        .processes
        .values()
        .filter(is_in_window)
        .map(|process| process.process);
    let waiting = report.waits.iter().map(|wait| wait.process);
    for key in changed
        .chain(waiting)
        .chain(report.stalls.iter().map(|stall| stall.process))
    {
        totals.entry(key).or_default();
    }
    let describe = |(key, totals)| {
        let mut process = reader
            .processes
            .get(&key)
            .cloned()
            .unwrap_or_else(|| Process {
                process: key,
                ..Process::default()
            });
        if reader
            .selection
            .until
            .is_some_and(|until| process.end_ns >= Some(until))
        {
            (process.end_ns, process.exit_code, process.signal) = (None, None, None);
        }
        ProcessTotals { process, totals }
    };
    let mut all: Vec<_> = totals.into_iter().map(describe).collect();
    all.sort_by_key(|ProcessTotals { process, totals }| {
        (
            Reverse(totals.compute_ns),
            Reverse(totals.launches),
            process.process,
        )
    });
    all
}

type Reason = (Option<String>, Option<String>);

fn read_losses(
    reader: &Reader<'_>,
    host: &str,
    losses: &mut BTreeMap<Reason, Loss>,
) -> Result<(), ReadError> {
    reader.scan(
        ("losses", host, &reader.selection),
        ["count"],
        ["stage", "reason"],
        |chunk| {
            for row in 0..chunk.rows {
                let [stage, reason] = chunk.texts.each_ref().map(|column| column.owned(row));
                let loss = losses
                    .entry((stage.clone(), reason.clone()))
                    .or_insert(Loss {
                        stage,
                        reason,
                        count: 0,
                        of_unknown_size: 0,
                    });
                match chunk.ints[0].get(row) {
                    Some(count) => loss.count = loss.count.saturating_add(count),
                    None => loss.of_unknown_size += 1,
                }
            }
            Ok(())
        },
    )
}
