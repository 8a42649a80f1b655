//! The table of processes: its columns, its order and its filter.

use std::cmp::Ordering;

use monitor_core::rows::Coverage;
use monitor_live::snapshot::{Process, State};
use ratatui::style::Style;

use super::grid::{self, Column, Fit};
use super::text::{
    ACCENT, ALARM, FAINT, GOOD, Line, PLAIN, WARNING, is_unknown, line, share, unknown,
};
use crate::format::table::{elide, head};
use crate::format::units::{bytes, count, duration};

/// Steps that have grown by more than this share stand out.
const NOTABLE_GROWTH: f64 = 0.1;

struct Field {
    heading: &'static str,
    fit: Fit,
    least: usize,
    spare: u8,
    /// Whether the column is left out while no process has a value for it.
    is_optional: bool,
    cell: fn(&Process) -> Option<Line>,
}

const fn field(
    heading: &'static str,
    fit: Fit,
    least: usize,
    spare: u8,
    cell: fn(&Process) -> Option<Line>,
) -> Field {
    Field {
        heading,
        fit,
        least,
        spare,
        is_optional: false,
        cell,
    }
}

const fn optional(
    heading: &'static str,
    fit: Fit,
    spare: u8,
    cell: fn(&Process) -> Option<Line>,
) -> Field {
    Field {
        heading,
        fit,
        least: 0,
        spare,
        is_optional: true,
        cell,
    }
}

const FIELDS: [Field; 22] = [
    field("Pid", Fit::Right, 5, 0, |p| Some(plain(p.pid))),
    optional("Own pid", Fit::Right, 12, |p| {
        p.ns_pid.filter(|&pid| pid != p.pid).map(plain)
    }),
    field("Uid", Fit::Right, 0, 15, |p| Some(plain(p.uid))),
    field("State", Fit::Left, 7, 0, |p| Some(state(p))),
    field("Cover", Fit::Left, 0, 4, |p| {
        Some(line(
            &p.coverage,
            if p.has_coverage(Coverage::Full) {
                PLAIN
            } else {
                WARNING
            },
        ))
    }),
    field("GPU", Fit::Right, 0, 3, |p| {
        gpus(p).map(|gpus| plain(elide(&gpus, 9)))
    }),
    field("Busy", Fit::Right, 5, 2, |p| {
        p.busy
            .filter(|busy| !is_unknown(*busy, p.state == State::Stalled || p.pending_ns.is_some()))
            .map(|busy| plain(share(busy.share)))
    }),
    field("Launch/s", Fit::Right, 0, 5, |p| {
        seen(p, || rate(p.launches_per_second))
    }),
    optional("Step", Fit::Right, 4, |p| {
        p.steps.map(|steps| plain(duration(steps.recent_ns)))
    }),
    optional("Trend", Fit::Right, 7, |p| {
        let growth = p.steps?.growth()?;
        let style = if growth > NOTABLE_GROWTH {
            WARNING
        } else {
            PLAIN
        };
        Some(line(format!("{:+.0}%", 100.0 * growth), style))
    }),
    optional("NPU", Fit::Right, 2, |p| {
        p.npu.as_ref()?.busy_share.map(|busy| plain(share(busy)))
    }),
    optional("NPU run", Fit::Right, 2, |p| {
        p.npu.as_ref()?.run_latency_ns.map(|ns| plain(duration(ns)))
    }),
    field("Sync", Fit::Right, 5, 6, |p| {
        seen(p, || share(p.in_sync.share))
    }),
    field("Alloc", Fit::Right, 7, 7, |p| {
        seen(p, || bytes(p.allocated_bytes as f64))
    }),
    optional("Memory", Fit::Right, 6, |p| {
        p.device_memory_bytes.map(|size| plain(bytes(size as f64)))
    }),
    field("Copied", Fit::Right, 7, 14, |p| {
        p.busy.map(|_| plain(bytes(p.copied_bytes as f64)))
    }),
    optional("Failed", Fit::Right, 11, |p| {
        (p.failed_calls > 0).then(|| line(count(p.failed_calls), WARNING))
    }),
    optional("Job", Fit::Left, 9, |p| {
        p.job.as_ref().map(|job| plain(elide(job, 12)))
    }),
    optional("Rank", Fit::Right, 8, |p| p.rank.map(plain)),
    optional("Container", Fit::Left, 10, |p| {
        p.container.as_ref().map(|id| plain(head(id, 12)))
    }),
    optional("Pod", Fit::Left, 13, |p| {
        p.pod.as_ref().map(|pod| plain(elide(pod, 20)))
    }),
    field("Command", Fit::Elide, 0, 1, |p| Some(plain(command(p)))),
];

type Compare = fn(&Process, &Process) -> Ordering;

