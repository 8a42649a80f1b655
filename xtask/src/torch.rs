//! The task that runs a command with the real PyTorch on the simulated driver.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use anyhow::Result;

use crate::tools;

#[derive(clap::Args)]
pub struct Torch {
    /// The program and its arguments; `python`, `python3` and `torchrun` are on its path
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Torch {
    /// Becomes the command, so that its status and signals are the task's own.
    pub fn run(self) -> Result<()> {
        let environment = install()?.environment();
        let program = &self.command[0];
        let error = Command::new(program)
            .args(&self.command[1..])
            .envs(environment)
            .exec();
        eprintln!("error: cannot start {}: {error}", program.display());
        // The statuses that a shell gives.
        process::exit(if error.kind() == ErrorKind::NotFound {
            127
        } else {
            126
        })
    }
}

/// The rig's PyTorch, and the tools that it needs.
pub fn install() -> Result<monitor_rig::torch::Torch> {
    tools::need(&[tools::GCC, tools::PIP, tools::PYTHON_HEADERS])?;
    monitor_rig::torch::Torch::build()
}
