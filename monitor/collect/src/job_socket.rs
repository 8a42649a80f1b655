//! A socket that a job can send descriptors to.
//!
//! Closing such a descriptor can block, as for a file whose server is down. Those that were never
//! read are closed with the socket. So only other threads than the collector's read or close it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::Shutdown;

use crate::held_file;

pub(crate) struct JobSocket {
    /// Present until it is dropped.
    socket: Option<OwnedFd>,
    /// Whose share of the threads closes it.
    user: u32,
}

impl JobSocket {
    pub(crate) fn new(socket: OwnedFd, user: u32) -> Self {
        Self {
            socket: Some(socket),
            user,
        }
    }

    /// Whether a message or a hang-up has come.
    pub(crate) fn is_readable(&self) -> bool {
        has_event(self.as_fd(), PollFlags::IN)
    }
}

impl AsFd for JobSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.socket {
            Some(socket) => socket.as_fd(),
            None => unreachable!("it is taken only when it is dropped"),
        }
    }
}

impl Drop for JobSocket {
    fn drop(&mut self) {
        // The other end learns of it at once.
        let _ = rustix::net::shutdown(self.as_fd(), Shutdown::Both);
        held_file::release(self.user, self.socket.take());
    }
}

/// Whether the other end is closed.
pub(crate) fn has_hung_up(socket: BorrowedFd<'_>) -> bool {
    has_event(socket, PollFlags::empty())
}

fn has_event(socket: BorrowedFd<'_>, wanted: PollFlags) -> bool {
    let mut polled = [PollFd::new(&socket, wanted)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
}
