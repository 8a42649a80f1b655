//! The tables of what the recording covers, and what it lacks.

use std::collections::BTreeMap;

use monitor_analysis::report::{Loss, ProcessTotals, Report};

use super::{Section, or_dash, section};
use crate::format::units::count;

pub fn coverage(report: &Report, top: usize) -> Option<Section> {
    let mut counts = BTreeMap::<_, u64>::new();
    for ProcessTotals { process, .. } in &report.processes {
        let key = (&process.coverage, &process.coverage_reason);
        *counts.entry(key).or_default() += 1;
    }
    let headings = ["Processes>", "Level", "Reason"];
    section("Coverage", headings, counts, top, |(key, processes)| {
        let (level, reason) = key;
        [
            count(processes),
            or_dash(level.clone()),
            or_dash(reason.clone()),
        ]
    })
}

pub fn nulls(report: &Report) -> Option<Section> {
    let mut rows = Vec::new();
    for (stage, what, number) in [
        ("join", "work without its call", report.rows.unjoined),
        ("vendor", "work without its times", report.rows.untimed),
    ] {
        if number > 0 {
            rows.push([stage.to_owned(), what.to_owned(), count(number)]);
        }
    }
    let headings = ["Stage", "What", "Rows>"];
    section("Stored with nulls", headings, rows, 2, |row| row)
}

pub fn losses(report: &Report, top: usize) -> Option<Section> {
    let mut rows = Vec::new();
    for loss in &report.losses {
        rows.push([
            or_dash(loss.stage.clone()),
            or_dash(loss.reason.clone()),
            size(loss),
        ]);
    }
    for file in &report.skipped_files {
        let reason = format!("{}: {}", file.path, file.reason);
        rows.push(["reader".to_owned(), reason, "unknown".to_owned()]);
    }
    if rows.is_empty() && !report.is_empty() && report.incomplete.is_empty() {
        rows.push(["-", "nothing was lost", "0"].map(str::to_owned));
    }
    let headings = ["Stage", "Reason", "Records>"];
    section("Losses", headings, rows, top, |row| row)
}

pub fn left_out(report: &Report, top: usize) -> Option<Section> {
    section(
        "Left out",
        ["Path", "Reason"],
        &report.left_out,
        top,
        |file| [file.path.clone(), file.reason.clone()],
    )
}

fn size(loss: &Loss) -> String {
    let mut parts = Vec::new();
    if loss.count > 0 {
        parts.push(count(loss.count as u64));
    }
    if loss.of_unknown_size > 0 {
        parts.push("unknown".to_owned());
    }
    parts.join(" + ")
}
