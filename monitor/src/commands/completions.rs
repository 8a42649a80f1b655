//! `monitor completions`: prints a shell's completion script, generated from the flags.

use std::process::ExitCode;

use anyhow::Result;
use clap::Command;

use crate::format::table;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell. For bash: source <(monitor completions bash)
    shell: clap_complete::Shell,
}

pub fn run(arguments: &Arguments, mut command: Command) -> Result<ExitCode> {
    // In memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "monitor", &mut script);
    table::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}
