//! `monitor pause` and `monitor resume`: tell the daemon to stop or restart watching.

use std::process::ExitCode;

use anyhow::Result;

use crate::format::table;
use crate::runtime::client;
use crate::runtime::control::Request;
use crate::runtime::options::SocketFlag;

pub fn run(socket: &SocketFlag, request: Request) -> Result<ExitCode> {
    let snapshot = client::ask(&socket.socket, request)?;
    table::print(if snapshot.paused {
        "paused: no process is probed or recorded until `monitor resume`\n"
    } else {
        "watching\n"
    })?;
    Ok(ExitCode::SUCCESS)
}
