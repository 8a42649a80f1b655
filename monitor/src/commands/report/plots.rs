//! Draws the plots of the HTML page, as inline SVG.

use std::fmt::Write;

use monitor_analysis::labels::device_label;
use monitor_analysis::report::{Device, Report};
use monitor_core::stats::timeline::Lane;

use crate::format::table::markup;
use crate::format::units::{duration, local_time, percent};

/// The CSS class of each [`Lane`].
const LANES: [&str; 3] = ["compute", "collective", "copy"];
const MAX_ROWS: usize = 64;

/// A label, and the time in each lane.
type Bar = (String, [i64; 3]);

/// Writes rows of a label and an SVG. Below them are the two ends of the axis, and the key.
fn plot(
    out: &mut String,
    rows: impl Iterator<Item = (String, String)>,
    [left, right]: [String; 2],
) {
    out.push_str("<div class=plot>\n");
    for (label, svg) in rows.take(MAX_ROWS) {
        let label = markup(&label);
        let _ = writeln!(
            out,
            r#"<div class=label title="{label}">{label}</div>{svg}"#
        );
    }
    let key = LANES
        .map(|lane| format!(r#"<span class="key {lane}">{lane}</span>"#))
        .concat();
    let _ = writeln!(
        out,
        "<div></div><div class=axis><span>{left}</span><span>{key}</span><span>{right}</span>\
         </div>\n</div>"
    );
}

/// Plots how busy each device was over time.
pub fn timelines(report: &Report, out: &mut String) {
    let lengths = report.devices.iter().map(|device| device.timeline.len());
    let steps = lengths.max().unwrap_or(0);
    let rows = report.devices.iter().map(|device| {
        let label = format!("{} busy", device_label(report, &device.id));
        (label, timeline_svg(report, device, steps))
    });
    let ends = [0, steps].map(|step| start_of_step(report, step));
    plot(out, rows, ends);
    let mut devices = report.devices.iter();
    if devices.any(|device| !device.unknown_steps.is_empty()) {
        out.push_str("<p class=note>Where a plot is grey, rows may be missing.</p>\n");
    }
}

pub fn start_of_step(report: &Report, step: usize) -> String {
    local_time(report.timeline_start_ns + step as i64 * report.timeline_step_ns)
}

/// A column for each step, as high as the share of it that the device was busy.
fn timeline_svg(report: &Report, device: &Device, steps: usize) -> String {
    let mut svg = format!(
        "<svg class=timeline viewBox=\"0 0 {steps} 100\" preserveAspectRatio=none role=img \
         aria-label=\"Busy share over time\">"
    );
    for &step in &device.unknown_steps {
        let _ = write!(
            svg,
            "<rect class=unknown x={step} width=1 height=100>\
             <title>{}: rows may be missing</title></rect>",
            start_of_step(report, step)
        );
    }
    for (step, lanes) in device.timeline.iter().enumerate() {
        if *lanes == [0; 3] {
            continue;
        }
        let busy: i64 = lanes.iter().sum();
        let whole = report.timeline_step_ns.max(busy) as f64;
        let start = start_of_step(report, step);
        let share = percent(busy as f64, whole);
        let _ = write!(svg, "<g><title>{start}: {share} busy</title>");
        let mut top = 100.0;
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
    svg + "</svg>"
}

fn plot_bars(out: &mut String, bars: Vec<Bar>) {
    let lengths = bars.iter().map(|(_, lanes)| lanes.iter().sum::<i64>());
    let longest = lengths.max().unwrap_or(0).max(1);
    let rows = bars
        .into_iter()
        .map(|(label, lanes)| (label, bar_svg(lanes, longest)));
    plot(out, rows, ["0".to_owned(), duration(longest)]);
}

fn bar_svg(lanes: [i64; 3], longest: i64) -> String {
    let mut svg = r#"<svg viewBox="0 0 1000 1" preserveAspectRatio=none role=img>"#.to_owned();
    let mut left = 0.0;
    for (lane, time) in LANES.iter().zip(lanes).filter(|(_, time)| *time > 0) {
        let width = 1000.0 * time as f64 / longest as f64;
        let _ = write!(
            svg,
            "<rect class={lane} x={left:.1} width={width:.1} height=1>\
             <title>{lane}: {}</title></rect>",
            duration(time)
        );
        left += width;
    }
    svg + "</svg>"
}

/// Plots the total time of each kernel.
pub fn kernels(report: &Report, out: &mut String) {
    let mut bars = Vec::new();
    for kernel in &report.kernels {
        let mut lanes = [0; 3];
        lanes[Lane::of(&kernel.category) as usize] = kernel.durations.total_ns;
        bars.push((kernel.name.clone(), lanes));
    }
    plot_bars(out, bars);
}

/// Plots the device time of each rank.
pub fn ranks(report: &Report, out: &mut String) {
    let has_several_jobs = report
        .ranks
        .windows(2)
        .any(|pair| pair[0].job != pair[1].job);
    let mut bars = Vec::new();
    for rank in &report.ranks {
        let mut label = match &rank.job {
            Some(job) if has_several_jobs => format!("{job} rank {}", rank.rank),
            _ => format!("rank {}", rank.rank),
        };
        if rank.straggler {
            label.push_str(" (straggler)");
        }
        let totals = rank.totals;
        let lanes = [totals.compute_ns, totals.collective_ns, totals.copy_ns];
        bars.push((label, lanes));
    }
    plot_bars(out, bars);
}
