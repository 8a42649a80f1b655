//! Wakes the housekeeper's thread when the writer has added enough files, or when it must end.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::partition::Partition;
use crate::store::{Date, Listener};

/// So many new files make a pass due.
const WAKE_FILES: u32 = 48;
/// The disk limit counts whole blocks, so even a tiny file takes this many bytes.
const BLOCK: u64 = 4096;

#[derive(Debug, Default)]
struct State {
    partitions: BTreeSet<Partition>,
    files: u32,
    bytes: u64,
    /// Enough has been written for another pass.
    due: bool,
    /// One last pass is wanted.
    finishing: bool,
    /// The thread must end at once.
    stopped: bool,
}

/// What has been written since the housekeeper began its last pass.
#[derive(Debug)]
pub(super) struct Signal {
    state: Mutex<State>,
    changed: Condvar,
    wake_bytes: u64,
}

impl Signal {
    pub(super) fn new(wake_bytes: u64) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            wake_bytes,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The partitions that have new files. The count starts anew.
    pub(super) fn take(&self) -> BTreeSet<Partition> {
        let mut state = self.state();
        state.files = 0;
        state.bytes = 0;
        state.due = false;
        std::mem::take(&mut state.partitions)
    }

    /// Waits until a pass is due, the thread must end, or the time is up.
    pub(super) fn wait(&self, timeout: Duration) {
        let waited = self
            .changed
            .wait_timeout_while(self.state(), timeout, |state| {
                !state.due && !state.stopped && !state.finishing
            });
        drop(waited);
    }

    pub(super) fn is_due(&self) -> bool {
        self.state().due
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state().stopped
    }

    pub(super) fn is_ending(&self) -> bool {
        let state = self.state();
        state.stopped || state.finishing
    }

    pub(super) fn finish(&self) {
        self.state().finishing = true;
        self.changed.notify_one();
    }

    pub(super) fn stop(&self) {
        self.state().stopped = true;
        self.changed.notify_one();
    }
}

impl Listener for Signal {
    fn written(&self, table: &str, date: Date, bytes: u64) {
        let mut state = self.state();
        if state.stopped {
            return;
        }
        if let Some(partition) = Partition::new(table, date) {
            state.partitions.insert(partition);
        }
        state.files += 1;
        state.bytes += bytes.next_multiple_of(BLOCK);
        if state.files >= WAKE_FILES || state.bytes >= self.wake_bytes {
            state.due = true;
            self.changed.notify_one();
        }
    }
}
