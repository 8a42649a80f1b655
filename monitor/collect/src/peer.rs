//! Tells which process made a connection. Its pid alone does not, because the process may have
//! ended since, and another may have that pid.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use monitor_core::ids::BootTime;

use crate::found::Found;
use crate::identity;
use crate::job_socket::has_hung_up;
use crate::listener::Peer;

/// The process that connected to `socket`, unless it is gone. It may block.
pub(crate) fn identify(socket: BorrowedFd<'_>, peer: Peer, accepted: BootTime) -> Option<Found> {
    match pidfd_of_peer(socket) {
        Ok(pidfd) => Found::with_pidfd(peer.pid, pidfd),
        Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => {
            identify_by_pid(socket, peer, accepted)
        }
        Err(_) => None,
    }
}

/// Before Linux 6.5 a socket keeps only its peer's pid and user. The process that has the pid now
/// must be older than the connection and of that user, and the connection must still be open.
fn identify_by_pid(socket: BorrowedFd<'_>, peer: Peer, accepted: BootTime) -> Option<Found> {
    let found = Found::of(peer.pid)?;
    // The socket has the effective user, which a setuid program may have swapped for its real or
    // saved one. Root may have become anyone. The kernel gives all of them as the monitor's own user
    // namespace numbers them.
    let is_same_user = peer.uid == 0 || identity::users(peer.pid).contains(&peer.uid);
    let is_peer = is_same_user && found.row.start <= accepted && !has_hung_up(socket);
    is_peer.then_some(found)
}

fn pidfd_of_peer(socket: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut pidfd: libc::c_int = -1;
    let mut size = size_of_val(&pidfd) as libc::socklen_t;
    // SAFETY: the pointers are to locals, and `size` is the size of the first.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERPIDFD,
            (&raw mut pidfd).cast(),
            &raw mut size,
        )
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new and ours.
    Ok(unsafe { OwnedFd::from_raw_fd(pidfd) })
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::clock;

    #[test]
    fn without_a_pidfd_the_user_the_start_and_the_connection_must_all_fit() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = child.id() as i32;
        let uid = rustix::process::geteuid().as_raw();
        let (ours, theirs) = UnixStream::pair().unwrap();
        let fits =
            |uid, accepted| identify_by_pid(ours.as_fd(), Peer { pid, uid }, accepted).is_some();
        assert!(fits(uid, clock::now()));
        assert!(fits(0, clock::now()), "it may have dropped its privileges");
        assert!(!fits(uid + 1, clock::now()), "it is another user's");
        assert!(!fits(uid, BootTime::clamped(1)), "it started afterwards");
        theirs.shutdown(std::net::Shutdown::Both).unwrap();
        assert!(!fits(uid, clock::now()), "the peer has gone");
        drop(child.stdin.take());
        child.wait().unwrap();
    }
}
