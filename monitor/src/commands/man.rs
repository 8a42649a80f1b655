//! `monitor man`: writes the man pages, generated from the flags.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for monitor.1 and a page for each command
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(Arguments { output }: &Arguments, command: Command) -> Result<ExitCode> {
    std::fs::create_dir_all(output)
        .and_then(|()| clap_mangen::generate_to(command.disable_help_subcommand(true), output))
        .with_context(|| format!("cannot write to {}", output.display()))?;
    Ok(ExitCode::SUCCESS)
}
