//! Works out what a process is doing as a rank, and which of its operations are unfinished.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::channels::{Key, key_of};
use super::{Open, by_name};
use crate::ids::{BootTime, CallId};
use crate::join::Join;
use crate::name::{Category, Name};
use crate::ranks::{Doing, Pending, Position, Standing};
use crate::rows::{Collective, Stall};

/// Beyond so many kernels, a channel lists only its oldest unfinished operation. No batch of records
/// is that long.
const MAX_TURNS: u32 = 40;
/// A standing lists at most this many unfinished operations.
const MAX_PENDING: usize = 2048;
/// A rank whose device has finished nothing for this long, and has no work, is on the host.
pub(super) const IDLE_AFTER: Duration = Duration::from_secs(1);
/// NCCL connects ranks within their first call, which may take long. After this it is a hang.
const LONGEST_CALL: Duration = Duration::from_mins(1);
/// The hook's word for a long range holds for this long.
const RANGE_LIFE: Duration = Duration::from_millis(1500);

/// What a process has issued, and its device has not finished.
#[derive(Default)]
pub(super) struct Unfinished {
    /// In the order of issue.
    pub(super) operations: Vec<Collective>,
    /// The launch of the oldest work that is no collective.
    other_work: Option<BootTime>,
}

fn age_ns(now: BootTime, then: BootTime) -> i64 {
    now.since(then).as_nanos() as i64
}

/// Whether NCCL or RCCL would have reported the operations of such a kernel.
fn is_nccl_kernel(name: &Name) -> bool {
    name.label.contains("ccl")
}

impl Join {
    /// Whether the process takes part in collectives, as far as is known.
    pub fn communicates(&self) -> bool {
        !self.collectives.channels.is_empty() || !self.collectives.unclaimed.is_empty()
    }

    /// The launches that have had no record, each with the keys of its kernels.
    fn unreported_kernels(&self) -> BTreeMap<CallId, (BootTime, Vec<u64>)> {
        let mut launches = BTreeMap::new();
        for (id, pending, caller) in self.unreported() {
            let keys = match self.missing_nodes(pending) {
                Some(nodes) => nodes.to_vec(),
                None => vec![pending.kernel().unwrap_or(0)],
            };
            launches.insert(id, (caller.start, keys));
        }
        for running in &self.progress.running {
            let id = running.id.unwrap_or(CallId(0));
            launches.entry(id).or_insert((running.since, Vec::new())).1 = vec![running.symbol];
        }
        launches
    }

    pub(super) fn unfinished(&mut self) -> Unfinished {
        let launches = self.unreported_kernels();
        let is_unfinished = |open: &&Open| {
            open.given_up.is_none()
                && open.row.id.is_none_or(|id| launches.contains_key(&id))
                && !self.collectives.is_overtaken(&open.row)
        };
        let mut known: Vec<_> = self
            .collectives
            .open
            .iter()
            .filter(|(_, it)| is_unfinished(it))
            .collect();
        known.sort_unstable_by_key(|(number, _)| **number);
        let mut unfinished = Unfinished::default();
        unfinished
            .operations
            .extend(known.into_iter().map(|(_, open)| open.row.clone()));
        let claimed: FxHashSet<_> = self
            .collectives
            .by_kernel
            .keys()
            .map(|(id, _)| *id)
            .collect();

        for (id, (launched, keys)) in launches {
            let is_claimed = claimed.contains(&id);
            if is_claimed && keys.len() == 1 {
                continue;
            }
            for key in keys {
                match self
                    .kernels
                    .name(key)
                    .filter(|name| name.category == Category::Collective)
                {
                    Some(name) if is_claimed && is_nccl_kernel(&name) => {}
                    Some(name) => unfinished.operations.push(self.unnamed(id, name, launched)),
                    None if unfinished.other_work.is_none_or(|oldest| launched < oldest) => {
                        unfinished.other_work = Some(launched);
                    }
                    None => {}
                }
            }
        }
        unfinished.operations.sort_by_key(|row| row.call_start);
        let mut numbers = BTreeMap::new();
        for row in unfinished
            .operations
            .iter_mut()
            .filter(|row| row.communicator.is_none())
        {
            let number = numbers.entry(key_of(row)).or_insert_with_key(|key| {
                self.collectives
                    .channels
                    .get(key)
                    .map_or(0, |counts| counts.finished)
            });
            *number += 1;
            row.sequence = Some(*number);
        }
        unfinished
    }

    /// An unfinished kernel that no operation has claimed.
    fn unnamed(&self, id: CallId, name: Arc<Name>, launched: BootTime) -> Collective {
        Collective {
            id: Some(id).filter(|id| id.0 != 0),
            ..by_name(self.process, Some(name), launched)
        }
    }

    /// The end of its last collective, or else the start of the watch.
    pub(super) fn quiet_since(&self) -> BootTime {
        self.collectives.last_end.unwrap_or(self.began)
    }

