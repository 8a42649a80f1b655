//! What stands out in a report, the gravest first. `docs/report.md` gives the thresholds.

use monitor_analysis::report::{Cause, Report, median_of_others};
use serde::Serialize;

use super::{device_label, name, process_label, sections};
use crate::format::time_format;
use crate::format::units::{bytes, count, counted, duration, percent};

/// How long the report's lists must be.
pub const LOOKED_AT: usize = 50;
const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1000 * MILLISECOND;

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub text: String,
}

/// It gives its worst case only.
type Rule = fn(&Report) -> Option<String>;

const RULES: [(&str, Rule); 13] = [
    ("serialized", serialized),
    ("hang", super::hang::finding),
    ("failed_call", failed_call),
    ("killed", killed),
    ("straggler", straggler),
    ("throttled", throttled),
    ("sync_stall", sync_stall),
    ("leak", leak),
    ("pageable_copies", pageable_copies),
    ("frequent_syncs", frequent_syncs),
    ("idle", idle),
    ("no_device_times", no_device_times),
    ("incomplete", incomplete),
];

pub fn of(report: &Report) -> Vec<Finding> {
    let finding = |(kind, rule): (_, Rule)| {
        Some(Finding {
            kind,
            text: rule(report)?,
        })
    };
    RULES.into_iter().filter_map(finding).collect()
}

pub fn and_others(all: usize, one: &str, many: &str) -> String {
    if all > 1 {
        format!(
            " There {} {}.",
            if all == 2 { "is" } else { "are" },
            counted(all as u64 - 1, one, many)
        )
    } else {
        String::new()
    }
}

fn serialized(report: &Report) -> Option<String> {
    report.serialized.then(|| format!("Serialised: this was recorded with --serialize, so the gaps and overlaps of its {} are not the program's own.", counted(report.rows.kernels, "kernel", "kernels")))
}

fn failed_call(report: &Report) -> Option<String> {
    let first = report.first_failure.as_ref()?;
    Some(format!(
        "Errors: {} failed. The first was {} with {}, in {} at {}.",
        counted(report.rows.failed_calls, "call", "calls"),
        first.api.as_deref().unwrap_or("a call"),
        first.error,
        process_label(report, first.process),
        time_format::show(first.time_ns),
    ))
}

fn killed(report: &Report) -> Option<String> {
    let used_a_gpu = report
        .processes
        .iter()
        .filter(|each| each.totals.launches + each.totals.activity > 0);
    let failed: Vec<_> = used_a_gpu
        .map(|each| &each.process)
        .filter(|process| {
            process
                .signal
                .or(process.exit_code)
                .is_some_and(|status| status != 0)
        })
        .collect();
    let first = failed.iter().min_by_key(|process| process.end_ns)?;
    Some(format!(
        "Failure: {} ended with {} at {}.{}",
        process_label(report, first.process),
        sections::ending(first),
        time_format::show(first.end_ns?),
        and_others(failed.len(), "more such process", "more such processes"),
    ))
}

fn straggler(report: &Report) -> Option<String> {
    let rank = report.ranks.iter().find(|rank| rank.straggler)?;
    let usual = |figure: fn(&_) -> i64| median_of_others(&report.ranks, rank, figure).map(duration);
    let waiting = format!(
        ", and spent {} in collectives to their {}",
        duration(rank.totals.collective_ns),
        usual(|totals| totals.collective_ns)?
    );
    Some(format!(
        "Straggler: rank {}{} on {} computed for {} to the other ranks' median of {}{}.",
        rank.rank,
        rank.job
            .as_deref()
            .map(|job| format!(" of job {}", name(job)))
            .unwrap_or_default(),
        rank.host,
        duration(rank.totals.compute_ns),
        usual(|totals| totals.compute_ns)?,
        if rank.totals.collectives > 0 {
            &waiting
        } else {
            ""
        },
    ))
}

