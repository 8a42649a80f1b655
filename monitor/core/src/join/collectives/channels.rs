//! How far a process has come on each of its channels.

use std::cmp::Reverse;

use monitor_wire::collective::Operation;
use rustc_hash::FxHashMap;

use crate::ids::BootTime;
use crate::join::memory::map_bytes;
use crate::ranks::{Channel, Position};
use crate::rows::Collective;

/// Past this many, the half that has been unused longest is forgotten.
const MAX_CHANNELS: usize = 8192;
/// A standing has at most this many channels besides those with unfinished operations.
const MAX_LISTED: usize = 512;

/// A channel, and the process's rank in its communicator.
pub(super) type Key = (Channel, Option<u32>);

#[derive(Debug)]
pub(super) struct Counts {
    size: Option<u32>,
    pub(super) issued: u64,
    pub(super) finished: u64,
    /// The last finished operation that needed every rank, and its end.
    met: Option<(u64, BootTime)>,
    used: BootTime,
}

#[derive(Debug, Default)]
pub(super) struct Channels {
    by_key: FxHashMap<Key, Counts>,
    /// Whether kernels may have gone unseen, so that those which go by name have no numbers.
    pub(super) has_gaps: bool,
}

pub(super) fn key_of(row: &Collective) -> Key {
    let channel = match (row.communicator, &row.name) {
        (Some(hash), _) => Channel::of(hash, row.operation, row.peer),
        (None, name) => Channel::Kernel(name.as_ref().map_or("", |name| &name.label).into()),
    };
    (channel, row.rank)
}

impl Channels {
    pub(super) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        map_bytes(&self.by_key)
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Counts> {
        self.by_key.get(key)
    }

    pub(super) fn entry(&mut self, key: Key, size: Option<u32>, now: BootTime) -> &mut Counts {
        if self.by_key.len() >= MAX_CHANNELS {
            let mut times: Vec<_> = self.by_key.values().map(|counts| counts.used).collect();
            let cutoff = *times.select_nth_unstable(MAX_CHANNELS / 2).1;
            self.by_key.retain(|_, counts| counts.used > cutoff);
            self.has_gaps = true;
        }
        let counts = self.by_key.entry(key).or_insert(Counts {
            size,
            issued: 0,
            finished: 0,
            met: None,
            used: now,
        });
        counts.size = size.or(counts.size);
        counts.used = now;
        counts
    }

    /// Takes the hook's word for a communicator. What it issued before the watch counts as finished.
    pub(super) fn join(&mut self, position: Position, now: BootTime) {
        if position.rank.is_some() {
            self.by_key.remove(&(position.channel.clone(), None));
        }
        let key = (position.channel, position.rank);
        let is_new = !self.by_key.contains_key(&key);
        let counts = self.entry(key, position.size, now);
        if is_new {
            counts.issued = position.issued.unwrap_or(0);
        }
    }

    pub(super) fn note_end(&mut self, row: &Collective, now: BootTime) {
        let counts = self.entry(key_of(row), row.size, now);
        let sequence = match row.communicator {
            Some(_) => row.sequence.unwrap_or(0),
            None => counts.finished + 1,
        };
        counts.finished = counts.finished.max(sequence);
        counts.issued = counts.issued.max(sequence);
        let needs_all = !row.operation.has_root()
            && !matches!(row.operation, Operation::Send | Operation::SendReceive);
        if needs_all && let Some((_, end)) = row.times {
            counts.met = counts.met.max(Some((sequence, end)));
        }
    }

    /// The position on a channel, without its unfinished operations.
    pub(super) fn position(&self, key: &Key, now: BootTime) -> Position {
        let mut position = Position::new(key.0.clone(), key.1, None);
        if let Some(counts) = self.by_key.get(key) {
            position.size = counts.size;
            position.issued = Some(counts.issued);
            if let Some((sequence, end)) = counts.met {
                position.met = sequence;
                position.met_ns = Some(now.since(end).as_nanos() as i64);
            }
        }
        if self.has_gaps && key.0.label().is_some() {
            position.issued = None;
        }
        position
    }

    /// The channels that a standing lists. Communicators come before transfers, since they show
    /// whose ranks the process is.
    pub(super) fn listed(&self) -> impl Iterator<Item = &Key> {
        let mut all: Vec<_> = self.by_key.iter().collect();
        all.sort_unstable_by_key(|(key, counts)| {
            (key.0.transfer().is_some(), Reverse(counts.used))
        });
        all.into_iter().take(MAX_LISTED).map(|(key, _)| key)
    }
}
