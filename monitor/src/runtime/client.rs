//! The client's side of the daemon's control socket.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use monitor_live::snapshot::Snapshot;

use crate::runtime::control::{Request, Response};
use crate::runtime::socket::control_path;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

fn exchange(socket: &Path, request: Request) -> io::Result<Response> {
    let mut stream = UnixStream::connect(control_path(socket))?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    stream.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes())?;
    Ok(serde_json::from_reader(BufReader::new(stream))?)
}

/// Sends a request to the daemon, and returns its state afterwards.
pub fn ask(socket: &Path, request: Request) -> Result<Snapshot> {
    match exchange(socket, request) {
        Ok(response) => {
            response.map_err(|refusal| anyhow!("{}", monitor_core::text::printable(&refusal)))
        }
        Err(error) if is_absent(&error) => Err(anyhow!(no_daemon_message(socket))),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(anyhow!(
            "the daemon on {} does not answer; it may be stopped",
            socket.display()
        )),
        Err(error) => {
            Err(error).with_context(|| format!("cannot ask the daemon on {}", socket.display()))
        }
    }
}

/// Whether no daemon is there at all.
pub fn is_unserved(socket: &Path) -> bool {
    UnixStream::connect(control_path(socket)).is_err_and(|error| is_absent(&error))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

pub fn no_daemon_message(socket: &Path) -> String {
    format!(
        "no daemon is running on {} (start one with `sudo monitor daemon`, or name another with \
         --socket)",
        socket.display()
    )
}
