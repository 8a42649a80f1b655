//! The pass over `calls`.

use std::cmp::Reverse;

use monitor_core::spread::Spread;
use rustc_hash::FxHashMap;

use super::allocations::{Allocations, Effect};
use super::gaps::{Inquiry, cause_index};
use super::waits::Waits;
use super::{Api, Failure, LongCall, PerProcess, Report, StartUp};
use crate::analysis::groups::Groups;
use crate::read::{ReadError, Reader, Selection, hull};

#[derive(Default)]
struct Sums {
    category: Option<String>,
    calls: u64,
    durations: Spread,
    /// The start and the process.
    slowest: Option<(i64, i64)>,
}

#[derive(Default)]
pub(super) struct Calls(Groups<Sums>);

impl Calls {
    /// Reads a host's calls, and shows them to its gaps and its waits.
    pub(super) fn read(
        &mut self,
        reader: &Reader<'_>,
        host: &str,
        (gaps, waits): (&mut [Inquiry], &mut Waits),
        report: &mut Report,
        processes: &mut PerProcess,
    ) -> Result<(), ReadError> {
        // A wait may have begun before the window, and a call on one device may leave another idle.
        let wanted = &reader.selection;
        let since = wanted
            .since
            .map(|since| waits.earliest().map_or(since, |start| start.min(since)));
        let wider = Selection {
            since,
            devices: Vec::new(),
            ..wanted.clone()
        };
        let (mut allocations, mut span) = (Allocations::default(), None);
        let start_ups: FxHashMap<_, _> = report
            .start_up
            .iter()
            .enumerate()
            .map(|(index, each)| (each.process, index))
            .collect();
        let ints = [
            "process",
            "tid",
            "device",
            "correlation_id",
            "start_ns",
            "end_ns",
            "bytes",
            "address",
        ];
        reader.scan(
            ("calls", host, &wider),
            ints,
            ["api", "category", "error"],
            |chunk| {
                let (
                    [process, tid, device, id, start, end, bytes, address],
                    [api, category, error],
                ) = (&chunk.ints, &chunk.texts);
                let (group, effect, cause) = (
                    api.map(|name| self.0.of(name)),
                    api.map(Effect::of),
                    category.map(cause_index),
                );
                for row in 0..chunk.rows {
                    let (Some(process), Some(start), end) =
                        (process.get(row), start.get(row), end.get(row))
                    else {
                        continue;
                    };
                    if let Some(end) = end {
                        waits.note_return((process, id.get(row)), end);
                        if let Some(cause) = cause.get(row).flatten() {
                            gaps.iter_mut().for_each(|gap| {
                                gap.consider(
                                    (process, tid.get(row)),
                                    (start, end),
                                    cause,
                                    api.get(row),
                                )
                            });
                        }
                    }
                    // Of calls on no known device, those count whose process has worked on a wanted one.
                    let is_on_device = wanted.devices.is_empty()
                        || device.get(row).map_or_else(
                            || processes.contains_key(&process),
                            |device| wanted.devices.contains(&device),
                        );
                    if !is_on_device || !wanted.overlaps((start, start)) {
                        continue;
                    }
                    let (times, duration) = (
                        (start, end.unwrap_or(start)),
                        end.map(|end| end.saturating_sub(start)),
                    );
                    span = Some(span.map_or(times, |span| hull(span, times)));
                    report.rows.calls += 1;
                    let totals = processes.entry(process).or_default();
                    match category.get(row) {
                        Some("launch") => totals.launches += 1,
                        Some("sync") => {
                            (totals.syncs, totals.sync_ns) = (
                                totals.syncs + 1,
                                totals.sync_ns.saturating_add(duration.unwrap_or(0)),
                            )
                        }
                        _ => {}
                    }
                    if let Some(duration_ns) = duration {
                        let start_up = start_ups
                            .get(&process)
                            .map(|index| &mut report.start_up[*index]);
                        let is_within = |start_up: &&mut StartUp| {
                            // A host that has queued ahead may wait from start-up far into the work.
                            let time = if category.get(row) == Some("sync") {
                                start + duration_ns / 2
                            } else {
                                start
                            };
                            time < start_up.end_ns
                        };
                        match (start_up.filter(is_within), category.get(row)) {
                            (Some(start_up), Some("module")) => {
                                start_up.module_load_ns += duration_ns
                            }
                            (Some(start_up), Some("memory")) => {
                                start_up.allocation_ns += duration_ns
                            }
                            (None, Some("sync"))
                                if report
                                    .longest_sync
                                    .as_ref()
                                    .is_none_or(|sync| sync.duration_ns < duration_ns) =>
                            {
                                let api = api.owned(row).unwrap_or_default();
                                report.longest_sync = Some(LongCall {
                                    process,
                                    api,
                                    start_ns: start,
                                    duration_ns,
                                });
                            }
                            _ => {}
                        }
                    }
                    if let Some(sums) = group.get(row).map(|group| &mut self.0[group]) {
                        sums.calls += 1;
                        sums.category
                            .get_or_insert_with(|| category.owned(row).unwrap_or_default());
                        if duration > sums.durations.max() {
                            sums.slowest = Some((start, process));
                        }
                        duration
                            .into_iter()
                            .for_each(|duration| sums.durations.add(duration));
                    }
                    allocations.note_call(process, start);
                    if let Some(error) = error.get(row) {
                        report.rows.failed_calls += 1;
                        if report
                            .first_failure
                            .as_ref()
                            .is_none_or(|first| start < first.time_ns)
                        {
                            report.first_failure = Some(Failure {
                                time_ns: start,
                                process,
                                api: api.owned(row),
                                error: error.to_owned(),
                            });
                        }
                    } else if let Some((effect, address)) =
                        effect.get(row).flatten().zip(address.get(row))
                    {
                        allocations.push(
                            process,
                            times,
                            effect,
                            address,
                            bytes.get(row).unwrap_or(0),
                        );
                    }
                }
                allocations.advance(chunk.horizon);
                Ok(())
            },
        )?;
        span.into_iter().for_each(|span| report.cover(span));
        report.allocations.extend(allocations.finish());
        Ok(())
    }

    pub(super) fn finish(self, top: usize, report: &mut Report) {
        let mut apis: Vec<_> = self.0.iter().filter(|(_, sums)| sums.calls > 0).collect();
        apis.sort_by_key(|(name, sums)| (Reverse((sums.durations.total(), sums.calls)), *name));
        let api = |(name, sums): (&str, &Sums)| Api {
            api: name.to_owned(),
            category: sums.category.clone().unwrap_or_default(),
            calls: sums.calls,
            durations: (&sums.durations).into(),
            slowest_start_ns: sums.slowest.map(|(start, _)| start),
            slowest_process: sums.slowest.map(|(_, process)| process),
        };
        report.calls = apis.into_iter().take(top).map(api).collect();
    }
}
