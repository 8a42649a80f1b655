//! The report's tables, for the terminal and the page alike.

use std::cmp::Reverse;

use monitor_analysis::report::{Cause, Durations, Gap, Report};
use monitor_store::read::Process;

use super::{device_label, process_label};
use crate::format::table::{Table, cut_labels, elide};
use crate::format::time_format;
use crate::format::units::{bytes, count, duration, percent};

pub const DEVICES: &str = "Devices";
pub const KERNELS: &str = "Top kernels";
pub const RANKS: &str = "Ranks";
/// Devices and ranks are listed in full up to this many.
pub const FLEET_ROWS: usize = 64;

pub struct Section {
    pub title: &'static str,
    pub note: Option<String>,
    pub table: Table,
}

pub fn section<T, const N: usize>(
    title: &'static str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = T>,
    most: usize,
    cells: impl Fn(T) -> [String; N],
) -> Option<Section> {
    let (mut table, mut rows) = (Table::new(&headings), rows.into_iter());
    let listed = rows
        .by_ref()
        .take(most)
        .map(|row| table.row(cells(row)))
        .count();
    let note = Some(rows.count())
        .filter(|rest| *rest > 0)
        .map(|rest| format!("{} more with --top or --json", count(rest as u64)));
    (listed > 0).then_some(Section { title, note, table })
}

pub fn or_dash(value: Option<impl Into<String>>) -> String {
    value.map_or_else(|| "-".to_owned(), Into::into)
}

fn time(ns: Option<i64>) -> String {
    or_dash(ns.map(duration))
}

fn share(part: i64, whole: i64) -> String {
    percent(part as f64, whole as f64)
}

pub fn rate(moved: f64, ns: i64) -> String {
    or_dash((ns > 0).then(|| format!("{}/s", bytes(moved * 1e9 / ns as f64))))
}

pub fn cause(gap: &Gap) -> String {
    let cause = match gap.cause {
        Cause::NothingSubmitted => "nothing submitted",
        Cause::BlockedInSync => "blocked in sync",
        Cause::Copy => "copy",
        Cause::Allocation => "allocation",
        Cause::ModuleLoad => "module load",
        Cause::Unknown => "unknown",
    };
    gap.api
        .as_ref()
        .map_or_else(|| cause.to_owned(), |api| format!("{cause} ({api})"))
}

pub fn ending(process: &Process) -> String {
    match (process.signal, process.exit_code, process.end_ns) {
        (Some(signal), ..) => format!("signal {signal}"),
        (_, Some(code), _) => format!("status {code}"),
        (.., Some(_)) => "ended".to_owned(),
        _ => "-".to_owned(),
    }
}

/// The sections that have rows. Names are cut to `width`.
pub fn of(report: &Report, top: usize, width: usize) -> impl Iterator<Item = Section> {
    [stalls(report, top, width)]
        .into_iter()
        .chain(device_time(report, top, width))
        .chain(bottlenecks(report, top, width))
        .chain([start_up(report, top)])
        .chain(host_time(report, top))
        .chain(super::telemetry::sections(report, top))
        .chain(state(report, top, width))
        .flatten()
}

fn stalls(report: &Report, top: usize, width: usize) -> Option<Section> {
    let headings = [
        "Process",
        "Device",
        "From",
        "For>",
        "Then",
        "Waited in",
        "Stuck kernel",
    ];
    section("Stalls", headings, &report.stalls, top, |stall| {
        let kernel = stall.kernel.as_deref().map(|label| match stall.candidates {
            Some(candidates @ 2..) => {
                format!("{} (likeliest of {candidates})", elide(label, width))
            }
            _ => elide(label, width),
        });
        [
            process_label(report, stall.process),
            or_dash(
                stall
                    .device
                    .device
                    .map(|_| device_label(report, &stall.device)),
            ),
            time_format::show(stall.start_ns),
            duration(stall.duration_ns),
            if stall.has_recovered() {
                "went on"
            } else {
                "not seen to go on"
            }
            .to_owned(),
            or_dash(stall.api.clone()),
            or_dash(kernel),
        ]
    })
}

fn start_up(report: &Report, top: usize) -> Option<Section> {
    let headings = [
        "Process",
        "Total>",
        "To first work>",
        "Then idle>",
        "Loading code>",
        "Allocating>",
        "Pieces of work>",
    ];
    section(
        "Start-up, which the idle gaps leave out",
        headings,
        &report.start_up,
        top,
        |start_up| {
            [
                process_label(report, start_up.process),
                duration(start_up.end_ns.saturating_sub(start_up.start_ns)),
                duration(start_up.first_work_ns.saturating_sub(start_up.start_ns)),
                duration(start_up.idle_ns),
                duration(start_up.module_load_ns),
                duration(start_up.allocation_ns),
                count(start_up.activity),
            ]
        },
    )
}