fn throttled(report: &Report) -> Option<String> {
    let slowed = report
        .telemetry
        .iter()
        .filter_map(|series| Some((series, series.slowed_down?)));
    let slowed: Vec<_> = slowed
        .filter(|(series, slowed)| *slowed > series.samples / 100)
        .collect();
    let (series, samples) = slowed.iter().max_by_key(|(_, slowed)| *slowed)?;
    Some(format!(
        "Throttled: {} was slowed down by heat or by its hardware in {} of {}.{}",
        device_label(report, &series.device),
        count(*samples),
        counted(series.samples, "sample", "samples"),
        and_others(slowed.len(), "more such device", "more such devices"),
    ))
}

fn sync_stall(report: &Report) -> Option<String> {
    let span = report.end_ns? - report.start_ns?;
    let is_long = |ns: i64| ns >= SECOND || ns >= 100 * MILLISECOND && ns >= span / 10;
    if let Some(gap) = report
        .gaps
        .iter()
        .find(|gap| !gap.start_up && gap.cause == Cause::BlockedInSync && is_long(gap.cause_ns))
    {
        return Some(format!(
            "Sync stall: {} sat idle for {} from {}, while {} was blocked in {} for {} of that.",
            device_label(report, &gap.device),
            duration(gap.duration_ns),
            time_format::show(gap.start_ns),
            process_label(report, gap.process),
            gap.api.as_deref().unwrap_or("a sync"),
            duration(gap.cause_ns),
        ));
    }
    // A long sync is nothing if the device was at its usual work, as at the end of a step that is queued ahead.
    let sync = report
        .longest_sync
        .as_ref()
        .filter(|sync| is_long(sync.duration_ns))?;
    let slowest = sync.duration_ns;
    report.kernels.iter().filter(|kernel| kernel.durations.count >= 5).find_map(|kernel| {
        let (median, longest) = kernel.durations.p50_ns.zip(kernel.durations.max_ns)?;
        (longest >= slowest / 2 && longest / 20 >= median).then_some(())?;
        Some(format!(
            "Sync stall: {} was blocked in {} for {} from {}. One run of {} took {}; its median is {}.",
            process_label(report, sync.process),
            sync.api,
            duration(slowest),
            time_format::show(sync.start_ns),
            name(&kernel.name),
            duration(longest),
            duration(median),
        ))
    })
}

/// Pools are filled at the start and never freed, so only steady growth counts.
fn leak(report: &Report) -> Option<String> {
    report.allocations.iter().find_map(|unfreed| {
        let (later, allocations): (i64, u64) = (unfreed.bytes_by_quarter[1..].iter().sum(), unfreed.count_by_quarter[1..].iter().sum());
        let is_steady = unfreed.bytes_by_quarter[1..].iter().all(|bytes| *bytes >= later / 10);
        (is_steady && allocations >= 8 && later >= (unfreed.bytes / 20).clamp(1 << 20, 1 << 30)).then(|| {
            format!(
                "Leak: {} kept allocating {} memory that it never freed: {} in {} allocations, {} of it after the first quarter of its time.",
                process_label(report, unfreed.process),
                unfreed.memory,
                bytes(unfreed.bytes as f64),
                count(unfreed.count),
                bytes(later as f64),
            )
        })
    })
}

fn pageable_copies(report: &Report) -> Option<String> {
    let sum = |memory| {
        let copies = report
            .copies
            .iter()
            .filter(|copies| copies.host_memory == Some(memory));
        copies.fold((0, 0.0, 0), |sum, copies| {
            (
                sum.0 + copies.count,
                sum.1 + copies.bytes as f64,
                sum.2 + copies.total_ns,
            )
        })
    };
    let ((copies, moved, time), pinned) = (sum("pageable"), sum("pinned"));
    let busy: i64 = report.devices.iter().map(|device| device.busy_ns).sum();
    // Weights are loaded once, at the start.
    let pageable = report
        .copies
        .iter()
        .filter(|copies| copies.host_memory == Some("pageable"));
    let later: i64 = pageable.map(|copies| copies.after_first_quarter_ns).sum();
    (moved >= 1e6 && later > busy / 100).then(|| {
        format!(
            "Pageable copies: {} moved {} at {}{} and took {}, {} of the busy time. Pinned memory is faster, and lets copies overlap compute.",
            counted(copies, "copy", "copies"),
            bytes(moved),
            sections::rate(moved, time),
            if pinned.2 > 0 { format!(" (pinned ones ran at {})", sections::rate(pinned.1, pinned.2)) } else { String::new() },
            duration(time),
            percent(time as f64, busy as f64),
        )
    })
}

