//! The tables of steps, of the causes of slow ones, and of Python lines.

use std::cmp::Reverse;

use monitor_analysis::labels::process_label;
use monitor_analysis::report::Report;
use monitor_analysis::text::elide;
use monitor_analysis::units::local_time;

use super::{Section, duration_or_dash, section, share};
use crate::format::units::{count, duration};

pub fn steps(report: &Report, top: usize) -> Option<Section> {
    let headings = [
        "Process",
        "Told by",
        "Count>",
        "Warm-up>",
        "p50>",
        "p90>",
        "p99>",
        "Max>",
        "Compute>",
        "Collectives>",
        "Copies>",
        "Idle>",
    ];
    section(
        "Steps, with their shares of time after warm-up",
        headings,
        &report.steps,
        top,
        |steps| {
            [
                process_label(report, steps.process),
                steps.method.to_owned(),
                count(steps.count),
                format!("{} in {}", count(steps.warm_up), duration(steps.warm_up_ns)),
                duration_or_dash(steps.p50_ns),
                duration_or_dash(steps.p90_ns),
                duration_or_dash(steps.p99_ns),
                duration_or_dash(steps.max_ns),
                share(steps.compute_ns, steps.total_ns),
                share(steps.exposed_collective_ns, steps.total_ns),
                share(steps.exposed_copy_ns, steps.total_ns),
                share(steps.idle_ns, steps.total_ns),
            ]
        },
    )
}

pub fn spikes(report: &Report, top: usize) -> Option<Section> {
    let headings = ["Process", "Count>", "Adds>", "Slowest>", "At", "Spent"];
    section("Slow steps", headings, &report.spikes, top, |spike| {
        [
            process_label(report, spike.process),
            count(spike.count),
            duration(spike.added_ns),
            spike.step.to_string(),
            local_time(spike.start_ns),
            spike.growth.text.clone(),
        ]
    })
}

pub fn device_lines(report: &Report, top: usize, width: usize) -> Option<Section> {
    let lines = report.lines.iter().filter(|it| it.device_ns > 0).take(top);
    let copies = report.devices.iter().map(|device| device.copy_ns);
    let total_ns = copies
        .fold(report.kernel_ns, i64::saturating_add)
        .max(report.line_device_ns);
    let headings = ["Device time>", "Share>", "Work>", "Line"];
    section("Top Python lines", headings, lines, top, |it| {
        [
            duration(it.device_ns),
            share(it.device_ns, total_ns),
            count(it.work),
            elide(&it.line.short, width),
        ]
    })
}

pub fn waiting_lines(report: &Report, top: usize, width: usize) -> Option<Section> {
    let mut lines: Vec<_> = report.lines.iter().filter(|it| it.waiting_ns > 0).collect();
    lines.sort_by_key(|it| Reverse(it.waiting_ns));
    lines.truncate(top);
    let headings = ["Waited>", "Syncs>", "Line"];
    section(
        "Python lines that wait for the device",
        headings,
        lines,
        top,
        |it| {
            [
                duration(it.waiting_ns),
                count(it.syncs),
                elide(&it.line.short, width),
            ]
        },
    )
}

/// Each stack is whole, however low `--top` is.
pub fn stacks_at_fault(report: &Report) -> Option<Section> {
    let stacks = report.hangs.iter().flat_map(|hang| &hang.python_stacks);
    let rows = stacks.flat_map(|stacks| {
        let lines = stacks.text.lines().enumerate();
        lines.map(|(index, line)| ((index == 0).then_some(stacks.process), line))
    });
    let headings = ["Process", "Threads, with the innermost frame first"];
    section(
        "Python stacks of the ranks at fault",
        headings,
        rows,
        usize::MAX,
        |(process, line)| {
            [
                process
                    .map(|it| process_label(report, it))
                    .unwrap_or_default(),
                line.to_owned(),
            ]
        },
    )
}
