//! `monitor completions` and `monitor man`, both made from the flags.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell. For bash: source <(monitor completions bash)
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// The folder for monitor.1 and a page for each command
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn completions(arguments: &Completions, mut command: Command) -> Result<ExitCode> {
    // In memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "monitor", &mut script);
    crate::format::table::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(Man { output }: &Man, command: Command) -> Result<ExitCode> {
    std::fs::create_dir_all(output)
        .and_then(|()| clap_mangen::generate_to(command.disable_help_subcommand(true), output))
        .with_context(|| format!("cannot write to {}", output.display()))?;
    Ok(ExitCode::SUCCESS)
}
