//! Connects to the monitor, and connects again whenever it has gone.

use std::ffi::OsString;
use std::io;
use std::time::{Duration, Instant};

use monitor_wire::{env, ring};

use crate::link::{self, Link};
use crate::notices;

/// How long start-up waits for the monitor to attach its probes.
const ANSWER_WAIT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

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
            notices::deliver();
            link.wait_readable(ANSWER_WAIT);
            connector.maintain();
        }
        connector
    }

    /// Notices an answer or a hang-up, and connects again when it is time.
    pub(crate) fn maintain(&mut self) {
        match self.link {
            Some(link) if !link.poll() => {
                if link.withdraw() {
                    self.ended = Some(link);
                }
                link.release();
                self.link = None;
            }
            // Used any earlier, the link would repeat the calls that the new probes report.
            Some(link) if link::current().is_none() && link.is_answered() => {
                link.publish(self.ended.take());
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
        Link::connect(path, self.ring_bytes)
    }
}
