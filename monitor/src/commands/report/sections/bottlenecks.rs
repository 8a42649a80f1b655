//! The tables of what held the devices up.

use std::cmp::Reverse;

use monitor_analysis::labels::{cause, device_label, process_label};
use monitor_analysis::report::{Report, Stall};
use monitor_analysis::text::elide;

use super::{Plot, Section, duration_or_dash, or_dash, section, share};
use crate::format::table::cut_labels;
use crate::format::units::{count, duration, local_time};

pub fn stalls(report: &Report, top: usize, width: usize) -> Option<Section> {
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
        let device = match stall.device.device {
            Some(_) => device_label(report, &stall.device),
            None => "-".to_owned(),
        };
        let then = if stall.has_recovered() {
            "went on"
        } else {
            "not seen to go on"
        };
        [
            process_label(report, stall.process),
            device,
            local_time(stall.start_ns),
            duration(stall.duration_ns),
            then.to_owned(),
            or_dash(stall.api.clone()),
            or_dash(stuck_kernel(stall, width)),
        ]
    })
}

fn stuck_kernel(stall: &Stall, width: usize) -> Option<String> {
    let label = elide(stall.kernel.as_deref()?, width);
    match stall.candidates {
        Some(candidates @ 2..) => Some(format!("{label} (likeliest of {candidates})")),
        _ => Some(label),
    }
}

pub fn gaps(report: &Report, top: usize, width: usize) -> Option<Section> {
    let gaps: Vec<_> = report.gaps.iter().filter(|gap| !gap.start_up).collect();
    // The labels are cut together, so that those which differ still do.
    let labels = gaps
        .iter()
        .flat_map(|gap| [gap.previous.as_str(), &gap.next]);
    let labels = cut_labels(labels, width / 2);
    let (pairs, _) = labels.as_chunks::<2>();
    let rows = gaps.iter().zip(pairs);
    let headings = ["Idle>", "From", "Device", "Cause", "After", "Before"];
    section("Longest idle gaps", headings, rows, top, |(gap, pair)| {
        let [previous, next] = pair.clone();
        [
            duration(gap.duration_ns),
            local_time(gap.start_ns),
            device_label(report, &gap.device),
            cause(gap),
            previous,
            next,
        ]
    })
}

pub fn launch_delay(report: &Report) -> Option<Section> {
    let delays = [
        ("From call to start", &report.launch_delay),
        ("  of it, queued behind earlier work", &report.queue_delay),
    ];
    let rows = delays.into_iter().filter(|(_, delay)| delay.count > 0);
    let headings = ["", "Count>", "p50>", "p99>", "Max>", "Share>"];
    section("Launch delay", headings, rows, 2, |(name, delay)| {
        [
            name.to_owned(),
            count(delay.count),
            duration_or_dash(delay.p50_ns),
            duration_or_dash(delay.p99_ns),
            duration_or_dash(delay.max_ns),
            share(delay.total_ns, report.launch_delay.total_ns),
        ]
    })
}

pub fn ranks(report: &Report, top: usize, width: usize) -> Option<Section> {
    let mut ranks: Vec<_> = report.ranks.iter().collect();
    // If not all fit, the latest ranks are listed. They spend the least time in collectives.
    if ranks.len() > top {
        ranks.sort_by_key(|rank| {
            (
                Reverse((rank.straggler, rank.late_ns)),
                rank.totals.collective_ns,
            )
        });
    }
    let headings = [
        "Job",
        "Rank>",
        "Host",
        "Compute>",
        "Collectives>",
        "Count>",
        "In sync>",
        "",
    ];
    let ranks = section("Ranks", headings, ranks, top, |rank| {
        let mark = if rank.straggler {
            "likely straggler"
        } else {
            ""
        };
        [
            elide(&or_dash(rank.job.clone()), width),
            rank.rank.to_string(),
            rank.host.clone(),
            duration(rank.totals.compute_ns),
            duration(rank.totals.collective_ns),
            count(rank.totals.collectives),
            duration(rank.totals.sync_ns),
            mark.to_owned(),
        ]
    })?;
    Some(ranks.with_plot(Plot::Ranks))
}
