//! Decides when the hook next tries to connect.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

const MIN_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// Tells one socket at a path from the next. A monitor makes a new one when it starts or resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketFile {
    inode: u64,
    changed: (i64, i64),
}

impl SocketFile {
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            inode: file.ino(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

/// Tries every second while nobody listens. A monitor that hangs up is asked ever more seldom, but
/// the next monitor is asked at once.
pub(crate) struct Retry {
    due: Instant,
    /// The wait after the next hang-up.
    delay: Duration,
    last_attempt: Instant,
    /// The socket of the last attempt, if somebody listened there.
    listener: Option<SocketFile>,
}

impl Retry {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            due: now,
            delay: MIN_DELAY,
            last_attempt: now,
            listener: None,
        }
    }

    /// `socket` looks up the socket that is there now.
    pub(crate) fn is_due(&self, now: Instant, socket: impl FnOnce() -> Option<SocketFile>) -> bool {
        if now >= self.due {
            return true;
        }
        self.listener.is_some() && socket().is_some_and(|file| Some(file) != self.listener)
    }

    pub(crate) fn note_attempt(&mut self, now: Instant, socket: Option<SocketFile>) {
        if socket != self.listener {
            self.delay = MIN_DELAY;
        }
        self.listener = socket;
        self.last_attempt = now;
        self.due = now + MIN_DELAY;
    }

    pub(crate) fn note_absence(&mut self) {
        self.listener = None;
    }

    pub(crate) fn note_hang_up(&mut self, now: Instant) {
        // A connection that has lasted this long was no refusal.
        if now.duration_since(self.last_attempt) >= MAX_DELAY {
            self.delay = MIN_DELAY;
        }
        self.due = now + self.delay;
        self.delay = (self.delay * 2).min(MAX_DELAY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds between attempts, at a socket that stays the same.
    fn waits(mut outcome: impl FnMut(&mut Retry, &mut Instant)) -> Vec<u64> {
        let socket = Some(SocketFile {
            inode: 1,
            changed: (0, 0),
        });
        let mut now = Instant::now();
        let mut retry = Retry::new(now);
        let mut waits = Vec::new();
        for _ in 0..8 {
            retry.note_attempt(now, socket);
            outcome(&mut retry, &mut now);
            let mut seconds = 0;
            while !retry.is_due(now, || socket) {
                now += Duration::from_secs(1);
                seconds += 1;
            }
            waits.push(seconds);
        }
        waits
    }

    #[test]
    fn refusals_double_the_wait_up_to_half_a_minute() {
        let waits = waits(|retry, now| retry.note_hang_up(*now));
        assert_eq!(waits, [1, 2, 4, 8, 16, 30, 30, 30]);
    }

    #[test]
    fn neither_an_absent_monitor_nor_a_long_connection_lengthens_the_wait() {
        assert_eq!(waits(|retry, _| retry.note_absence()), [1; 8]);
        let after_a_minute = waits(|retry, now| {
            *now += Duration::from_mins(1);
            retry.note_hang_up(*now);
        });
        assert_eq!(after_a_minute, [1; 8]);
    }
}
