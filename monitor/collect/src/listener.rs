//! The socket that hooks connect to.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_wire::handshake::{self, Request};
use rustix::net::{SocketAddrUnix, SocketFlags};

use crate::socket_file::SocketFile;

/// How long a connection may stay silent.
const HELLO_WAIT: Duration = Duration::from_secs(10);
const MAX_SILENT_PER_USER: usize = 64;
/// The connections that one poll accepts, so that a flood cannot keep the rings from being drained.
const MAX_ACCEPTS: usize = 64;

/// The socket could not be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {}: {cause}", path.display())]
pub struct ListenError {
    path: PathBuf,
    cause: io::Error,
}

/// The process at the other end, as the kernel reports it.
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
    pub(crate) hello: Request,
    pub(crate) ring: Option<OwnedFd>,
}

pub(crate) struct Listener {
    file: SocketFile,
    socket: OwnedFd,
    silent: Vec<Connection>,
}

/// A connection that has yet to say hello.
struct Connection {
    socket: OwnedFd,
    peer: Peer,
    since: BootTime,
}

impl Listener {
    /// Listens for any user: a job may have changed its own since it was started.
    pub(crate) fn bind(path: &Path) -> Result<Self, ListenError> {
        let (file, socket) = listen(path)?;
        Ok(Self {
            file,
            socket,
            silent: Vec::new(),
        })
    }

    /// Listens again if the socket's file is gone, and returns whether it was.
    pub(crate) fn restore(&mut self) -> Result<bool, ListenError> {
        if self.file.is_in_place() {
            return Ok(false);
        }
        (self.file, self.socket) = listen(self.file.path())?;
        Ok(true)
    }

    /// The hooks that have said hello since the last call. It hangs up on any unwelcome peer.
    pub(crate) fn poll(
        &mut self,
        now: BootTime,
        is_welcome: impl Fn(Peer) -> bool,
    ) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for connection in std::mem::take(&mut self.silent) {
            self.read_hello(connection, now, &mut arrivals);
        }
        for _ in 0..MAX_ACCEPTS {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let Ok(socket) = rustix::net::accept_with(&self.socket, flags) else {
                break;
            };
            if let Some(peer) = peer(&socket)
                && is_welcome(peer)
            {
                let connection = Connection {
                    socket,
                    peer,
                    since: now,
                };
                self.read_hello(connection, now, &mut arrivals);
            }
        }
        arrivals
    }

    /// Adds the connection to `arrivals`, keeps it for the next poll, or hangs up.
    fn read_hello(&mut self, connection: Connection, now: BootTime, arrivals: &mut Vec<Arrival>) {
        match handshake::receive_request(connection.socket.as_fd()) {
            Ok((hello, ring)) => arrivals.push(Arrival {
                socket: connection.socket,
                peer: connection.peer,
                hello,
                ring,
            }),
            Err(error) => {
                if error.kind() == io::ErrorKind::WouldBlock && self.may_wait(&connection, now) {
                    self.silent.push(connection);
                }
            }
        }
    }

    fn may_wait(&self, connection: &Connection, now: BootTime) -> bool {
        let uid = connection.peer.uid;
        let of_user = self.silent.iter().filter(|other| other.peer.uid == uid);
        now.since(connection.since) < HELLO_WAIT && of_user.count() < MAX_SILENT_PER_USER
    }
}

fn listen(path: &Path) -> Result<(SocketFile, OwnedFd), ListenError> {
    let bound = SocketFile::bind(path, || {
        let socket = handshake::socket()?;
        rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        rustix::net::listen(&socket, 1024)?;
        Ok(socket)
    });
    bound.map_err(|cause| ListenError {
        path: path.to_owned(),
        cause,
    })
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
