//! Keeps the daemon's files in the socket's folder: the lock, both sockets and the hook. Each is
//! made again if it is removed.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use monitor_collect::{Collector, SocketFile};
use monitor_wire::HOOK_FILE_STEM;

use crate::runtime::hook_file;
use crate::runtime::socket::{SocketLock, control_path};

pub(super) struct Sockets {
    control: SocketFile,
    /// A control socket that the event loop has yet to take.
    new_control: Option<UnixListener>,
    /// Keeps the socket open for as long as its file is ours.
    listener: UnixListener,
    hook: Option<PathBuf>,
    /// Why the daemon cannot be reached.
    fault: Option<String>,
    lock: SocketLock,
}

impl Sockets {
    pub(super) fn bind(lock: SocketLock) -> Result<Self> {
        let (control, listener) = bind_control(&lock.path)?;
        Ok(Self {
            control,
            new_control: Some(listener.try_clone()?),
            listener,
            hook: None,
            fault: None,
            lock,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.lock.path
    }

    /// Puts the hook beside the socket, where `monitor env` finds it for users who may not write
    /// there.
    pub(super) fn install_hook(&mut self) {
        match hook_file::install(&self.lock.path, None) {
            Ok(path) => self.hook = Some(path),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }

    pub(super) fn take_new_control(&mut self) -> Option<UnixListener> {
        self.new_control.take()
    }

    /// Makes what is missing. Returns why that fails, if it does, and logs each change.
    pub(super) fn restore(&mut self, collector: &mut Collector) -> Option<&str> {
        match self.listen_again(collector) {
            Ok(was_deaf) => {
                if self.fault.take().is_some() || was_deaf {
                    tracing::info!("listening on {} again", self.lock.path.display());
                }
            }
            Err(error) => {
                let fault = format!("the socket was removed: {error:#}");
                if self.fault.as_ref() != Some(&fault) {
                    tracing::warn!("{fault}");
                }
                self.fault = Some(fault);
            }
        }
        self.fault.as_deref()
    }

    /// Returns whether a socket was missing.
    fn listen_again(&mut self, collector: &mut Collector) -> Result<bool> {
        self.lock.restore()?;
        self.restore_hook();
        let mut was_deaf = collector.restore_socket()?;
        if !self.control.is_in_place() {
            (self.control, self.listener) = bind_control(&self.lock.path)?;
            self.new_control = Some(self.listener.try_clone()?);
            was_deaf = true;
        }
        Ok(was_deaf)
    }

    fn restore_hook(&self) {
        let Some(hook) = &self.hook else {
            return;
        };
        let link = hook.with_file_name(format!("{HOOK_FILE_STEM}.so"));
        if !(hook.exists() && link.exists())
            && let Err(error) = hook_file::install(&self.lock.path, hook.parent())
        {
            tracing::debug!("{error:#}");
        }
    }
}

/// Any user may connect. What each may see and do is decided for each request.
fn bind_control(socket: &Path) -> Result<(SocketFile, UnixListener)> {
    let path = control_path(socket);
    let bound = SocketFile::bind(&path, || {
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    });
    bound.with_context(|| format!("cannot listen on {}", path.display()))
}
