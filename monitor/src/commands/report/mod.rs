//! `monitor report`.

mod findings;
mod hang;
mod html;
mod plots;
mod sections;
mod telemetry;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use monitor_analysis::report::{DeviceId, Report};
use monitor_core::text::printable;
use monitor_store::read::Reader;
use serde::Serialize;

use self::findings::Finding;
use crate::format::output::Draft;
use crate::format::table::{self, elide};
use crate::format::time_format;
use crate::format::units;
use crate::runtime::reading::{Bar, FilterFlags, nothing_in};

/// Of a name in a table on a terminal.
const NAME_WIDTH: usize = monitor_core::name::LABEL_WIDTH;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folders that -o was given
    #[arg(required = true, value_name = "DIR")]
    stores: Vec<PathBuf>,
    /// Print JSON, with times in integer nanoseconds
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page with plots
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "report.html")]
    html: Option<PathBuf>,
    /// How many rows each list has
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Serialize)]
struct Answer {
    findings: Vec<Finding>,
    #[serde(flatten)]
    report: Report,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (filter, bar, top) = (
        arguments.filter.filter()?,
        Bar::new().catching_signals(),
        arguments.top as usize,
    );
    let page = arguments
        .html
        .as_deref()
        .map(|path| Draft::file(path, true))
        .transpose()?;
    let reader = Reader::open(&arguments.stores, &filter, &bar)?;
    // The findings must not depend on how much is listed.
    let mut report = Report::of(&reader, top.max(findings::LOOKED_AT))?;
    let mut findings = findings::of(&report);
    report.kernels.truncate(top);
    report.ranges.truncate(top);
    // The text lists no gap of start-up, so it is given others in their place.
    let mut later = 0;
    report.gaps.retain(|gap| {
        later += usize::from(arguments.json || !gap.start_up);
        later <= top
    });
    report.calls.truncate(top);
    if report.is_empty() {
        let text = nothing_in(&reader, &filter, "call, device work or sample")?;
        findings.insert(
            0,
            Finding {
                kind: "empty_window",
                text: format!("T{}.", &text[1..]),
            },
        );
    }
    let answer = Answer { findings, report };
    if let Some(page) = page {
        page.finish(html::render(&answer, top).as_bytes())?;
    }
    table::print(&if arguments.json {
        crate::format::json::to_json(&answer, true) + "\n"
    } else {
        text(&answer, top)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn text(Answer { findings, report }: &Answer, top: usize) -> String {
    let mut out = headline(report)
        .map(|line| line + "\n\n")
        .unwrap_or_default();
    out.push_str(if findings.is_empty() {
        "No findings.\n"
    } else {
        "Findings\n"
    });
    for finding in findings {
        let _ = writeln!(out, "- {}", printable(&finding.text));
    }
    out.push('\n');
    for section in sections::of(report, top, NAME_WIDTH) {
        let _ = writeln!(
            out,
            "{}{}",
            section.title,
            section
                .note
                .map(|note| format!(" ({note})"))
                .unwrap_or_default()
        );
        section.table.write(&mut out);
    }
    out.truncate(out.trim_end().len());
    out + "\n"
}

fn headline(report: &Report) -> Option<String> {
    let ((start, end), rows) = (report.start_ns.zip(report.end_ns)?, &report.rows);
    let counts = [
        (rows.kernels, "kernel", "kernels"),
        (rows.copies, "copy", "copies"),
        (rows.memsets, "memset", "memsets"),
        (rows.calls, "call", "calls"),
    ];
    let counts = counts.map(|(count, one, many)| units::counted(count, one, many));
    Some(format!(
        "{} from {}: {}",
        units::duration(end - start),
        time_format::show_zoned(start),
        counts.join(", ")
    ))
}

/// `rank 3 (pid 812)`, with the host if there are several.
fn process_label(report: &Report, key: i64) -> String {
    let Some((process, pid)) = report
        .process(key)
        .and_then(|process| Some((process, process.pid?)))
    else {
        return format!("process {key}");
    };
    let has_others = report
        .processes
        .iter()
        .any(|other| other.process.host != process.host);
    let pid = if has_others {
        format!("pid {pid} on {}", process.host)
    } else {
        format!("pid {pid}")
    };
    process
        .rank
        .map_or(pid.clone(), |rank| format!("rank {rank} ({pid})"))
}

/// `GPU 0`, with the host and the vendor if there are several.
fn device_label(report: &Report, id: &DeviceId) -> String {
    let others = || {
        report
            .devices
            .iter()
            .map(|other| &other.id)
            .chain(report.telemetry.iter().map(|series| &series.device))
    };
    let vendor = id
        .vendor
        .as_deref()
        .filter(|_| others().any(|other| other.vendor != id.vendor));
    let host = Some(id.host.as_str()).filter(|_| others().any(|other| other.host != id.host));
    let index = id
        .device
        .map_or_else(|| "GPU ?".to_owned(), |index| format!("GPU {index}"));
    host.into_iter()
        .chain(vendor)
        .chain([index.as_str()])
        .collect::<Vec<_>>()
        .join(" ")
}

fn name(text: &str) -> String {
    elide(text, NAME_WIDTH)
}
