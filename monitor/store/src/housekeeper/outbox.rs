//! The sealed files that wait for the bucket, and the thread that sends them. An outage holds up nothing else.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::OFlags;

use super::folder::{Folder, found};
use super::ledger::Stage;
use super::listing::{Entry, Listing};
use super::names::{Class, Name, Partition};
use crate::Bucket;
use crate::snapshot::Shipping;
use crate::store::unix_now_ns;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// In the order of sending: what other rows refer to, then the small tables, then the rest, each oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(Reverse<Class>, Name, Partition);

impl Ticket {
    fn new(partition: &Partition, name: Name) -> Self {
        Self(Reverse(partition.class), name, partition.clone())
    }
}

#[derive(Debug, Default)]
struct State {
    waiting: BTreeMap<Ticket, Entry>,
    /// How often each has failed. Files that are always refused must not hold up the others.
    attempts: BTreeMap<Ticket, u32>,
    /// The file that is being sent, and its entry if it has been deleted meanwhile.
    sending: Option<(Ticket, Option<Entry>)>,
    /// In the bucket, and not yet in the ledger.
    sent: BTreeSet<Ticket>,
    /// By reason. A damaged file has an unknown number of rows.
    lost: BTreeMap<&'static str, Option<u64>>,
    shipped_bytes: u64,
    failures: u64,
    last_failure: Option<String>,
    is_closing: bool,
}

/// What the keeper, the sending thread and the daemon share.
#[derive(Debug, Default)]
pub struct Outbox {
    state: Mutex<State>,
    changed: Condvar,
}

impl State {
    fn lose(&mut self, partition: &Partition, entry: Entry) {
        let reason = match partition.table.as_str() {
            "activity" => "deleted before it was shipped: activity",
            _ => "deleted before it was shipped: other tables",
        };
        let rows = entry.shape.map(|shape| shape.rows);
        if rows != Some(0) {
            let sum = self.lost.entry(reason).or_insert(Some(0));
            *sum = sum.zip(rows).map(|(a, b)| a.saturating_add(b));
        }
    }
}

impl Outbox {
    /// How shipping stands.
    pub fn status(&self) -> Shipping {
        let (state, now_ns) = (self.state(), unix_now_ns());
        Shipping {
            shipped_bytes: state.shipped_bytes,
            waiting_bytes: state.waiting.values().map(|entry| entry.disk).sum(),
            oldest_waiting_ns: state
                .waiting
                .keys()
                .map(|ticket| now_ns - ticket.1.time_ns)
                .fold(0, i64::max),
            failures: state.failures,
            failure: state.last_failure.clone(),
        }
    }

