//! `monitor dump`, `pause` and `resume`.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use monitor_core::text::printable;
use monitor_live::snapshot::{Process, Snapshot, State};

use crate::commands::top;
use crate::format::table::{self, Table, elide};
use crate::format::units::{count, duration};
use crate::runtime::client;
use crate::runtime::control::{Detail, Request};
use crate::runtime::options::SocketFlag;

#[derive(clap::Args)]
pub struct Dump {
    /// Only this process
    pid: Option<i32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: SocketFlag,
}

pub fn switch(socket: &SocketFlag, request: Request) -> Result<ExitCode> {
    let paused = client::ask(&socket.socket, request)?.paused;
    table::print(if paused {
        "paused: no process is probed or recorded until `monitor resume`\n"
    } else {
        "watching\n"
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn dump(arguments: &Dump) -> Result<ExitCode> {
    let mut snapshot = client::ask(&arguments.socket.socket, Request::Snapshot(Detail::None))?;
    if let Some(pid) = arguments.pid {
        snapshot.processes.retain(|process| process.pid == pid);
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
        crate::format::json::to_json(&snapshot, true) + "\n"
    } else {
        render(&snapshot)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn render(snapshot: &Snapshot) -> String {
    let mut out = String::new();
    snapshot
        .processes
        .iter()
        .for_each(|process| describe(process, &mut out));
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

fn describe(process: &Process, out: &mut String) {
    let known = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
    let number = |value: Option<u32>| known(value.map(|value| value.to_string()));
    let waited = known(process.waited_ns.map(duration));
    let state = match process.state {
        State::Stalled => format!("STALLED for {waited}"),
        State::Waiting => format!("waiting for {waited}"),
        State::Unknown => "unknown, as it has done nothing since it was found".to_owned(),
        State::Running => "running".to_owned(),
        State::Idle => "idle".to_owned(),
    };
    let rank = process
        .rank
        .map(|rank| format!(", rank {rank}"))
        .unwrap_or_default();
    let _ = writeln!(
        out,
        "pid {}{rank}: {state}: {}",
        process.pid,
        elide(&process.command, 80)
    );
    if let Some(stuck) = process
        .stuck
        .as_ref()
        .and_then(|stuck| top::stuck_in(stuck, 160))
    {
        let _ = writeln!(out, "{}", printable(&stuck));
    }
    let reason = process
        .coverage_reason
        .as_ref()
        .map(|reason| format!(" ({})", printable(reason)))
        .unwrap_or_default();
    let _ = writeln!(out, "coverage {}{reason}\n", printable(&process.coverage));

    let mut calls = Table::new(&["  Thread>", "Is in", "For>", "Stream>"]);
    for call in &process.open_calls {
        calls.row([
            call.tid.to_string(),
            call.api.clone(),
            duration(call.age_ns),
            number(call.stream),
        ]);
    }
    calls.write(out);
    let is_held_back = process
        .stuck
        .as_ref()
        .is_some_and(|stuck| stuck.hides_others);
    let last_heading = if is_held_back {
        "Last reported kernel"
    } else {
        "Last finished kernel"
    };
    let mut streams = Table::new(&[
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
        streams.row([
            number(stream.device),
            number(stream.stream),
            count(stream.outstanding),
            known(stream.oldest_outstanding_ns.map(duration)),
            known(
                last.and_then(|last| last.name.as_deref())
                    .map(|name| elide(name, 60)),
            ),
            known(last.map(|last| duration(last.duration_ns))),
            known(last.map(|last| duration(last.age_ns) + " ago")),
        ]);
    }
    streams.write(out);
}
