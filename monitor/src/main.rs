//! The `monitor` command.

mod commands;
mod format;
mod runtime;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    aie, daemon, diff, doctor, dump, env, export, fields, lab, manual, query, record, report, run,
    top,
};
use crate::runtime::control::Request;
use crate::runtime::options::SocketFlag;
use crate::runtime::{limits, log};

/// An always-on, low-overhead monitor for GPUs and NPUs.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also log what the monitor is doing
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command and its children under watch, then print a summary to stderr
    Run(run::Arguments),
    /// Record a process that is already running
    Record(record::Arguments),
    /// Watch every GPU process on this host, until stopped
    Daemon(daemon::Arguments),
    /// Print the `export` lines that put the hook into a job, for the daemon
    Env(env::Arguments),
    /// Show what the GPUs and their processes are doing
    Top(top::Arguments),
    /// Print each process's open calls and the last kernel of each stream
    Dump(dump::Dump),
    /// Take all probes off and stop recording, without stopping the daemon
    Pause(SocketFlag),
    /// Undo `pause`
    Resume(SocketFlag),
    /// Say what happened in a recording, starting with what stands out
    Report(report::Arguments),
    /// Say which kernels changed between two recordings, or two windows of one
    Diff(diff::Arguments),
    /// Run SQL over a recording's tables
    Query(query::Arguments),
    /// Write a window of a recording in another form
    Export(export::Arguments),
    /// Switch a job that `run --serialize` has started (AMD only)
    Serialize(lab::serialize::Arguments),
    /// Run a command and capture the arguments of one of its kernels
    Snapshot(lab::snapshot::Arguments),
    /// Say whether the outputs of two snapshots agree
    Compare(lab::compare::Arguments),
    /// Decode the trace buffer of an AMD NPU's tiles
    Aie(aie::Arguments),
    /// List the CUPTI record kinds and fields that --kinds and --fields take
    Fields(fields::Arguments),
    /// Try all that the monitor needs on this host, or explain a process's coverage, and say what to mend
    Doctor(doctor::Arguments),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::Man),
}

fn main() -> ExitCode {
    if std::env::args_os()
        .next()
        .is_some_and(|name| name == run::witness::NAME)
    {
        return ExitCode::from(u8::from(run::witness::serve().is_err()));
    }
    let cli = Cli::parse();
    log::init(cli.verbose);
    // SAFETY: no thread has been started.
    let inherited = unsafe { limits::apply(matches!(cli.command, Command::Query(_))) };
    let failure = if matches!(cli.command, Command::Run(_)) {
        run::OWN_FAILURE
    } else {
        2
    };
    dispatch(&cli.command, inherited).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::from(failure)
    })
}

fn dispatch(command: &Command, inherited: limits::Inherited) -> Result<ExitCode> {
    match command {
        Command::Run(arguments) => run::run(arguments, inherited),
        Command::Record(arguments) => record::run(arguments),
        Command::Daemon(arguments) => {
            let words = arguments
                .config
                .as_deref()
                .map(|file| daemon::with_file(std::env::args_os().collect(), file));
            match words
                .transpose()?
                .map(|words| Cli::parse_from(words).command)
            {
                Some(Command::Daemon(with_file)) => daemon::run(&with_file),
                _ => daemon::run(arguments),
            }
        }
        Command::Env(arguments) => env::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Dump(arguments) => dump::dump(arguments),
        Command::Pause(socket) => dump::switch(socket, Request::Pause),
        Command::Resume(socket) => dump::switch(socket, Request::Resume),
        Command::Report(arguments) => report::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Query(arguments) => query::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Serialize(arguments) => lab::serialize::switch(arguments),
        Command::Snapshot(arguments) => lab::snapshot::run(arguments, inherited),
        Command::Compare(arguments) => lab::compare::run(arguments),
        Command::Aie(arguments) => aie::run(arguments),
        Command::Fields(arguments) => fields::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Completions(arguments) => manual::completions(arguments, Cli::command()),
        Command::Man(arguments) => manual::man(arguments, Cli::command()),
    }
}