/// The headings that can be sorted by, whether the largest comes first, and the rising order.
const SORTS: [(&str, bool, Compare); 8] = [
    ("Pid", false, |a, b| a.pid.cmp(&b.pid)),
    ("GPU", false, |a, b| a.devices.cmp(&b.devices)),
    ("Busy", true, |a, b| {
        let share = |p: &Process| p.busy.map_or(-1.0, |busy| busy.share);
        share(a).total_cmp(&share(b))
    }),
    ("Launch/s", true, |a, b| {
        a.launches_per_second.total_cmp(&b.launches_per_second)
    }),
    ("Sync", true, |a, b| {
        a.in_sync.share.total_cmp(&b.in_sync.share)
    }),
    ("Alloc", true, |a, b| {
        a.allocated_bytes.cmp(&b.allocated_bytes)
    }),
    ("Rank", false, |a, b| {
        (&a.job, a.rank).cmp(&(&b.job, b.rank))
    }),
    ("Command", false, |a, b| command(a).cmp(command(b))),
];

/// The order of the table.
#[derive(Clone, Copy, Default)]
pub struct Sort {
    index: usize,
    falling: bool,
}

impl Sort {
    pub fn next(self) -> Self {
        let index = (self.index + 1) % SORTS.len();
        Self {
            index,
            falling: SORTS[index].1,
        }
    }

    pub fn reversed(self) -> Self {
        Self {
            falling: !self.falling,
            ..self
        }
    }

    pub fn name(self) -> String {
        format!(
            "{}{}",
            SORTS[self.index].0,
            if self.falling { '▼' } else { '▲' }
        )
    }
}

/// The processes that match the filter. Whatever the sort, the stalled and the waiting come first.
pub fn listed<'a>(all: &'a [Process], filter: &str, sort: Sort) -> Vec<&'a Process> {
    let filter = filter.to_lowercase();
    let mut listed: Vec<_> = all
        .iter()
        .filter(|process| filter.is_empty() || matches(process, &filter))
        .collect();
    listed.sort_by(|a, b| {
        let order = SORTS[sort.index].2(a, b);
        let urgency = a
            .state
            .min(State::Running)
            .cmp(&b.state.min(State::Running));
        urgency
            .then(if sort.falling { order.reverse() } else { order })
            .then(a.pid.cmp(&b.pid))
    });
    listed
}

fn matches(process: &Process, filter: &str) -> bool {
    let own = [
        &process.pid.to_string(),
        &state(process).to_string(),
        &process.coverage,
        &process.command,
    ];
    let labels = [&process.job, &process.container, &process.pod]
        .into_iter()
        .flatten();
    let text = own
        .into_iter()
        .chain(labels)
        .map(|text| text.to_lowercase())
        .collect::<Vec<_>>()
        .join("\n");
    filter.split_whitespace().all(|word| text.contains(word))
}

/// The heading, then a line for each process.
pub fn table(processes: &[&Process], sort: Option<Sort>, width: usize) -> Vec<Line> {
    let mut columns = Vec::new();
    for field in &FIELDS {
        let cells: Vec<_> = processes.iter().copied().map(field.cell).collect();
        if field.is_optional && cells.iter().all(Option::is_none) {
            continue;
        }
        let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(unknown));
        let least = if field.fit == Fit::Elide {
            (width / 3).saturating_sub(16).max(10)
        } else {
            field.least
        };
        columns.push(match sort {
            // The column that is sorted by is among the last to be dropped.
            Some(sort) if SORTS[sort.index].0 == field.heading => {
                Column::new(&sort.name(), field.fit, least, field.spare.min(1), cells)
                    .styled(ACCENT)
            }
            _ => Column::new(field.heading, field.fit, least, field.spare, cells),
        });
    }
    grid::lines(columns, width)
}

/// How well the process is watched, and why.
pub fn coverage(process: &Process) -> Option<String> {
    let reason = process.coverage_reason.as_ref()?;
    Some(format!(
        "Coverage of {} is `{}`: {reason}",
        process.pid, process.coverage
    ))
}

pub fn style(state: State) -> Style {
    match state {
        State::Stalled => ALARM,
        State::Waiting => WARNING.bold(),
        State::Running => GOOD,
        State::Unknown | State::Idle => FAINT,
    }
}

fn state(process: &Process) -> Line {
    let word = match process.state {
        State::Stalled => "STALLED",
        State::Waiting => "WAITING",
        State::Running => "running",
        State::Idle if process.has_coverage(Coverage::None) => "-",
        State::Unknown => "unknown",
        State::Idle => "idle",
    };
    line(word, style(process.state))
}

/// The command line without the program's folder, which would often fill the column.
fn command(process: &Process) -> &str {
    let program = process.command.split(' ').next().unwrap_or_default();
    &process.command[program.rfind('/').map_or(0, |slash| slash + 1)..]
}

fn plain(value: impl std::fmt::Display) -> Line {
    line(value.to_string(), PLAIN)
}

/// A figure that is unknown, rather than zero, for a process whose calls are not seen.
fn seen(process: &Process, figure: impl Fn() -> String) -> Option<Line> {
    (!process.has_coverage(Coverage::None)).then(|| plain(figure()))
}

fn rate(rate: f64) -> String {
    if rate > 0.0 && rate < 9.95 {
        format!("{rate:.1}")
    } else {
        count(rate.round() as u64)
    }
}

/// The process's devices, with consecutive ones as a range: `0-3,6`.
fn gpus(process: &Process) -> Option<String> {
    let mut runs = Vec::new();
    for run in process
        .devices
        .chunk_by(|a, b| a.checked_add(1) == Some(*b))
    {
        runs.push(match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    }
    (!runs.is_empty()).then(|| runs.join(","))
}
