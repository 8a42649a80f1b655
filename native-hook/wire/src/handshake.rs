//! The messages on the monitor's socket.
//!
//! The hook sends a [`Request`], and the monitor answers with a [`Grant`] and then a [`Welcome`].
//! Or the hook sends a [`Hello`] with a ring of its own, and gets only the [`Welcome`]. To refuse
//! either, the monitor hangs up.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Changes whenever the API table, the ring, a record or the mailbox does.
pub const PROTOCOL: u32 = 2;
/// The oldest protocol that the monitor serves. Protocol 2 only adds records and the [`Request`].
pub const OLDEST_PROTOCOL: u32 = 1;

/// The hook's message, with the ring's file. `protocol` stays first in every version.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hello {
    /// The hook's [`PROTOCOL`].
    pub protocol: u32,
}

/// A [`Hello`] that asks the monitor to make the ring. It comes without a file.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    /// The hook's [`PROTOCOL`].
    pub protocol: u32,
    /// The size that the job has chosen, or 0 to leave it to the monitor.
    pub ring_bytes: u32,
    /// The largest size that the job's limits leave room for.
    pub max_ring_bytes: u32,
}

/// The answer to a [`Request`], with the ring's file.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Grant {
    /// The size that the ring would have if no limit were in the way.
    pub wanted_bytes: u32,
}

/// Says that the probes are in place. It has the mailbox's file if the process is probed.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Welcome {
    /// What to pass to the marker function with a slot of this mailbox.
    pub generation: u32,
}

/// A socket of the type that both ends use. No call on it ever blocks.
pub fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags,
        None,
    )?)
}

/// Sends a message, with a file or without.
pub fn send(
    socket: BorrowedFd<'_>,
    message: &(impl IntoBytes + Immutable),
    file: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(message.as_bytes())],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// Receives a message. Fails with `WouldBlock` if none has come, and with `UnexpectedEof` after a
/// hang-up.
pub fn receive<T: FromBytes + IntoBytes>(
    socket: BorrowedFd<'_>,
) -> io::Result<(T, Option<OwnedFd>)> {
    receive_at_least(socket, size_of::<T>())
}

/// Like [`receive`], for a hook's first message. A [`Hello`] reads as a request whose sizes are 0.
pub fn receive_request(socket: BorrowedFd<'_>) -> io::Result<(Request, Option<OwnedFd>)> {
    receive_at_least(socket, size_of::<Hello>())
}

fn receive_at_least<T: FromBytes + IntoBytes>(
    socket: BorrowedFd<'_>,
    bytes: usize,
) -> io::Result<(T, Option<OwnedFd>)> {
    let mut message = T::new_zeroed();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let received = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(message.as_mut_bytes())],
        &mut control,
        flags,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    if received.bytes < bytes {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((message, file))
}
