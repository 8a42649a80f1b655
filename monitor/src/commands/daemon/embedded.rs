//! A daemon without store or metrics, on a thread of `monitor top`.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::server::Server;
use super::watcher::Watcher;
use crate::runtime::options::{BudgetFlag, ProbeFlags, StoreFlags};
use crate::runtime::socket::SocketLock;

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
        let (claim, folder) = if let Ok(claim) = SocketLock::take(socket) {
            (claim, None)
        } else {
            let folder = tempfile::tempdir()?;
            (
                SocketLock::take(&folder.path().join("socket"))?,
                Some(folder),
            )
        };
        let (socket, needs_probes) = (claim.path.clone(), folder.is_some());
        let (stop, stopped) = oneshot::channel();
        let (ready, is_ready) = std::sync::mpsc::channel();
        let set_up = move || {
            let defaults = Defaults::try_parse_from(["monitor"])?;
            let watcher = Watcher::start(
                claim,
                None,
                &defaults.store,
                &defaults.probes,
                &defaults.budget,
            )?;
            if let Some(reason) = watcher.probe_failure().filter(|_| needs_probes) {
                bail!("{reason}");
            }
            Ok((Server::bind(watcher, None)?, super::event_loop()?))
        };
        let thread = std::thread::Builder::new()
            .name("collector".to_owned())
            .spawn(move || match set_up() {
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

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
