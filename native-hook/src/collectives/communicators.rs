//! The communicators that the process is a rank of, and how many operations each has issued.

use std::ptr;

use monitor_wire::collective::{Operation, UNKNOWN};
use monitor_wire::record::{self, Record};
use rustc_hash::FxHashMap;

use crate::link::{self, Link};
use crate::notices;

const MAX_COMMUNICATORS: usize = 4096;
/// A peer's number is the program's, and NCCL has not checked it yet.
const MAX_PEERS: usize = 1 << 16;

/// One rank of one communicator. A process that drives several GPUs has several of one hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) hash: u64,
    pub(super) rank: u32,
}

/// An operation as the program asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) member: Member,
    pub(super) operation: Operation,
    pub(super) bytes: u64,
    pub(super) peer: u32,
}

/// What one rank has issued.
#[derive(Default)]
struct Counts {
    rank: u32,
    collectives: u64,
    /// By direction and peer.
    transfers: FxHashMap<(Operation, u32), u64>,
}

#[derive(Default)]
pub(super) struct Communicator {
    size: u32,
    ranks: Vec<Counts>,
    /// Its operations come from NVTX, so those of the plugin are the same ones again.
    pub(super) has_payloads: bool,
    /// One call made all its ranks in this process. A payload does not say whose it is.
    pub(super) has_all_ranks: bool,
    /// The events that follow its launches have stopped being the same on all ranks.
    is_out_of_step: bool,
}

#[derive(Default)]
pub(super) struct Communicators {
    by_hash: FxHashMap<u64, Communicator>,
    /// The monitor that knows them all.
    told: Option<&'static Link>,
}

impl Communicator {
    /// The rank that a payload must be of, if there is just one and it has peers.
    pub(super) fn only_rank(&self) -> Option<u32> {
        match &self.ranks[..] {
            [only] if !self.has_all_ranks && self.size != 1 => Some(only.rank),
            _ => None,
        }
    }
}

impl Communicators {
    /// Notes a rank of a communicator. Its rank and its size may be [`UNKNOWN`].
    pub(super) fn join(&mut self, member: Member, size: u32) -> Option<&mut Communicator> {
        if self.by_hash.len() >= MAX_COMMUNICATORS && !self.by_hash.contains_key(&member.hash) {
            notices::warn("the process has too many communicators, so new ones are not told apart");
            return None;
        }
        let communicator = self.by_hash.entry(member.hash).or_default();
        if communicator.ranks.is_empty() || size != UNKNOWN {
            communicator.size = size;
        }
        let is_same = |known: &&mut Counts| {
            known.rank == member.rank || known.rank == UNKNOWN || member.rank == UNKNOWN
        };
        match communicator.ranks.iter_mut().find(is_same) {
            Some(_) if member.rank == UNKNOWN => return Some(communicator),
            Some(known) => known.rank = member.rank,
            None => communicator.ranks.push(Counts {
                rank: member.rank,
                ..Counts::default()
            }),
        }
        self.told = None;
        Some(communicator)
    }

    pub(super) fn leave(&mut self, member: Member) {
        if let Some(communicator) = self.by_hash.get_mut(&member.hash) {
            let is_other = |known: &Counts| known.rank != member.rank && known.rank != UNKNOWN;
            communicator.ranks.retain(is_other);
            if communicator.ranks.is_empty() {
                self.by_hash.remove(&member.hash);
            }
        }
    }

    pub(super) fn has_payloads(&self, hash: u64) -> bool {
        self.by_hash
            .get(&hash)
            .is_some_and(|communicator| communicator.has_payloads)
    }

    /// Notes whether an event came with its launch, and says whether all of the communicator's have.
    pub(super) fn is_counted_alike(&mut self, hash: u64, has_launch: bool) -> bool {
        self.by_hash.get_mut(&hash).is_some_and(|communicator| {
            communicator.is_out_of_step |= !has_launch;
            !communicator.is_out_of_step
        })
    }

    /// The count that numbers a request, and the size of its communicator.
    pub(super) fn counter(&mut self, request: &Request) -> Option<(&mut u64, u32)> {
        let communicator = self.by_hash.get_mut(&request.member.hash)?;
        let mut ranks = communicator.ranks.iter_mut();
        let rank = ranks.find(|known| known.rank == request.member.rank)?;
        if !request.operation.is_point_to_point() {
            return Some((&mut rank.collectives, communicator.size));
        }
        if request.peer as usize >= MAX_PEERS.min(communicator.size as usize) {
            return None;
        }
        let count = rank.transfers.entry((request.operation, request.peer));
        Some((count.or_default(), communicator.size))
    }

    pub(super) fn announce(&mut self) {
        let Some(link) = link::current() else { return };
        if self.told.is_some_and(|told| ptr::eq(told, link)) {
            return;
        }
        for (hash, communicator) in &self.by_hash {
            for rank in communicator.ranks.iter().filter(|_| communicator.size != 1) {
                let record = record::Communicator {
                    id: *hash,
                    issued: rank.collectives,
                    rank: rank.rank,
                    size: communicator.size,
                };
                if !record.push(&link.ring, &[]) {
                    return;
                }
            }
        }
        self.told = Some(link);
    }
}
