//! The summary as text.

use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;

use monitor_analysis::units::at_least;
use monitor_core::name::LABEL_WIDTH;
use monitor_core::rows::{Call, Coverage};
use monitor_core::text::printable;
use monitor_live::summary::{Summary, WorkTotal};

use super::{End, Run, omissions};
use crate::format::table::{Table, elide, or_dash};
use crate::format::units::{bytes, count, duration, percent};

const MAX_PROCESSES: usize = 16;
const MAX_KERNELS: usize = 10;
const MAX_WAITS: usize = 6;
const COMMAND_WIDTH: usize = 48;

pub fn render(run: &Run<'_>, totals: &Summary) -> String {
    let end = match run.end {
        End::Recorded(pid) => format!("recorded process {pid} for"),
        End::Command(status) => match status.code() {
            Some(code) => format!("the command exited with status {code} after"),
            None => format!(
                "the command was ended by signal {} after",
                status.signal().unwrap_or(0)
            ),
        },
    };
    let omissions = omissions::of(totals);
    let mut out = String::new();
    if !omissions.is_empty() {
        let _ = writeln!(
            out,
            "monitor: incomplete: {}. Totals and busy shares may be too low.",
            omissions.join("; ")
        );
    }
    let _ = write!(
        out,
        "monitor: {end} {}",
        duration(run.elapsed.as_nanos() as i64)
    );
    if totals.processes.is_empty() {
        out += "; no process was seen to use a GPU\n";
        if let Some(reason) = &run.probe_failure {
            let _ = writeln!(
                out,
                "monitor: only a process that loads the hook could have been seen: {reason}"
            );
        }
        return out;
    }
    out += "\n\n";
    processes(totals, &mut out);
    devices(totals, omissions.is_empty(), &mut out);
    kernels(totals, &mut out);
    transfers(totals, &mut out);
    waits(totals, &mut out);
    calls(totals, &mut out);
    stall(totals, &mut out);
    health(totals, &mut out);
    if run.is_serialized {
        out += "Serialised kernels ran one at a time, so gaps and overlaps are not the program's \
            own\n";
    }
    let _ = match run.output {
        Some(folder) => writeln!(out, "Tables     {}", printable(&folder.to_string_lossy())),
        None => writeln!(out, "Tables     not kept; -o DIR writes them as Parquet"),
    };
    out
}

fn processes(totals: &Summary, out: &mut String) {
    let has_ranks = totals
        .processes
        .iter()
        .any(|process| process.rank.is_some());

    let headings = ["Pid>", "Rank>", "Coverage", "Traced by", "Command"];
    let mut table = Table::new(&shown(headings, has_ranks));
    for process in totals.processes.iter().take(MAX_PROCESSES) {
        let cells = [
            process.id.pid.to_string(),
            or_dash(process.rank),
            process.coverage.as_str().to_owned(),
            elide(process.library_version.as_deref().unwrap_or("-"), 20),
            elide(&process.command, COMMAND_WIDTH),
        ];
        table.row(shown(cells, has_ranks));
    }
    if let Some(more @ 1..) = totals.processes.len().checked_sub(MAX_PROCESSES) {
        let short = totals.processes[MAX_PROCESSES..]
            .iter()
            .filter(|process| process.coverage != Coverage::Full)
            .count();
        let more = format!("and {more} more, {short} of them without full coverage");
        table.row(shown(
            [
                String::new(),
                String::new(),
                String::new(),
                String::new(),
                more,
            ],
            has_ranks,
        ));
    }
    table.write(out);
    let reasons: std::collections::BTreeSet<_> = totals
        .processes
        .iter()
        .filter_map(|process| Some((process.coverage, process.coverage_reason.as_deref()?)))
        .collect();
    for (coverage, reason) in reasons.iter().take(MAX_PROCESSES) {
        let _ = writeln!(
            out,
            "Coverage is `{}`: {}",
            coverage.as_str(),
            printable(reason)
        );
    }
    if !reasons.is_empty() {
        out.push('\n');
    }
}

/// The cells of a row of processes, without the column of ranks if no process has one.
fn shown<T>(cells: [T; 5], has_ranks: bool) -> Vec<T> {
    let mut cells = Vec::from(cells);
    if !has_ranks {
        cells.remove(1);
    }
    cells
}

fn devices(totals: &Summary, is_complete: bool, out: &mut String) {
    let mut table = Table::new(&["GPU>", "Name", "Busy>", "Share>", "First to last work>"]);
    for total in &totals.devices {
        let busy = total.busy;
        let device = total.device.as_ref();
        let may_lack_rows = !(busy.exact && is_complete);
        table.row([
            device.map_or("?".to_owned(), |device| device.device.to_string()),
            elide(
                device
                    .and_then(|device| device.name.as_deref())
                    .unwrap_or("unknown"),
                32,
            ),
            at_least(duration(busy.busy_ns), may_lack_rows),
            at_least(
                percent(busy.busy_ns as f64, busy.span_ns as f64),
                may_lack_rows,
            ),
            duration(busy.span_ns),
        ]);
    }
    table.write(out);
}

fn name(work: &WorkTotal) -> String {
    elide(work.name.as_deref().unwrap_or("(no name)"), LABEL_WIDTH)
}

