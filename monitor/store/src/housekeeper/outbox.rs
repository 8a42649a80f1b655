//! The queue of sealed files that wait for the bucket, and the loop that sends them. It runs on a
//! thread of its own, so that an outage of the bucket holds up nothing else.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use monitor_wire::loss::Reason;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, found};
use super::listing::{Entry, Listing, Stage};
use super::names::Name;
use crate::bucket::Bucket;
use crate::partition::Partition;
use crate::store::unix_now_ns;
use crate::tables::{self, Retention};

/// The pause after a failure. It doubles with each further failure.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How the store's files get to the bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shipping {
    /// Since the monitor started.
    pub shipped_bytes: u64,
    /// Of the files that are due and have not gone.
    pub waiting_bytes: u64,
    /// The age of the oldest of those, or 0.
    pub oldest_waiting_ns: i64,
    /// Failed attempts since the monitor started.
    pub failures: u64,
    /// The last one's cause, until all that waited has gone.
    pub failure: Option<String>,
}

/// A file in the queue. These sort in the order of sending: context tables, then small tables, then
/// raw tables, each oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct QueuedFile {
    priority: Reverse<Retention>,
    name: Name,
    partition: Partition,
}

impl QueuedFile {
    fn new(partition: &Partition, name: Name) -> Self {
        Self {
            priority: Reverse(partition.retention),
            name,
            partition: partition.clone(),
        }
    }

