//! The page's plots, as inline SVG.

use std::fmt::Write;

use monitor_analysis::report::{Device, Kernel, Rank, Report};
use monitor_core::timeline::Lane;

use super::device_label;
use crate::format::table::markup;
use crate::format::time_format;
use crate::format::units::{duration, percent};

const LANES: [&str; 3] = ["compute", "collective", "copy"];
const MAX_ROWS: usize = 64;

/// Rows of a label and an SVG, over an axis with two ends and the key between them.
fn plot(
    out: &mut String,
    rows: impl Iterator<Item = (String, String)>,
    [left, right]: [String; 2],
) {
    out.push_str("<div class=plot>\n");
    for (label, svg) in rows.take(MAX_ROWS) {
        let _ = writeln!(
            out,
            r#"<div class=label title="{0}">{0}</div>{svg}"#,
            markup(&label)
        );
    }
    let key = LANES
        .map(|lane| format!(r#"<span class="key {lane}">{lane}</span>"#))
        .concat();
    let _ = writeln!(
        out,
        "<div></div><div class=axis><span>{left}</span><span>{key}</span><span>{right}</span></div>\n</div>"
    );
}

/// The busy share of each step, from none at the bottom to all at the top.
pub fn timelines(report: &Report, out: &mut String) {
    let (start, length) = (report.timeline_start_ns, report.timeline_step_ns);
    let steps = report
        .devices
        .iter()
        .map(|device| device.timeline.len())
        .max()
        .unwrap_or(0);
    let row = |device: &Device| {
        let mut svg = format!(
            r#"<svg class=timeline viewBox="0 0 {steps} 100" preserveAspectRatio=none role=img aria-label="Busy share over time">"#
        );
        for (step, lanes) in device
            .timeline
            .iter()
            .enumerate()
            .filter(|(_, lanes)| **lanes != [0; 3])
        {
            let (busy, mut top) = (lanes.iter().sum::<i64>(), 100.0);
            let whole = length.max(busy) as f64;
            let _ = write!(
                svg,
                "<g><title>{}: {} busy</title>",
                time_format::show(start + step as i64 * length),
                percent(busy as f64, whole)
            );
            for (lane, time) in LANES.iter().zip(lanes).filter(|(_, time)| **time > 0) {
                let height = 100.0 * *time as f64 / whole;
                top -= height;
                let _ = write!(
                    svg,
                    r#"<rect class={lane} x={step} y={top:.1} width=1 height="{height:.1}"/>"#
                );
            }
            svg.push_str("</g>");
        }
        (
            format!("{} busy", device_label(report, &device.id)),
            svg + "</svg>",
        )
    };
    plot(
        out,
        report.devices.iter().map(row),
        [start, start + steps as i64 * length].map(time_format::show),
    );
}

fn bars(out: &mut String, rows: Vec<(String, [i64; 3])>) {
    let longest = rows
        .iter()
        .map(|(_, lanes)| lanes.iter().sum::<i64>())
        .max()
        .unwrap_or(0)
        .max(1);
    let row = |(label, lanes): (String, [i64; 3])| {
        let (mut svg, mut left) = (
            r#"<svg viewBox="0 0 1000 1" preserveAspectRatio=none role=img>"#.to_owned(),
            0.0,
        );
        for (lane, time) in LANES.iter().zip(lanes).filter(|(_, time)| *time > 0) {
            let width = 1000.0 * time as f64 / longest as f64;
            let _ = write!(
                svg,
                "<rect class={lane} x={left:.1} width={width:.1} height=1><title>{lane}: {}</title></rect>",
                duration(time)
            );
            left += width;
        }
        (label, svg + "</svg>")
    };
    plot(
        out,
        rows.into_iter().map(row),
        ["0".to_owned(), duration(longest)],
    );
}

pub fn kernels(report: &Report, out: &mut String) {
    let bar = |kernel: &Kernel| {
        let mut lanes = [0; 3];
        lanes[Lane::of(&kernel.category) as usize] = kernel.durations.total_ns;
        (kernel.name.clone(), lanes)
    };
    bars(out, report.kernels.iter().map(bar).collect());
}

pub fn ranks(report: &Report, out: &mut String) {
    let has_jobs = report
        .ranks
        .windows(2)
        .any(|pair| pair[0].job != pair[1].job);
    let bar = |rank: &Rank| {
        let job = rank
            .job
            .as_deref()
            .filter(|_| has_jobs)
            .map(|job| format!("{job} "))
            .unwrap_or_default();
        let label = format!(
            "{job}rank {}{}",
            rank.rank,
            if rank.straggler { " (straggler)" } else { "" }
        );
        (
            label,
            [
                rank.totals.compute_ns,
                rank.totals.collective_ns,
                rank.totals.copy_ns,
            ],
        )
    };
    bars(out, report.ranks.iter().map(bar).collect());
}