fn kernels(totals: &Summary, out: &mut String) {
    let kernels: Vec<_> = totals.work.iter().filter(|work| work.is_kernel).collect();
    let all_ns = kernels.iter().map(|work| work.total_ns as f64).sum();
    let mut table = Table::new(&["Kernel", "Count>", "Total>", "Share>", "Longest>", "Class"]);

    let (top, rest) = kernels.split_at(kernels.len().min(MAX_KERNELS));
    for work in top {
        table.row(kernel_row(
            name(work),
            work.class.as_deref(),
            &[work],
            all_ns,
        ));
    }
    if !rest.is_empty() {
        table.row(kernel_row(
            format!("{} more", rest.len()),
            None,
            rest,
            all_ns,
        ));
    }
    table.write(out);
}

/// One row for a group of kernels. `all_ns` is the time of all kernels.
fn kernel_row(name: String, class: Option<&str>, group: &[&WorkTotal], all_ns: f64) -> [String; 6] {
    let total_ns = group
        .iter()
        .map(|work| work.total_ns)
        .fold(0, i64::saturating_add);
    let longest = group.iter().filter_map(|work| work.max_ns).max();
    let launches = group.iter().map(|work| work.count as u64).sum();
    [
        name,
        count(launches),
        known(longest.map(|_| total_ns)),
        percent(total_ns as f64, all_ns),
        known(longest),
        class.unwrap_or_default().to_owned(),
    ]
}

fn transfers(totals: &Summary, out: &mut String) {
    let mut table = Table::new(&["Copy or memset", "Count>", "Total>", "Bytes>", "Rate>"]);
    for work in totals.work.iter().filter(|work| !work.is_kernel) {
        let rate = if work.total_ns > 0 {
            bytes(work.bytes as f64 * 1e9 / work.total_ns as f64) + "/s"
        } else {
            "-".to_owned()
        };
        table.row([
            name(work),
            count(work.count as u64),
            known(work.max_ns.map(|_| work.total_ns)),
            bytes(work.bytes as f64),
            rate,
        ]);
    }
    table.write(out);
}

fn waits(totals: &Summary, out: &mut String) {
    let mut calls: Vec<_> = totals
        .calls
        .iter()
        .filter(|(api, total)| api.api().class.can_block() && total.max_ns.is_some())
        .collect();
    calls.sort_by_key(|(_, total)| std::cmp::Reverse(total.total_ns));
    let mut table = Table::new(&["Host waited in", "Count>", "Total>", "Longest>"]);
    for (api, total) in calls.into_iter().take(MAX_WAITS) {
        table.row([
            api.api().name.clone(),
            count(total.count),
            duration(total.total_ns),
            known(total.max_ns),
        ]);
    }
    table.write(out);
}

fn caller(call: &Call) -> String {
    format!(
        "{} in pid {}, thread {}",
        call.caller.api.api().name,
        call.process.pid,
        call.caller.tid
    )
}

fn calls(totals: &Summary, out: &mut String) {
    let mut all = 0;
    let mut launches = 0;
    for (api, total) in &totals.calls {
        all += total.count;
        if api.api().class.is_launch() {
            launches += total.count;
        }
    }
    let _ = writeln!(
        out,
        "Calls      {}, of which {} launches",
        count(all),
        count(launches)
    );

    if let Some(call) = &totals.first_failure {
        let failed = count(totals.calls.values().map(|total| total.failed).sum());
        let _ = writeln!(
            out,
            "Failed     {failed}; the first with {} from {}",
            call.error().unwrap_or_default(),
            caller(call)
        );
    }
    if let Some(call) = &totals.never_returned {
        let _ = writeln!(out, "No return  {}", caller(call));
    }
}

fn stall(totals: &Summary, out: &mut String) {
    let Some(stall) = &totals.stall else {
        return;
    };
    let _ = write!(
        out,
        "Stalled    pid {} for {}",
        stall.process.pid,
        duration(stall.duration_ns())
    );
    if let Some(stuck) = &stall.stuck
        && let Some(name) = &stuck.name
    {
        let likely = if stuck.candidates > 1 { "likely " } else { "" };
        let _ = write!(out, ", {likely}stuck in {}", printable(&name.label));
    }
    out.push('\n');
}

/// How complete the recording is.
fn health(totals: &Summary, out: &mut String) {
    if totals.activity_rows > 0 {
        let joined = totals.joined_rows;
        let all = totals.activity_rows;
        let _ = writeln!(
            out,
            "Joined     {} of {} device records to their calls ({})",
            count(joined),
            count(all),
            percent(joined as f64, all as f64)
        );
    }
    if totals.untimed_rows > 0 {
        let _ = writeln!(
            out,
            "Untimed    {} device records, which are in no total of time",
            count(totals.untimed_rows)
        );
    }
    if totals.losses.is_empty() {
        out.push_str("Lost       nothing\n");
    }
    for ((stage, reason), lost) in &totals.losses {
        let _ = writeln!(
            out,
            "Lost       {} ({stage}: {reason})",
            lost.map_or("an unknown number".to_owned(), count)
        );
    }
}

fn known(ns: Option<i64>) -> String {
    or_dash(ns.map(duration))
}
