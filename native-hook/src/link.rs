//! The connection to the monitor. It may be absent, stop, die or come back at any time.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use monitor_wire::env;
use monitor_wire::handshake::{self, Hello, PROTOCOL, Welcome};
use monitor_wire::loss::Loss;
use monitor_wire::record::Record;
use monitor_wire::ring::{self, Writer};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketAddrUnix;

use crate::mailbox::Mailbox;

/// How long start-up waits for the monitor to attach its probes.
const ANSWER_WAIT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

static CURRENT: AtomicPtr<Link> = AtomicPtr::new(ptr::null_mut());
/// Other records, and device work.
static LOST_WHILE_DISCONNECTED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// One connection. It is never freed, because a thread may be inside it when it ends; only its memory is.
pub(crate) struct Link {
    pub(crate) ring: Writer,
    pub(crate) mailbox: OnceLock<Mailbox>,
    /// The device work that was sent, or counted as lost, through the ring. Once it is over, less what was settled.
    owed: AtomicU64,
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
    match current() {
        Some(link) => link.count(loss, records),
        None => drop(
            LOST_WHILE_DISCONNECTED[usize::from(loss.is_of_work())]
                .fetch_add(records, Ordering::Relaxed),
        ),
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
    /// Notes pieces of device work that have been pushed to the ring.
    pub(crate) fn sent_work(&self, records: u64) {
        self.owed.fetch_add(records, Ordering::Relaxed);
    }

    fn count(&self, loss: Loss, records: u64) {
        self.ring.count(loss, records);
        if loss.is_of_work() {
            self.sent_work(records);
        }
    }

    /// The socket, unless the program has closed it and perhaps reused the number.
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the number was valid once. If it no longer is ours, `fstat` is all that is done with it.
        let socket = unsafe { BorrowedFd::borrow_raw(self.socket) };
        rustix::fs::fstat(socket)
            .is_ok_and(|stat| stat.st_ino == self.socket_inode)
            .then_some(socket)
    }

    /// Takes the monitor's answer if it has come. Returns false once the connection is over.
    fn poll(&self) -> bool {
        let Some(socket) = self.socket() else {
            return false;
        };
        match handshake::receive::<Welcome>(socket) {
            Ok((welcome, file)) => {
                if let Some(mailbox) =
                    file.and_then(|file| Mailbox::map(file.as_fd(), welcome.generation).ok())
                {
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

    fn release(&self) {
        if self.socket().is_some() {
            // SAFETY: the descriptor is still our socket, and a released link is never polled again.
            unsafe { libc::close(self.socket) };
        }
        self.ring.abandon();
        if let Some(mailbox) = self.mailbox.get() {
            mailbox.abandon();
        }
    }

    /// Puts the link to use, and reports what went missing since `previous` was.
    fn publish(&'static self, previous: Option<&Self>) {
        CURRENT.store(ptr::from_ref(self).cast_mut(), Ordering::Release);
        for (loss, lost) in [Loss::Disconnected, Loss::DisconnectedActivity]
            .into_iter()
            .zip(&LOST_WHILE_DISCONNECTED)
        {
            self.count(loss, lost.swap(0, Ordering::Relaxed));
        }
        // Read only now, because a thread may have been in the midst of a buffer when that link ended.
        let unsettled = previous.map_or(0, |link| link.owed.load(Ordering::Relaxed) as i64);
        self.count(Loss::Unsettled, unsettled.max(0) as u64);
    }
}

/// Makes and remakes the connection. Only the hook's own thread uses it after start-up.
pub(crate) struct Connector {
    path: Option<OsString>,
    ring_bytes: usize,
    link: Option<&'static Link>,
    /// The last link that was in use, once it has ended.
    ended: Option<&'static Link>,
    last_attempt: Instant,
}

impl Connector {
    /// Connects, and waits a bounded time for the answer so that the first launch is seen.
    pub(crate) fn start() -> Self {
        let ring_bytes = std::env::var(env::RING_BYTES)
            .ok()
            .and_then(|bytes| bytes.parse().ok());
        let mut connector = Self {
            path: std::env::var_os(env::SOCKET),
            ring_bytes: ring_bytes.unwrap_or(ring::DEFAULT_BYTES),
            link: None,
            ended: None,
            last_attempt: Instant::now(),
        };
        connector.link = connector.connect().ok();
        if let Some(link) = connector.link {
            // The ring is of use even if the monitor is slow to answer.
            link.publish(None);
            crate::notices::deliver();
            wait_readable(link);
            connector.maintain();
        }
        connector
    }

    /// Notices an answer or a hang-up, and connects again when it is time.
    pub(crate) fn maintain(&mut self) {
        match self.link {
            Some(link) if !link.poll() => {
                if !CURRENT.swap(ptr::null_mut(), Ordering::Release).is_null() {
                    link.owed.fetch_sub(link.ring.settled(), Ordering::Relaxed);
                    self.ended = Some(link);
                }
                link.release();
                self.link = None;
            }
            // Used any earlier, the link would repeat the calls that the new probes report.
            Some(link) if current().is_none() && link.answered.load(Ordering::Relaxed) => {
                link.publish(self.ended.take())
            }
            None if self.last_attempt.elapsed() >= RETRY => {
                self.last_attempt = Instant::now();
                self.link = self.connect().ok();
            }
            _ => {}
        }
    }

    fn connect(&self) -> io::Result<&'static Link> {
        let path = self.path.as_deref().ok_or(io::ErrorKind::NotFound)?;
        let socket = handshake::socket()?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        let (ring, file) = Writer::create(self.ring_bytes).map_err(io::Error::other)?;
        handshake::send(
            socket.as_fd(),
            &Hello { protocol: PROTOCOL },
            Some(file.as_fd()),
        )?;
        Ok(Box::leak(Box::new(Link {
            ring,
            mailbox: OnceLock::new(),
            owed: AtomicU64::new(0),
            answered: AtomicBool::new(false),
            socket_inode: rustix::fs::fstat(&socket)?.st_ino,
            socket: socket.into_raw_fd(),
        })))
    }
}

fn wait_readable(link: &Link) {
    let deadline = Instant::now() + ANSWER_WAIT;
    while let Some(socket) = link.socket()
        && let Ok(left) = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
        && rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&left))
            == Err(rustix::io::Errno::INTR)
    {}
}
