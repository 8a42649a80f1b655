//! How the writer wakes the keeper.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::names::Partition;
use crate::store::{Date, Listener};

const WAKE_FILES: u32 = 48;
/// Limits count blocks, of which a tiny file takes a whole one.
const BLOCK: u64 = 4096;

#[derive(Debug, Default)]
struct News {
    partitions: BTreeSet<Partition>,
    files: u32,
    bytes: u64,
    due: bool,
    /// One last pass is wanted.
    finishing: bool,
    stopped: bool,
}

/// What has been written since the keeper last looked.
#[derive(Debug)]
pub(super) struct Signal {
    news: Mutex<News>,
    changed: Condvar,
    wake_bytes: u64,
}

impl Signal {
    pub(super) fn new(wake_bytes: u64) -> Self {
        Self {
            news: Mutex::default(),
            changed: Condvar::new(),
            wake_bytes,
        }
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The partitions that have new files. The count starts anew.
    pub(super) fn take(&self) -> BTreeSet<Partition> {
        let mut news = self.news();
        (news.files, news.bytes, news.due) = (0, 0, false);
        std::mem::take(&mut news.partitions)
    }

    pub(super) fn wait(&self, longest: Duration) {
        drop(
            self.changed
                .wait_timeout_while(self.news(), longest, |news| {
                    !news.due && !news.stopped && !news.finishing
                }),
        );
    }

    pub(super) fn is_due(&self) -> bool {
        self.news().due
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.news().stopped
    }

    pub(super) fn is_ending(&self) -> bool {
        let news = self.news();
        news.stopped || news.finishing
    }

    pub(super) fn finish(&self) {
        self.news().finishing = true;
        self.changed.notify_one();
    }

    pub(super) fn stop(&self) {
        self.news().stopped = true;
        self.changed.notify_one();
    }
}

impl Listener for Signal {
    fn written(&self, table: &str, date: Date, bytes: u64) {
        let mut news = self.news();
        if news.stopped {
            return;
        }
        news.partitions.extend(Partition::new(table, date));
        news.files += 1;
        news.bytes += bytes.next_multiple_of(BLOCK);
        if news.files >= WAKE_FILES || news.bytes >= self.wake_bytes {
            news.due = true;
            self.changed.notify_one();
        }
    }
}
