//! `monitor env`: prints the `export` lines that put the hook into a job.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use monitor_wire::api::LaunchLayer;
use monitor_wire::env;

use crate::runtime::injection::{self, Amd};
use crate::runtime::options::{HookFlags, HookSocketFlag};
use crate::runtime::{hook_file, paths};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    socket: HookSocketFlag,
    /// Put the hook into ROCm programs too. It has not been run on AMD hardware
    #[arg(long)]
    amd: bool,
    /// Where to keep the hook [default: beside the socket, else /var/lib/monitor, else
    /// ~/.cache/monitor]
    #[arg(long, value_name = "DIR")]
    hook_dir: Option<PathBuf>,
    /// The daemon's --launch-layer
    #[arg(long, value_name = "LAYER")]
    launch_layer: Option<LaunchLayer>,
    #[command(flatten)]
    hook: HookFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.hook.selection()?;
    let socket = socket_for_jobs(&arguments.socket.socket)?;
    let hook = hook_file::install(&socket, arguments.hook_dir.as_deref())?;
    if arguments.amd {
        hook_file::check_listable(&hook).with_context(|| {
            format!(
                "--amd needs another --hook-dir than {}",
                hook.with_file_name("").display()
            )
        })?;
    }
    let mut variables = injection::variables(&hook, arguments.amd.then_some(Amd::Preload));
    if let Some(other) = injection::other_cuda_tool() {
        tracing::warn!("{other}");
    }
    variables.push((env::SOCKET, socket.into()));
    if let Some(layer) = arguments.launch_layer {
        variables.push((env::LAUNCH_LAYER, layer.as_str().into()));
    }
    for (name, value) in arguments.hook.environment()? {
        if !value.is_empty() {
            variables.push((name, value));
        }
    }
    let mut script = Vec::new();
    for (name, value) in &variables {
        write!(script, "export {name}=")?;
        script.extend(quoted(value));
        script.push(b'\n');
    }
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// The socket's absolute path, because a job may change its directory.
fn socket_for_jobs(given: &Path) -> Result<PathBuf> {
    let socket = paths::hook_socket(std::path::absolute(given)?)
        .map_err(|cause| anyhow!("jobs need the whole path of {}: {cause}", given.display()))?;
    if let Err(cause) = paths::daemon_socket(given.to_owned()) {
        tracing::warn!("`monitor record` can use this socket, but the daemon cannot: {cause}");
    }
    Ok(socket)
}

/// The value as one word of a POSIX shell.
fn quoted(value: &OsStr) -> Vec<u8> {
    let bytes = value.as_bytes();
    if bytes
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._-,=:".contains(byte))
    {
        return bytes.to_vec();
    }
    let mut word = vec![b'\''];
    for &byte in bytes {
        match byte {
            b'\'' => word.extend(br"'\''"),
            _ => word.push(byte),
        }
    }
    word.push(b'\'');
    word
}