    /// The reasons and counts of the rows that have gone unshipped since the last call.
    pub fn take_losses(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> + use<> {
        std::mem::take(&mut self.state().lost).into_iter()
    }

    pub(super) fn has_losses(&self) -> bool {
        !self.state().lost.is_empty()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the sealed files of `listing` the ones that wait.
    pub(super) fn fill(&self, listing: &Listing) {
        let sealed = listing.iter().flat_map(|(partition, files)| {
            let sealed = files
                .iter()
                .filter(|(_, entry)| entry.stage == Stage::Sealed);
            sealed.map(|(name, entry)| (Ticket::new(partition, *name), *entry))
        });
        let mut waiting: BTreeMap<_, _> = sealed.collect();
        let mut state = self.state();
        waiting.retain(|ticket, _| !state.sent.contains(ticket));
        state
            .attempts
            .retain(|ticket, _| waiting.contains_key(ticket));
        state.waiting = waiting;
        self.changed.notify_all();
    }

    /// The files that have been sent, by partition.
    pub(super) fn sent(&self) -> BTreeMap<Partition, Vec<Name>> {
        let mut sent = BTreeMap::<_, Vec<_>>::new();
        for Ticket(_, name, partition) in &self.state().sent {
            sent.entry(partition.clone()).or_default().push(*name);
        }
        sent
    }

    /// Forgets files that the ledger now has as shipped.
    pub(super) fn recorded(&self, partition: &Partition, names: &[Name]) {
        let mut state = self.state();
        for name in names {
            state.sent.remove(&Ticket::new(partition, *name));
        }
    }

    /// Notes that a file has been deleted, and counts its rows unless they have reached the bucket.
    pub(super) fn deleted(&self, partition: &Partition, name: Name, entry: Entry) {
        let (ticket, mut state) = (Ticket::new(partition, name), self.state());
        state.waiting.remove(&ticket);
        if let Some((_, deleted)) = state
            .sending
            .as_mut()
            .filter(|(sending, _)| *sending == ticket)
        {
            *deleted = Some(entry);
        } else if entry.stage != Stage::Shipped && !state.sent.remove(&ticket) {
            state.lose(partition, entry);
        }
    }

    /// Has what waits tried once more, for `patience` at most. Returns how many files are left.
    pub(super) fn close(&self, patience: Duration) -> usize {
        let mut state = self.state();
        let failures = state.failures;
        state.is_closing = true;
        self.changed.notify_all();
        let is_busy = |state: &mut State| !state.waiting.is_empty() && state.failures == failures;
        let waited = self.changed.wait_timeout_while(state, patience, is_busy);
        std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0.waiting).len()
    }

    /// Sends files until the outbox is closed.
    pub(super) fn serve(&self, root: &Path, host: &str, bucket: &Bucket) {
        let mut pause = FIRST_PAUSE;
        while let Some(ticket) = self.next() {
            let key = format!("{}/{}", ticket.2.path(host), ticket.1.text(host));
            let outcome = match found(read(root, host, &ticket)) {
                Ok(None) => Ok(None),
                Ok(Some(bytes)) => {
                    let size = bytes.len() as u64;
                    bucket
                        .put(&key, bytes)
                        .map(|()| Some(size))
                        .map_err(|error| error.to_string())
                }
                Err(error) => Err(format!(
                    "cannot read {}: {error}",
                    root.join(&key).display()
                )),
            };
            let has_failed = outcome.is_err();
            let state = self.note(&ticket, outcome, bucket.url());
            if has_failed {
                // Closing cuts one pause short.
                let was_closing = state.is_closing;
                drop(
                    self.changed
                        .wait_timeout_while(state, pause, |state| state.is_closing == was_closing),
                );
                pause = (pause * 2).min(LONGEST_PAUSE);
            } else {
                pause = FIRST_PAUSE;
            }
        }
    }

    fn next(&self) -> Option<Ticket> {
        let is_idle = |state: &mut State| state.waiting.is_empty() && !state.is_closing;
        let mut state = self
            .changed
            .wait_while(self.state(), is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        let untried = state
            .waiting
            .keys()
            .find(|ticket| !state.attempts.contains_key(ticket));
        let ticket = untried
            .or_else(|| {
                state
                    .waiting
                    .keys()
                    .min_by_key(|ticket| state.attempts.get(ticket))
            })?
            .clone();
        state.sending = Some((ticket.clone(), None));
        Some(ticket)
    }

    /// `outcome` is the size of what was sent, or none if the file was gone.
    fn note(
        &self,
        ticket: &Ticket,
        outcome: Result<Option<u64>, String>,
        url: &str,
    ) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let deleted = state.sending.take().and_then(|(_, deleted)| deleted);
        if let Some(entry) = deleted.filter(|_| !matches!(outcome, Ok(Some(_)))) {
            state.lose(&ticket.2, entry);
        }
        match outcome {
            Ok(None) => drop(state.waiting.remove(ticket)),
            Ok(Some(bytes)) => {
                state.waiting.remove(ticket);
                state.sent.insert(ticket.clone());
                state.shipped_bytes += bytes;
                if state.waiting.is_empty() && state.last_failure.take().is_some() {
                    tracing::info!("shipping to {url} has caught up");
                }
            }
            Err(failure) => {
                state.failures += 1;
                *state.attempts.entry(ticket.clone()).or_default() += 1;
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

fn read(root: &Path, host: &str, Ticket(_, name, partition): &Ticket) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    partition
        .open(&Folder::open(root)?, host)?
        .file(&name.text(host), OFlags::RDONLY)?
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[test]
fn files_that_are_refused_wait_behind_the_others() {
    let ticket = |table, time_ns| {
        Ticket::new(
            &Partition::new(table, crate::store::Date(0)).unwrap(),
            Name {
                time_ns,
                pid: 1,
                level: 0,
            },
        )
    };
    let (outbox, entry) = (
        Outbox::default(),
        Entry {
            disk: 1,
            shape: None,
            stage: Stage::Sealed,
        },
    );
    let all = [
        ("calls", 1),
        ("calls", 2),
        ("processes", 3),
        ("processes", 4),
    ];
    outbox.state().waiting = all.map(|(table, time)| (ticket(table, time), entry)).into();
    let attempt = |()| {
        let next = outbox.next().unwrap();
        drop(outbox.note(
            &next,
            if next.2.table == "calls" {
                Ok(Some(1))
            } else {
                Err("denied".to_owned())
            },
            "s3://test",
        ));
        next.1.time_ns
    };
    assert_eq!([(); 6].map(attempt), [3, 4, 1, 2, 3, 4]);
}
