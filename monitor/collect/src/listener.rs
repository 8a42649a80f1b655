//! The socket that hooks connect to.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_wire::handshake::{self, Hello};
use rustix::net::{SocketAddrUnix, SocketFlags};

/// How long a connection may stay silent.
const HELLO_WAIT: Duration = Duration::from_secs(10);
const MAX_SILENT_PER_USER: usize = 64;
/// In one poll, so that a flood of connections cannot keep the rings from being drained.
const MAX_ACCEPTS: usize = 64;

/// The socket could not be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {}: {cause}", path.display())]
pub struct ListenError {
    path: PathBuf,
    cause: io::Error,
}

/// Who is at the other end, by the kernel's word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    /// 0 if the process is outside the monitor's pid namespace.
    pub(crate) pid: i32,
    pub(crate) uid: u32,
}

/// A hook that has introduced itself.
pub(crate) struct Arrival {
    pub(crate) socket: OwnedFd,
    pub(crate) peer: Peer,
    pub(crate) hello: Hello,
    pub(crate) ring: Option<OwnedFd>,
}

pub(crate) struct Listener {
    socket: OwnedFd,
    path: PathBuf,
    silent: Vec<(Peer, OwnedFd, BootTime)>,
}

impl Listener {
    /// Listens for any user: a job may have changed its own since it was started.
    pub(crate) fn bind(path: &Path) -> Result<Self, ListenError> {
        let listen = || {
            let socket = handshake::socket()?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
            rustix::net::listen(&socket, 1024)?;
            Ok(Self {
                socket,
                path: path.to_owned(),
                silent: Vec::new(),
            })
        };
        listen().map_err(|cause| ListenError {
            path: path.to_owned(),
            cause,
        })
    }

    /// The hooks that have said hello since the last call. A peer that is not welcome is hung up on.
    pub(crate) fn poll(
        &mut self,
        now: BootTime,
        is_welcome: impl Fn(Peer) -> bool,
    ) -> Vec<Arrival> {
        let accept = || {
            rustix::net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
                .ok()
        };
        let new = std::iter::from_fn(accept)
            .take(MAX_ACCEPTS)
            .filter_map(|socket| {
                Some((peer(&socket).filter(|peer| is_welcome(*peer))?, socket, now))
            });
        let mut arrivals = Vec::new();
        for (peer, socket, since) in std::mem::take(&mut self.silent).into_iter().chain(new) {
            let has_room = || {
                self.silent
                    .iter()
                    .filter(|(other, ..)| other.uid == peer.uid)
                    .count()
                    < MAX_SILENT_PER_USER
            };
            match handshake::receive(socket.as_fd()) {
                Ok((hello, ring)) => arrivals.push(Arrival {
                    socket,
                    peer,
                    hello,
                    ring,
                }),
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock
                        && now.since(since) < HELLO_WAIT
                        && has_room() =>
                {
                    self.silent.push((peer, socket, since))
                }
                Err(_) => {}
            }
        }
        arrivals
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Through libc, because rustix cannot represent the pid 0 that stands for an invisible process.
fn peer(socket: &OwnedFd) -> Option<Peer> {
    let mut credentials = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the pointers are to locals, and `size` is the size of the first.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut credentials).cast(),
            &raw mut size,
        )
    };
    (status == 0).then_some(Peer {
        pid: credentials.pid,
        uid: credentials.uid,
    })
}
