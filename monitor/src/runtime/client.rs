//! Asks the daemon, and stands in for it where there is none.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use monitor_live::snapshot::Snapshot;

use crate::commands::daemon::Embedded;
use crate::runtime::control::{Detail, Request, Response};
use crate::runtime::options::SocketFlag;
use crate::runtime::socket::control_path;

const PATIENCE: Duration = Duration::from_secs(20);

/// Where snapshots come from.
pub struct Source {
    socket: PathBuf,
    own: Option<Embedded>,
}

impl Source {
    /// The daemon, or else a collector within this process.
    pub fn open(flag: &SocketFlag) -> Result<Self> {
        if !is_unserved(&flag.socket) {
            return Ok(Self {
                socket: flag.socket.clone(),
                own: None,
            });
        }
        let own = Embedded::start(&flag.socket).with_context(|| {
            format!(
                "{}, and this command cannot collect by itself",
                absent(&flag.socket)
            )
        })?;
        Ok(Self {
            socket: own.socket().to_owned(),
            own: Some(own),
        })
    }

    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    pub fn snapshot(&self, detail: Detail) -> Result<Snapshot> {
        ask(&self.socket, Request::Snapshot(detail))
    }
}

pub fn ask(socket: &Path, request: Request) -> Result<Snapshot> {
    let exchange = || -> io::Result<Response> {
        let mut stream = UnixStream::connect(control_path(socket))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes())?;
        Ok(serde_json::from_reader(BufReader::new(stream))?)
    };
    match exchange() {
        Ok(response) => {
            response.map_err(|refusal| anyhow!("{}", monitor_core::text::printable(&refusal)))
        }
        Err(error) if is_absent(&error) => Err(anyhow!(absent(socket))),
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

fn absent(socket: &Path) -> String {
    format!(
        "no daemon is running on {} (start one with `sudo monitor daemon`, or name another with --socket)",
        socket.display()
    )
}