fn device_time(report: &Report, top: usize, width: usize) -> [Option<Section>; 3] {
    let overlapped = |time, overlap| {
        if time == 0 {
            "-".to_owned()
        } else {
            format!(
                "{} ({} under compute)",
                duration(time),
                share(overlap, time)
            )
        }
    };
    [
        section(
            DEVICES,
            [
                "Device",
                "Name",
                "Busy>",
                ">",
                "Idle>",
                "Compute>",
                "Collectives>",
                "Copies>",
            ],
            &report.devices,
            top.max(FLEET_ROWS),
            |device| {
                [
                    device_label(report, &device.id),
                    elide(&or_dash(device.name.clone()), width),
                    duration(device.busy_ns),
                    share(device.busy_ns, device.end_ns - device.start_ns),
                    duration(device.idle_ns),
                    duration(device.compute_ns),
                    overlapped(device.collective_ns, device.collective_overlap_ns),
                    overlapped(device.copy_ns, device.copy_overlap_ns),
                ]
            },
        ),
        section(
            KERNELS,
            [
                "Total>", "Share>", "Count>", "p50>", "p99>", "Max>", "Class", "Kernel",
            ],
            &report.kernels,
            top,
            |kernel| {
                let Durations {
                    count: launches,
                    total_ns,
                    p50_ns,
                    p99_ns,
                    max_ns,
                } = kernel.durations;
                [
                    duration(total_ns),
                    share(total_ns, report.kernel_ns),
                    count(launches),
                    time(p50_ns),
                    time(p99_ns),
                    time(max_ns),
                    or_dash(kernel.class.clone()),
                    elide(&kernel.name, width),
                ]
            },
        ),
        section(
            "Top ranges",
            [
                "Device time>",
                "Work>",
                "Instances>",
                "Host time>",
                "p50>",
                "p99>",
                "Range",
            ],
            &report.ranges,
            top,
            |range| {
                let Durations {
                    count: instances,
                    total_ns,
                    p50_ns,
                    p99_ns,
                    ..
                } = range.instances;
                [
                    duration(range.work.total_ns),
                    count(range.work.count),
                    count(instances),
                    time(p50_ns.and(Some(total_ns))),
                    time(p50_ns),
                    time(p99_ns),
                    elide(&range.name, width),
                ]
            },
        ),
    ]
}

fn bottlenecks(report: &Report, top: usize, width: usize) -> [Option<Section>; 4] {
    let mut ranks: Vec<_> = report.ranks.iter().collect();
    if ranks.len() > top.max(FLEET_ROWS) {
        ranks.sort_by_key(|rank| (Reverse(rank.straggler), rank.totals.collective_ns));
    }
    let delay = |(name, delay): (&str, &Durations)| {
        [
            name.to_owned(),
            count(delay.count),
            time(delay.p50_ns),
            time(delay.p99_ns),
            time(delay.max_ns),
            share(delay.total_ns, report.launch_delay.total_ns),
        ]
    };
    let gaps: Vec<_> = report.gaps.iter().filter(|gap| !gap.start_up).collect();
    let sides = cut_labels(
        gaps.iter()
            .flat_map(|gap| [gap.previous.as_str(), &gap.next]),
        width / 2,
    );
    let delays = [
        ("From call to start", &report.launch_delay),
        ("  of it, queued behind earlier work", &report.queue_delay),
    ];
    [
        section(
            "Longest idle gaps",
            ["Idle>", "From", "Device", "Cause", "After", "Before"],
            gaps.iter().zip(sides.as_chunks::<2>().0),
            top,
            |(gap, sides)| {
                let [previous, next] = sides.clone();
                [
                    duration(gap.duration_ns),
                    time_format::show(gap.start_ns),
                    device_label(report, &gap.device),
                    cause(gap),
                    previous,
                    next,
                ]
            },
        ),
        section(
            "Launch delay",
            ["", "Count>", "p50>", "p99>", "Max>", "Share>"],
            delays.into_iter().filter(|(_, delay)| delay.count > 0),
            2,
            delay,
        ),
        section(
            "Copies",
            [
                "Direction",
                "Host memory",
                "Count>",
                "Bytes>",
                "Time>",
                "Rate>",
            ],
            &report.copies,
            usize::MAX,
            |copies| {
                let moved = copies.bytes as f64;
                [
                    or_dash(copies.direction.clone()),
                    or_dash(copies.host_memory),
                    count(copies.count),
                    bytes(moved),
                    duration(copies.total_ns),
                    rate(moved, copies.total_ns),
                ]
            },
        ),
        section(
            RANKS,
            [
                "Job",
                "Rank>",
                "Host",
                "Compute>",
                "Collectives>",
                "Count>",
                "In sync>",
                "",
            ],
            ranks,
            top.max(FLEET_ROWS),
            |rank| {
                let (totals, mark) = (
                    rank.totals,
                    if rank.straggler {
                        "likely straggler"
                    } else {
                        ""
                    },
                );
                let job = elide(&or_dash(rank.job.clone()), width);
                [
                    job,
                    rank.rank.to_string(),
                    rank.host.clone(),
                    duration(totals.compute_ns),
                    duration(totals.collective_ns),
                    count(totals.collectives),
                    duration(totals.sync_ns),
                    mark.to_owned(),
                ]
            },
        ),
    ]
}

