//! The `monitor` command.

mod fields;
mod hook_file;
mod injection;
mod log;
mod options;
mod run;
mod table;
mod units;
mod writer;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// An always-on, low-overhead monitor for GPUs.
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
    Run(Box<run::Arguments>),
    /// List the CUPTI record kinds and fields that --kinds and --fields take
    Fields(fields::Arguments),
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == run::witness::NAME) {
        return ExitCode::from(u8::from(run::witness::serve().is_err()));
    }
    let cli = Cli::parse();
    log::init(cli.verbose);
    let (result, failure) = match cli.command {
        Command::Run(arguments) => (run::run(&arguments), run::OWN_FAILURE),
        Command::Fields(arguments) => (fields::run(&arguments), 2),
    };
    result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::from(failure)
    })
}
