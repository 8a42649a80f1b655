//! A daemon without store or metrics, on a thread of `monitor top`.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::runtime::daemon::{DaemonState, Server};
use crate::runtime::event_loop;
use crate::runtime::options::{BudgetFlag, ProbeFlags, StoreFlags};
use crate::runtime::paths;
use crate::runtime::socket::SocketLock;

const SOCKET_NAME: &str = "socket";

#[derive(Parser)]
struct Defaults {
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    budget: BudgetFlag,
}

pub struct Embedded {
    socket: PathBuf,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _folder: Option<TempDir>,
}

impl Embedded {
    /// Collects through the daemon's socket if that is free, and otherwise through probes alone.
    pub fn start(socket: &Path) -> Result<Self> {
        let (lock, folder) = if let Ok(lock) = SocketLock::take(socket) {
            (lock, None)
        } else {
            let folder = folder_for_socket()?;
            (
                SocketLock::take(&folder.path().join(SOCKET_NAME))?,
                Some(folder),
            )
        };
        let socket = lock.path.clone();
        // No hook knows of a socket in a temporary folder.
        let needs_probes = folder.is_some();
        let (stop, stopped) = oneshot::channel();
        let (ready, is_ready) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("collector".to_owned())
            .spawn(move || match set_up(lock, needs_probes) {
                Err(error) => drop(ready.send(Err(error))),
                Ok((server, runtime)) => {
                    let _ = ready.send(Ok(()));
                    let _ = server.serve(&runtime, async { drop(stopped.await) });
                }
            })?;
        is_ready.recv().context("the collector failed to start")??;
        Ok(Self {
            socket,
            running: Some((stop, thread)),
            _folder: folder,
        })
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }
}

/// A temporary folder, which is in `/tmp` if `TMPDIR` is too long for a socket.
fn folder_for_socket() -> std::io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    if paths::daemon_socket(folder.path().join(SOCKET_NAME)).is_ok() {
        return Ok(folder);
    }
    tempfile::tempdir_in("/tmp")
}

fn set_up(lock: SocketLock, needs_probes: bool) -> Result<(Server, Runtime)> {
    let Defaults {
        store,
        probes,
        budget,
    } = Defaults::try_parse_from(["monitor"])?;
    let state = DaemonState::start(lock, None, &store, &probes, &budget)?;
    if needs_probes && let Some(reason) = state.probe_failure() {
        bail!("{reason}");
    }
    Ok((Server::bind(state, None)?, event_loop::new()?))
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
