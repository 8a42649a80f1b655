//! `monitor dump`: prints the verdict on each job that hangs, and each process's open calls,
//! the last kernel of each stream and its Python stacks.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use monitor_core::text::printable;
use monitor_live::snapshot::{Process, Snapshot, State};

use crate::format::json::to_json;
use crate::format::stall::{stuck_in, verdict};
use crate::format::table::{self, Table, elide, or_dash};
use crate::format::units::{count, duration};
use crate::runtime::client;
use crate::runtime::control::{Detail, Request};
use crate::runtime::options::SocketFlag;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this process
    pid: Option<i32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: SocketFlag,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut snapshot = client::ask(&arguments.socket.socket, Request::Snapshot(Detail::None))?;
    if let Some(pid) = arguments.pid {
        snapshot.processes.retain(|process| process.pid == pid);
        snapshot.jobs.retain(|job| job.has_process(pid));
        if snapshot.processes.is_empty() {
            let why = if snapshot.paused {
                "the daemon is paused"
            } else {
                "it has no GPU library mapped, has ended, or is another user's"
            };
            bail!("process {pid} is not watched: {why}");
        }
    }
    snapshot
        .processes
        .sort_by_key(|process| (process.state, process.pid));
    table::print(&if arguments.json {
        to_json(&snapshot, true) + "\n"
    } else {
        render(&snapshot)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn render(snapshot: &Snapshot) -> String {
    let mut out = String::new();
    for job in &snapshot.jobs {
        if let Some(text) = verdict(job) {
            let _ = writeln!(out, "{}\n", printable(&text));
        }
    }
    for process in &snapshot.processes {
        describe(process, &mut out);
        open_calls(process).write(&mut out);
        streams(process).write(&mut out);
        python_threads(process, &mut out);
    }
    if snapshot.processes.is_empty() {
        out += if snapshot.paused {
            "The daemon is paused.\n"
        } else {
            "No GPU process is running.\n"
        };
    }
    if snapshot.hidden_processes > 0 {
        let _ = writeln!(out, "Other users have {} more.", snapshot.hidden_processes);
    }
    out
}

/// The lines above a process's tables: its state, where it is stuck, and its coverage.
fn describe(process: &Process, out: &mut String) {
    let waited = or_dash(process.waited_ns.map(duration));
    let state = match process.state {
        State::Stalled => format!("STALLED for {waited}"),
        State::Waiting => format!("waiting for {waited}"),
        State::Unknown => "unknown, as it has done nothing since it was found".to_owned(),
        State::Running => "running".to_owned(),
        State::Idle => "idle".to_owned(),
    };
    let _ = write!(out, "pid {}", process.pid);
    if let Some(rank) = process.rank {
        let _ = write!(out, ", rank {rank}");
    }
    let _ = writeln!(out, ": {state}: {}", elide(&process.command, 80));
    if let Some(stuck) = &process.stuck
        && let Some(text) = stuck_in(stuck, 160)
    {
        let _ = writeln!(out, "{}", printable(&text));
    }
    let _ = write!(out, "coverage {}", printable(&process.coverage));
    if let Some(reason) = &process.coverage_reason {
        let _ = write!(out, " ({})", printable(reason));
    }
    out.push_str("\n\n");
}

fn open_calls(process: &Process) -> Table {
    let mut table = Table::new(&["  Thread>", "Is in", "For>", "Stream>"]);
    for call in &process.open_calls {
        table.row([
            call.tid.to_string(),
            call.api.clone(),
            duration(call.age_ns),
            or_dash(call.stream),
        ]);
    }
    table
}

fn python_threads(process: &Process, out: &mut String) {
    for thread in process.python.iter().flat_map(|python| &python.threads) {
        let tid = thread.tid.map(|tid| format!(" {tid}")).unwrap_or_default();
        let _ = writeln!(out, "  Python thread{tid}, innermost frame first");
        for frame in &thread.frames {
            let text = match &*frame.file {
                "" => frame.function.clone(),
                file => format!("{file}:{} in {}", frame.line, frame.function),
            };
            let _ = writeln!(out, "    {}", printable(&text));
        }
        out.push('\n');
    }
}

fn streams(process: &Process) -> Table {
    // Later kernels may have finished, with their records held back behind the stuck one's.
    let last_heading = match &process.stuck {
        Some(stuck) if stuck.hides_others => "Last reported kernel",
        _ => "Last finished kernel",
    };
    let mut table = Table::new(&[
        "  GPU>",
        "Stream>",
        "Outstanding>",
        "Oldest>",
        last_heading,
        "Ran>",
        "Ended>",
    ]);
    for stream in &process.streams {
        let last = stream.last_kernel.as_ref();
        let name = last.and_then(|last| last.name.as_deref());
        table.row([
            or_dash(stream.device),
            or_dash(stream.stream),
            count(stream.outstanding),
            or_dash(stream.oldest_outstanding_ns.map(duration)),
            or_dash(name.map(|name| elide(name, 60))),
            or_dash(last.map(|last| duration(last.duration_ns))),
            or_dash(last.map(|last| duration(last.age_ns) + " ago")),
        ]);
    }
    table
}