/// The idle share of the device that waited most for the processes that were using it, once they had started up.
fn most_starved(report: &Report) -> Option<(String, i64, i64)> {
    let devices = report.devices.iter().map(|device| {
        let idle = device.starved_ns - device.start_up_idle_ns;
        (device, idle, idle + device.busy_ns)
    });
    let (device, idle, all) = devices
        .filter(|(_, idle, all)| *idle >= 250 * MILLISECOND && *idle >= all / 2)
        .max_by_key(|(_, idle, _)| *idle)?;
    Some((device_label(report, &device.id), idle, all))
}

fn frequent_syncs(report: &Report) -> Option<String> {
    let (device, idle, all) = most_starved(report)?;
    let each = report.processes.iter().find(|each| {
        each.totals.syncs >= 100
            && each.totals.activity <= 2 * each.totals.syncs
            && each.totals.activity > 0
    })?;
    Some(format!(
        "Frequent syncs: {} waited for the device {} times for {} pieces of work, and {device} was idle for {} of the time.",
        process_label(report, each.process.process),
        count(each.totals.syncs),
        count(each.totals.activity),
        percent(idle as f64, all as f64),
    ))
}

fn idle(report: &Report) -> Option<String> {
    let (device, idle, all) = most_starved(report).filter(|_| frequent_syncs(report).is_none())?;
    let longest = report
        .gaps
        .iter()
        .find(|gap| !gap.start_up && device_label(report, &gap.device) == device);
    Some(format!(
        "Idle: {device} had no work for {}, {} of the time that it was in use after start-up.{}",
        duration(idle),
        percent(idle as f64, all as f64),
        longest
            .map(|gap| format!(
                " The longest gap, {} from {}: {}.",
                duration(gap.duration_ns),
                time_format::show(gap.start_ns),
                sections::cause(gap)
            ))
            .unwrap_or_default(),
    ))
}

fn no_device_times(report: &Report) -> Option<String> {
    let blind: Vec<_> = report
        .processes
        .iter()
        .filter(|each| {
            each.totals.launches > each.totals.activity
                && matches!(each.process.coverage.as_deref(), Some("probes" | "none"))
        })
        .collect();
    let first = blind.first()?;
    Some(format!(
        "No device times: {} made {} whose work is not in this report, because {}.{}",
        process_label(report, first.process.process),
        counted(first.totals.launches, "launch", "launches"),
        first
            .process
            .coverage_reason
            .as_deref()
            .unwrap_or("it has no hook"),
        and_others(blind.len(), "more such process", "more such processes"),
    ))
}

fn incomplete(report: &Report) -> Option<String> {
    let lost = report
        .losses
        .iter()
        .fold(0_u64, |sum, loss| sum.saturating_add_signed(loss.count));
    let parts = [
        (lost, "record was lost", "records were lost"),
        (
            report.losses.iter().map(|loss| loss.of_unknown_size).sum(),
            "loss is of unknown size",
            "losses are of unknown size",
        ),
        (
            report.skipped_files.len() as u64,
            "file was skipped",
            "files were skipped",
        ),
    ];
    let parts: Vec<_> = parts
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, one, many)| counted(count, one, many))
        .collect();
    (!parts.is_empty()).then(|| {
        format!(
            "Incomplete: {}, so totals may be too low.",
            parts.join(", ")
        )
    })
}
