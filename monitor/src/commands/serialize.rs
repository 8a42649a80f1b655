//! `monitor serialize`: switches serialising on or off in a job that `run --serialize` started.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use monitor_wire::env;
use monitor_wire::lab::Switch;

use crate::runtime::lab::OnOff;

#[derive(clap::Args)]
pub struct Arguments {
    /// For the kernels that are launched from now on
    #[arg(value_enum)]
    state: OnOff,
    /// A process of the job [default: the one that this command is run from]
    pid: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let folder = match arguments.pid {
        None => std::env::var_os(env::LAB).map(PathBuf::from),
        Some(pid) => lab_folder_of(pid)?,
    };
    let folder =
        folder.context("give the pid of a process that `monitor run --serialize` has started")?;
    Switch::open(&folder)
        .context("cannot reach the run; it has ended, or is another user's")?
        .set(arguments.state.into());
    Ok(ExitCode::SUCCESS)
}

/// The lab library's folder, from a process's environment.
fn lab_folder_of(pid: u32) -> Result<Option<PathBuf>> {
    let environment = std::fs::read(format!("/proc/{pid}/environ"))
        .with_context(|| format!("cannot look at process {pid}"))?;
    let prefix = format!("{}=", env::LAB);
    let value = environment
        .split(|byte| *byte == 0)
        .find_map(|entry| entry.strip_prefix(prefix.as_bytes()));
    Ok(value.map(|path| OsStr::from_bytes(path).into()))
}
