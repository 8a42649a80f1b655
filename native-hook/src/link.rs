//! The connection to the monitor, and the counting of records that cannot be sent. The monitor may
//! be absent, stop, die or come back at any time.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use monitor_wire::handshake::{self, Hello, PROTOCOL, Welcome};
use monitor_wire::loss::Loss;
use monitor_wire::record::Record;
use monitor_wire::ring::Writer;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketAddrUnix;

use crate::mailbox::Mailbox;

static CURRENT: AtomicPtr<Link> = AtomicPtr::new(ptr::null_mut());
/// The records lost while no monitor was connected: device work at index 1, and all others at 0.
static LOST_WHILE_DISCONNECTED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// One connection. It is never freed, because a thread may still be using it when it ends. Only its
/// shared memory is given up.
pub(crate) struct Link {
    pub(crate) ring: Writer,
    pub(crate) mailbox: OnceLock<Mailbox>,
    /// The records of device work that were sent or counted as lost. When the link ends, those that
    /// the monitor has stored are subtracted.
    unacknowledged: AtomicU64,
    answered: AtomicBool,
    socket: RawFd,
    socket_inode: u64,
}

/// The connection that records go to.
#[inline]
pub(crate) fn current() -> Option<&'static Link> {
    // SAFETY: only leaked boxes are stored.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
}

/// Sends a record, or counts it as `loss`.
#[inline]
pub(crate) fn send(record: &impl Record, loss: Loss) {
    if !current().is_some_and(|link| record.push(&link.ring, &[])) {
        count(loss, 1);
    }
}

/// Counts lost records, for this monitor or the next.
pub(crate) fn count(loss: Loss, records: u64) {
    if let Some(link) = current() {
        link.count(loss, records);
    } else {
        let counter = &LOST_WHILE_DISCONNECTED[usize::from(loss.is_of_work())];
        counter.fetch_add(records, Ordering::Relaxed);
    }
}

/// Lets go of the parent's connection in a forked child. Async-signal-safe.
pub(crate) fn leave_to_parent() {
    if let Some(link) = current() {
        CURRENT.store(ptr::null_mut(), Ordering::Release);
        link.release();
    }
}

impl Link {
    /// Connects to the monitor's socket and offers it a new ring. It does not wait for the answer.
    pub(crate) fn connect(path: &OsStr, ring_bytes: usize) -> io::Result<&'static Self> {
        let socket = handshake::socket()?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        let (ring, file) = Writer::create(ring_bytes).map_err(io::Error::other)?;
        handshake::send(
            socket.as_fd(),
            &Hello { protocol: PROTOCOL },
            Some(file.as_fd()),
        )?;
        Ok(Box::leak(Box::new(Self {
            ring,
            mailbox: OnceLock::new(),
            unacknowledged: AtomicU64::new(0),
            answered: AtomicBool::new(false),
            socket_inode: rustix::fs::fstat(&socket)?.st_ino,
            socket: socket.into_raw_fd(),
        })))
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    /// Waits until the monitor answers or hangs up, but no longer than `limit`.
    pub(crate) fn wait_readable(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        while let Some(socket) = self.socket() {
            let Ok(left) = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
            else {
                return;
            };
            let polled =
                rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&left));
            if polled != Err(rustix::io::Errno::INTR) {
                return;
            }
        }
    }

    /// Notes pieces of device work that have been pushed to the ring.
    pub(crate) fn sent_work(&self, records: u64) {
        self.unacknowledged.fetch_add(records, Ordering::Relaxed);
    }

    fn count(&self, loss: Loss, records: u64) {
        self.ring.count(loss, records);
        if loss.is_of_work() {
            self.sent_work(records);
        }
    }

    /// The socket, unless the program has closed it and perhaps reused the number.
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the number was valid once. If it no longer is ours, `fstat` is all that is done
        // with it.
        let socket = unsafe { BorrowedFd::borrow_raw(self.socket) };
        rustix::fs::fstat(socket)
            .is_ok_and(|stat| stat.st_ino == self.socket_inode)
            .then_some(socket)
    }

    /// Takes the monitor's answer if it has come. Returns false once the connection is over.
    pub(crate) fn poll(&self) -> bool {
        let Some(socket) = self.socket() else {
            return false;
        };
        match handshake::receive::<Welcome>(socket) {
            Ok((welcome, file)) => {
                if let Some(file) = file
                    && let Ok(mailbox) = Mailbox::map(file.as_fd(), welcome.generation)
                {
                    drop(file);
                    let _ = self.mailbox.set(mailbox);
                }
                self.answered.store(true, Ordering::Relaxed);
                true
            }
            Err(error) => matches!(
                error.kind(),
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
            ),
        }
    }

    /// Takes a link that has ended out of use. Returns false if it was never put to use.
    pub(crate) fn withdraw(&self) -> bool {
        let was_in_use = !CURRENT.swap(ptr::null_mut(), Ordering::Release).is_null();
        if was_in_use {
            self.unacknowledged
                .fetch_sub(self.ring.acknowledged(), Ordering::Relaxed);
        }
        was_in_use
    }

    /// Closes the socket and gives up the shared memory.
    pub(crate) fn release(&self) {
        if self.socket().is_some() {
            // SAFETY: the descriptor is still our socket, and a released link is never polled
            // again.
            unsafe { libc::close(self.socket) };
        }
        self.ring.abandon();
        if let Some(mailbox) = self.mailbox.get() {
            mailbox.abandon();
        }
    }

    /// Puts the link to use, and reports the records that were lost since `previous` ended.
    pub(crate) fn publish(&'static self, previous: Option<&Self>) {
        CURRENT.store(ptr::from_ref(self).cast_mut(), Ordering::Release);
        for (loss, lost) in [Loss::Disconnected, Loss::DisconnectedActivity]
            .into_iter()
            .zip(&LOST_WHILE_DISCONNECTED)
        {
            self.count(loss, lost.swap(0, Ordering::Relaxed));
        }
        // Read this late because a thread may still have been sending when that link ended.
        let unstored =
            previous.map_or(0, |link| link.unacknowledged.load(Ordering::Relaxed) as i64);
        self.count(Loss::Unsettled, unstored.max(0) as u64);
    }
}
