//! Draws each job's ranks against time. A cell is as dark as the share of its time for which the other
//! ranks waited for that one.

use std::fmt::Write;

use monitor_analysis::report::{Rank, Report};

use super::plots::start_of_step;
use crate::format::table::markup;
use crate::format::units::percent;

/// A fainter cell would not show, and a job of many ranks has very many.
const LEAST_SHARE: f64 = 0.02;
const MAX_JOBS: usize = 8;
const ROW_PIXELS: usize = 20;
const MAX_PIXELS: usize = 1024;

pub fn write(report: &Report, out: &mut String) {
    let matched: Vec<_> = report
        .ranks
        .iter()
        .filter(|rank| rank.late_ns.is_some())
        .collect();
    let mut jobs: Vec<_> = matched.chunk_by(|a, b| a.job == b.job).collect();
    jobs.sort_by_key(|ranks| !ranks.iter().any(|rank| rank.straggler));
    let lengths = report.devices.iter().map(|device| device.timeline.len());
    let steps = lengths.max().unwrap_or(1);
    for ranks in jobs.into_iter().take(MAX_JOBS) {
        let pixels = (ranks.len() * ROW_PIXELS).min(MAX_PIXELS);
        // Where the rows are too low for a label each, only the first and the last have one.
        let every = if ranks.len() * ROW_PIXELS > MAX_PIXELS {
            ranks.len() - 1
        } else {
            1
        };
        out.push_str("<div class=plot>\n<div class=heat-ranks>");
        for rank in ranks.iter().step_by(every) {
            let _ = write!(out, "<span>rank {}</span>", rank.rank);
        }
        let _ = write!(
            out,
            "</div><svg class=heat style=\"height:{pixels}px\" viewBox=\"0 0 {steps} {}\" \
             preserveAspectRatio=none role=img aria-label=\"Heat map of ranks against time\">",
            ranks.len()
        );
        for (row, rank) in ranks.iter().enumerate() {
            write_row(report, rank, row, out);
        }
        let job = ranks[0]
            .job
            .as_ref()
            .map(|job| format!(" of job {}", markup(job)));
        let _ = writeln!(
            out,
            "</svg>\n<div></div><div class=axis><span>{}</span><span class=\"key collective\">the \
             other ranks{} wait for this one</span><span>{}</span></div>\n</div>",
            start_of_step(report, 0),
            job.unwrap_or_default(),
            start_of_step(report, steps)
        );
    }
}

fn write_row(report: &Report, rank: &Rank, row: usize, out: &mut String) {
    for (step, late_ns) in &rank.late_by_step {
        let share = (*late_ns as f64 / report.timeline_step_ns as f64).min(1.0);
        if share >= LEAST_SHARE {
            let _ = write!(
                out,
                "<rect class=collective x={step} y={row} width=1 height=1 opacity={share:.2}>\
                 <title>{}: rank {} is late for {}</title></rect>",
                start_of_step(report, *step),
                rank.rank,
                percent(share, 1.0)
            );
        }
    }
}