fn host_time(report: &Report, top: usize) -> [Option<Section>; 3] {
    [
        section(
            "Calls",
            ["Total>", "Count>", "p50>", "p99>", "Max>", "Function"],
            &report.calls,
            top,
            |api| {
                let Durations {
                    total_ns,
                    p50_ns,
                    p99_ns,
                    max_ns,
                    ..
                } = api.durations;
                [
                    time(max_ns.and(Some(total_ns))),
                    count(api.calls),
                    time(p50_ns),
                    time(p99_ns),
                    time(max_ns),
                    api.api.clone(),
                ]
            },
        ),
        section(
            "Never freed; a framework's pool counts as allocated",
            [
                "Process",
                "Memory",
                "Bytes>",
                "Count>",
                "Bytes by quarter of its time",
            ],
            &report.allocations,
            top,
            |unfreed| {
                let size = format!(
                    "{}{}",
                    if unfreed.complete { "" } else { "over " },
                    bytes(unfreed.bytes as f64)
                );
                let quarters = unfreed
                    .bytes_by_quarter
                    .map(|quarter| bytes(quarter as f64))
                    .join(", ");
                [
                    process_label(report, unfreed.process),
                    unfreed.memory.to_owned(),
                    size,
                    count(unfreed.count),
                    quarters,
                ]
            },
        ),
        section(
            "First failing call",
            ["Time", "Process", "Function", "Error"],
            &report.first_failure,
            1,
            |first| {
                [
                    time_format::show(first.time_ns),
                    process_label(report, first.process),
                    or_dash(first.api.clone()),
                    first.error.clone(),
                ]
            },
        ),
    ]
}

fn state(report: &Report, top: usize, width: usize) -> [Option<Section>; 5] {
    let mut reasons = std::collections::BTreeMap::<_, u64>::new();
    for each in &report.processes {
        *reasons
            .entry((&each.process.coverage, &each.process.coverage_reason))
            .or_default() += 1;
    }
    let rows = &report.rows;
    let flaws = [
        ("join", "work without its call", rows.unjoined),
        ("vendor", "work without its times", rows.untimed),
    ];
    let flaws = flaws
        .into_iter()
        .filter(|(.., rows)| *rows > 0)
        .map(|(stage, reason, rows)| [stage.to_owned(), reason.to_owned(), count(rows)]);
    let losses = report.losses.iter().map(|loss| {
        let size = [
            (loss.count > 0).then(|| count(loss.count as u64)),
            (loss.of_unknown_size > 0).then(|| "unknown".to_owned()),
        ];
        [
            or_dash(loss.stage.clone()),
            or_dash(loss.reason.clone()),
            size.into_iter().flatten().collect::<Vec<_>>().join(" + "),
        ]
    });
    let skipped = report.skipped_files.iter().map(|file| {
        [
            "reader".to_owned(),
            format!("{}: {}", file.path, file.reason),
            "unknown".to_owned(),
        ]
    });
    let complete = [
        "-".to_owned(),
        "nothing was lost".to_owned(),
        "0".to_owned(),
    ];
    let is_complete =
        !report.is_empty() && report.losses.is_empty() && report.skipped_files.is_empty();
    [
        section(
            "Long waits",
            ["Process", "Thread>", "Function", "From", "Open>", "Then"],
            &report.waits,
            top,
            |wait| {
                let then = match wait.returned {
                    Some(true) => "returned",
                    Some(false) => "not seen to return",
                    None => "unknown",
                };
                let tid = or_dash(wait.tid.map(|tid| tid.to_string()));
                [
                    process_label(report, wait.process),
                    tid,
                    or_dash(wait.api.clone()),
                    time_format::show(wait.start_ns),
                    duration(wait.open_ns),
                    then.to_owned(),
                ]
            },
        ),
        section(
            "Processes",
            [
                "Process",
                "Coverage",
                "Launches>",
                "Compute>",
                "In sync>",
                "End",
                "Command",
            ],
            &report.processes,
            top,
            |each| {
                let (process, totals) = (&each.process, each.totals);
                let command = elide(&or_dash(process.command.clone()), width);
                [
                    process_label(report, process.process),
                    or_dash(process.coverage.clone()),
                    count(totals.launches),
                    duration(totals.compute_ns),
                    duration(totals.sync_ns),
                    ending(process),
                    command,
                ]
            },
        ),
        section(
            "Coverage",
            ["Processes>", "Level", "Reason"],
            reasons,
            top,
            |((level, reason), processes)| {
                [
                    count(processes),
                    or_dash(level.clone()),
                    or_dash(reason.clone()),
                ]
            },
        ),
        section(
            "Stored with nulls",
            ["Stage", "What", "Rows>"],
            flaws,
            2,
            |row| row,
        ),
        section(
            "Losses",
            ["Stage", "Reason", "Records>"],
            losses.chain(skipped).chain(is_complete.then_some(complete)),
            top.max(FLEET_ROWS),
            |row| row,
        ),
    ]
}
