//! Which processes a collector watches.

use std::path::PathBuf;

use crate::identity;
use crate::listener::Peer;

/// The processes to watch.
#[derive(Clone, Debug)]
pub enum Scope {
    /// Those that this process starts, and their descendants. Their environment names this socket.
    Descendants(PathBuf),
    /// One that is already running.
    Process(i32),
    /// All.
    Host,
}

impl Scope {
    /// Like [`Self::covers`], as far as the pid alone tells. It never blocks.
    pub(crate) fn may_cover(&self, pid: i32) -> bool {
        matches!(self, Self::Descendants(_)) || self.covers(pid)
    }

    /// Whether a process is to be watched. It may block.
    pub(crate) fn covers(&self, pid: i32) -> bool {
        match self {
            Self::Descendants(socket) => identity::is_ours(pid, socket),
            Self::Process(only) => pid == *only,
            // NVML loads libcuda into the monitor.
            Self::Host => pid as u32 != std::process::id(),
        }
    }

    /// Whether a hook that connects is served. It may block.
    pub(crate) fn welcomes(&self, peer: Peer) -> bool {
        // Another service may have started a worker for the job, and passed on the job's variables.
        let is_same_user =
            matches!(self, Self::Descendants(_)) && peer.uid == rustix::process::geteuid().as_raw();
        is_same_user || self.covers(peer.pid)
    }
}