    fn read(&self, root: &Path, host: &str) -> io::Result<Vec<u8>> {
        let folder = Folder::open(root)?.enter_partition(&self.partition, host)?;
        let mut file = folder.file(&self.name.text(host), OFlags::RDONLY)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn send(&self, root: &Path, host: &str, bucket: &Bucket) -> Outcome {
        let key = format!("{}/{}", self.partition.path(host), self.name.text(host));
        let bytes = match found(self.read(root, host)) {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Outcome::Gone,
            Err(error) => {
                let path = root.join(&key);
                return Outcome::Failed(format!("cannot read {}: {error}", path.display()));
            }
        };
        let size = bytes.len() as u64;
        match bucket.put(&key, bytes) {
            Ok(()) => Outcome::Sent(size),
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }
}

/// How one attempt to send a file ended.
enum Outcome {
    /// The bucket has the file, which is of this many bytes.
    Sent(u64),
    /// The file had been deleted.
    Gone,
    /// The attempt failed, with this message.
    Failed(String),
}

#[derive(Debug, Default)]
struct State {
    waiting: BTreeMap<QueuedFile, Entry>,
    /// How often each has failed. Files that are always refused must not hold up the others.
    attempts: BTreeMap<QueuedFile, u32>,
    /// The file that is being sent, and its entry if it has been deleted meanwhile.
    sending: Option<(QueuedFile, Option<Entry>)>,
    /// Files that are in the bucket, and not yet in the upload log.
    sent: BTreeSet<QueuedFile>,
    /// Rows that were deleted before they were sent. A damaged file makes the count unknown.
    lost: BTreeMap<Reason, Option<u64>>,
    shipped_bytes: u64,
    failures: u64,
    last_failure: Option<String>,
    is_closing: bool,
}

/// The files that wait for the bucket. The housekeeper fills it, the sending thread empties it, and
/// the daemon reads its counts.
#[derive(Debug, Default)]
pub struct Outbox {
    state: Mutex<State>,
    changed: Condvar,
}

impl State {
    fn record_loss(&mut self, partition: &Partition, entry: Entry) {
        if !entry.may_have_rows() {
            return;
        }
        let reason =
            tables::find(&partition.table).map_or(Reason::UnshippedOther, |table| table.unshipped);
        let sum = self.lost.entry(reason).or_insert(Some(0));
        *sum = match (*sum, entry.shape) {
            (Some(rows), Some(shape)) => Some(rows.saturating_add(shape.rows)),
            _ => None,
        };
    }

    /// The first of the waiting files that have failed least often.
    fn first_to_send(&self) -> Option<&QueuedFile> {
        for file in self.waiting.keys() {
            if !self.attempts.contains_key(file) {
                return Some(file);
            }
        }
        self.waiting
            .keys()
            .min_by_key(|file| self.attempts.get(*file))
    }
}

impl Outbox {
    /// How much has been shipped, and how much waits.
    pub fn status(&self) -> Shipping {
        let state = self.state();
        let now_ns = unix_now_ns();
        Shipping {
            shipped_bytes: state.shipped_bytes,
            waiting_bytes: state.waiting.values().map(|entry| entry.disk).sum(),
            oldest_waiting_ns: state
                .waiting
                .keys()
                .map(|file| now_ns - file.name.time_ns)
                .fold(0, i64::max),
            failures: state.failures,
            failure: state.last_failure.clone(),
        }
    }

    /// The rows that have been deleted unshipped since the last call, counted by reason. A count is
    /// `None` if a damaged file was among them.
    pub fn take_unshipped(&self) -> impl Iterator<Item = (Reason, Option<u64>)> + use<> {
        std::mem::take(&mut self.state().lost).into_iter()
    }

    /// Like [`Self::take_unshipped`], with each reason as the text that `losses` stores.
    pub fn take_losses(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> + use<> {
        self.take_unshipped()
            .map(|(reason, rows)| (reason.text(), rows))
    }

    pub(super) fn has_losses(&self) -> bool {
        !self.state().lost.is_empty()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the sealed files of `listing` the ones that wait.
    pub(super) fn fill(&self, listing: &Listing) {
        let mut waiting = BTreeMap::new();
        for (partition, files) in listing {
            for (name, entry) in files {
                if entry.stage == Stage::Sealed {
                    waiting.insert(QueuedFile::new(partition, *name), *entry);
                }
            }
        }
        let mut state = self.state();
        waiting.retain(|file, _| !state.sent.contains(file));
        state.attempts.retain(|file, _| waiting.contains_key(file));
        state.waiting = waiting;
        self.changed.notify_all();
    }

    /// The files that have been sent, by partition.
    pub(super) fn sent(&self) -> BTreeMap<Partition, Vec<Name>> {
        let mut sent = BTreeMap::<_, Vec<_>>::new();
        for file in &self.state().sent {
            sent.entry(file.partition.clone())
                .or_default()
                .push(file.name);
        }
        sent
    }

    /// Forgets files that the upload log has as shipped.
    pub(super) fn recorded(&self, partition: &Partition, names: &[Name]) {
        let mut state = self.state();
        for name in names {
            state.sent.remove(&QueuedFile::new(partition, *name));
        }
    }

    /// Notes that a file has been deleted, and counts its rows unless they have reached the bucket.
    pub(super) fn deleted(&self, partition: &Partition, name: Name, entry: Entry) {
        let file = QueuedFile::new(partition, name);
        let mut state = self.state();
        state.waiting.remove(&file);
        if let Some((sending, deleted)) = &mut state.sending
            && *sending == file
        {
            // Whether the rows are lost is known only when the upload ends.
            *deleted = Some(entry);
            return;
        }
        if entry.stage == Stage::Shipped {
            return;
        }
        let was_sent = state.sent.remove(&file);
        if !was_sent {
            state.record_loss(partition, entry);
        }
    }

    /// Waits until every file is sent, one more attempt fails, or the time is up. Returns how many
    /// files are left.
    pub(super) fn close(&self, timeout: Duration) -> usize {
        let mut state = self.state();
        let failures = state.failures;
        state.is_closing = true;
        self.changed.notify_all();
        let (mut state, _) = self
            .changed
            .wait_timeout_while(state, timeout, |state| {
                !state.waiting.is_empty() && state.failures == failures
            })
            .unwrap_or_else(PoisonError::into_inner);
        let left = state.waiting.len();
        state.waiting.clear();
        left
    }

    /// Sends files until the outbox is closed.
    pub(super) fn serve(&self, root: &Path, host: &str, bucket: &Bucket) {
        let mut pause = FIRST_PAUSE;
        while let Some(file) = self.next() {
            let outcome = file.send(root, host, bucket);
            let has_failed = matches!(outcome, Outcome::Failed(_));
            let state = self.record_outcome(&file, outcome, bucket.url());
            if has_failed {
                // Closing cuts one pause short, for a last attempt.
                let was_closing = state.is_closing;
                let waited = self
                    .changed
                    .wait_timeout_while(state, pause, |state| state.is_closing == was_closing);
                drop(waited);
                pause = (pause * 2).min(LONGEST_PAUSE);
            } else {
                pause = FIRST_PAUSE;
            }
        }
    }

    /// Waits for a file to send. Returns `None` once the outbox is closed and empty.
    fn next(&self) -> Option<QueuedFile> {
        let mut state = self
            .changed
            .wait_while(self.state(), |state| {
                state.waiting.is_empty() && !state.is_closing
            })
            .unwrap_or_else(PoisonError::into_inner);
        let file = state.first_to_send()?.clone();
        state.sending = Some((file.clone(), None));
        Some(file)
    }

    /// Returns with the lock held, so that the caller can pause without missing a close.
    fn record_outcome(
        &self,
        file: &QueuedFile,
        outcome: Outcome,
        url: &str,
    ) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let sending = state.sending.take();
        if let Some((_, Some(deleted))) = sending
            && !matches!(outcome, Outcome::Sent(_))
        {
            state.record_loss(&file.partition, deleted);
        }
        match outcome {
            Outcome::Gone => {
                state.waiting.remove(file);
            }
            Outcome::Sent(bytes) => {
                state.waiting.remove(file);
                state.sent.insert(file.clone());
                state.shipped_bytes += bytes;
                if state.waiting.is_empty() && state.last_failure.is_some() {
                    state.last_failure = None;
                    tracing::info!("shipping to {url} has caught up");
                }
            }
            Outcome::Failed(failure) => {
                state.failures += 1;
                *state.attempts.entry(file.clone()).or_default() += 1;
                if state.last_failure.is_none() {
                    tracing::warn!("{failure}. Files wait in the store, and are tried again");
                }
                state.last_failure = Some(failure);
            }
        }
        self.changed.notify_all();
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Date;

    #[test]
    fn files_that_are_refused_wait_behind_the_others() {
        let outbox = Outbox::default();
        let entry = Entry {
            disk: 1,
            shape: None,
            stage: Stage::Sealed,
        };
        for (table, time_ns) in [
            ("calls", 1),
            ("calls", 2),
            ("processes", 3),
            ("processes", 4),
        ] {
            let partition = Partition::new(table, Date(0)).unwrap();
            let name = Name {
                time_ns,
                pid: 1,
                level: 0,
            };
            let file = QueuedFile::new(&partition, name);
            outbox.state().waiting.insert(file, entry);
        }
        let mut attempted = Vec::new();
        for _ in 0..6 {
            let next = outbox.next().unwrap();
            let outcome = if next.partition.table == "calls" {
                Outcome::Sent(1)
            } else {
                Outcome::Failed("denied".to_owned())
            };
            drop(outbox.record_outcome(&next, outcome, "s3://test"));
            attempted.push(next.name.time_ns);
        }
        assert_eq!(attempted, [3, 4, 1, 2, 3, 4]);
    }
}
