//! Where `top` gets its snapshots: from the daemon, or else from a collector of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use monitor_live::snapshot::Snapshot;

use super::embedded::Embedded;
use crate::runtime::client;
use crate::runtime::control::{Detail, Request};

pub struct Source {
    socket: PathBuf,
    embedded: Option<Embedded>,
}

impl Source {
    pub fn open(socket: &Path) -> Result<Self> {
        if !client::is_unserved(socket) {
            return Ok(Self {
                socket: socket.to_owned(),
                embedded: None,
            });
        }
        let embedded = Embedded::start(socket).with_context(|| {
            let no_daemon = client::no_daemon_message(socket);
            format!("{no_daemon}, and this command cannot collect by itself")
        })?;
        Ok(Self {
            socket: embedded.socket().to_owned(),
            embedded: Some(embedded),
        })
    }

    /// Whether this process collects by itself.
    pub fn is_own(&self) -> bool {
        self.embedded.is_some()
    }

    pub fn snapshot(&self, detail: Detail) -> Result<Snapshot> {
        client::ask(&self.socket, Request::Snapshot(detail))
    }
}