    /// Where the process stands as a rank. `stall` is the one that it is in. Without device times
    /// there is no telling.
    pub fn standing(&mut self, stall: Option<&Stall>, now: BootTime) -> Standing {
        if !self.traced {
            return Standing::default();
        }
        let unfinished = self.unfinished();
        let mut standing = Standing {
            quiet_ns: age_ns(now, self.quiet_since()),
            positions: self.positions(&unfinished.operations, now),
            line: self.threads.line(),
            python_stacks: self.threads.text(),
            ..Standing::default()
        };
        let (doing, since) = match stall {
            Some(stall) => {
                standing.is_stalled = true;
                standing.holds_back = stall.stuck.as_ref().is_some_and(|stuck| stuck.hides_others);
                (doing_in_stall(stall, &unfinished), stall.start)
            }
            None => self.doing(&unfinished, now),
        };
        standing.doing = doing;
        standing.doing_ns = age_ns(now, since);
        match doing {
            Doing::Collective => {
                let is_in_call = unfinished
                    .operations
                    .first()
                    .is_some_and(|row| row.id.is_none());
                standing.is_stalled |= is_in_call && now.since(since) >= LONGEST_CALL;
            }
            Doing::Kernel => {
                let name = stall.and_then(|stall| stall.stuck.as_ref()?.name.as_ref());
                standing.detail = name.map(|name| name.label.to_string());
            }
            Doing::Host => {
                if let Some((name, start, told)) = &self.collectives.long_range
                    && now.since(*told) < RANGE_LIFE
                {
                    standing.detail = Some(name.full.to_string());
                    standing.doing_ns = age_ns(now, since.max(*start));
                }
            }
            Doing::Working | Doing::Unknown => {}
        }
        standing
    }

    /// What a process that is not stalled is doing, and since when.
    fn doing(&self, unfinished: &Unfinished, now: BootTime) -> (Doing, BootTime) {
        let last_work = self.progress.last_work(None).map(|last| last.end);
        if let Some(oldest) = unfinished.operations.first()
            && unfinished
                .other_work
                .is_none_or(|launched| oldest.call_start < launched)
        {
            return (
                Doing::Collective,
                last_work.map_or(oldest.call_start, |end| end.max(oldest.call_start)),
            );
        }
        if unfinished.other_work.is_some()
            || last_work.is_some_and(|end| now.since(end) < IDLE_AFTER)
        {
            return (Doing::Working, self.quiet_since());
        }
        let has_history =
            self.collectives.may_be_waiting_unseen || self.collectives.channels.has_gaps;
        match last_work {
            None if has_history => (Doing::Unknown, self.began),
            _ => (Doing::Host, last_work.unwrap_or(self.began)),
        }
    }

    fn positions(&self, unfinished: &[Collective], now: BootTime) -> Vec<Position> {
        let channels = &self.collectives.channels;
        let mut positions = BTreeMap::<Key, Position>::new();
        for key in channels.listed() {
            positions.insert(key.clone(), channels.position(key, now));
        }
        let mut turns = BTreeMap::new();
        let mut listed = 0;
        for (index, row) in unfinished.iter().enumerate() {
            // The nodes of a graph that go by name share their launch, and are kernels of their own.
            let kernel = (
                row.id,
                row.node,
                row.communicator.is_none().then_some(index),
            );
            let next_turn = turns.len() as u32;
            let pending = Pending {
                sequence: row.sequence.unwrap_or(0),
                operation: row.operation,
                bytes: row.bytes,
                turn: *turns.entry(kernel).or_insert(next_turn),
            };
            if listed >= MAX_PENDING && !positions.contains_key(&key_of(row)) {
                continue;
            }
            let position = positions
                .entry(key_of(row))
                .or_insert_with_key(|key| channels.position(key, now));
            position.issued = position.issued.map(|issued| issued.max(pending.sequence));
            match position.pending.last_mut() {
                // A peer may have done the first transfers of a kernel, and not the last.
                Some(last) if last.turn == pending.turn && row.operation.is_point_to_point() => {
                    *last = pending;
                }
                Some(last) if last.turn == pending.turn => {}
                Some(_) if pending.turn >= MAX_TURNS || listed >= MAX_PENDING => {}
                _ => {
                    position.pending.push(pending);
                    listed += 1;
                }
            }
        }
        positions.into_values().collect()
    }
}

/// A stalled process waits in a collective, unless other work is stuck ahead of that.
fn doing_in_stall(stall: &Stall, unfinished: &Unfinished) -> Doing {
    let Some(oldest) = unfinished.operations.first() else {
        return Doing::Kernel;
    };
    let is_other_work_ahead = stall.stuck.as_ref().is_some_and(|stuck| {
        stuck
            .name
            .as_ref()
            .is_some_and(|name| name.category != Category::Collective)
            && stuck.launch.is_none_or(|(id, caller)| {
                let is_its_own =
                    oldest.id == Some(id) && oldest.node.is_none() && oldest.communicator.is_some();
                caller.start <= oldest.call_start && !is_its_own
            })
    });
    if is_other_work_ahead {
        Doing::Kernel
    } else {
        Doing::Collective
    }
}
