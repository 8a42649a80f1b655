//! Reads the payloads of NCCL's NVTX ranges. From 2.25 on, they have the communicator's hash.

use monitor_wire::collective::{Operation, UNKNOWN};
use zerocopy::FromBytes;

use super::communicators::{Member, Request};
use super::ledger;
use super::thread::{Thread, with_thread};

/// The name of NCCL's domain.
pub(crate) const DOMAIN: &[u8] = b"NCCL";
const SIMULATED_END: &[u8] = b"NCCL:ncclGroupSimulateEnd";
const GROUP_ENDS: [&[u8]; 2] = [b"NCCL:ncclGroupEnd", SIMULATED_END];
/// NCCL's schemas are numbered from here.
const FIRST_SCHEMA: u64 = 1 << 24;
/// No payload of NCCL's is longer.
const MAX_BYTES: usize = 64;

/// `nvtxPayloadData_t`.
#[repr(C)]
pub(crate) struct Payload {
    schema: u64,
    size: usize,
    data: *const u8,
}

/// What a schema describes.
#[derive(Clone, Copy)]
enum Schema {
    /// A hash and a size in bytes, and then a peer, a root or a kind of reduction.
    Operation(Operation),
    /// A hash, and the number of ranks and the rank at this offset.
    Creation { size_at: usize },
    /// A hash and a number of ranks, all of which are in this process.
    CreationOfAll,
    /// A hash. The ranks that follow are those of the parent.
    Split,
    /// As a creation.
    Destruction,
}

impl Schema {
    fn of(id: u64) -> Option<Self> {
        Some(match id.checked_sub(FIRST_SCHEMA)? {
            0 | 11 | 12 => Self::Creation { size_at: 8 },
            1 => Self::CreationOfAll,
            2 | 3 => Self::Destruction,
            4 => Self::Operation(Operation::AllGather),
            5 => Self::Operation(Operation::AllReduce),
            6 => Self::Operation(Operation::Broadcast),
            7 => Self::Operation(Operation::ReduceScatter),
            8 => Self::Operation(Operation::Reduce),
            9 => Self::Operation(Operation::Send),
            10 => Self::Operation(Operation::Receive),
            13 => Self::Split,
            16 => Self::Operation(Operation::AllToAll),
            17 => Self::Operation(Operation::Gather),
            18 => Self::Operation(Operation::Scatter),
            20 => Self::Creation { size_at: 16 },
            _ => return None,
        })
    }

    /// The size of its payload. Before 2.25, each lacked the hash and was shorter.
    fn least_bytes(self) -> usize {
        match self {
            Self::Operation(Operation::AllGather | Operation::AllToAll) | Self::CreationOfAll => 16,
            Self::Operation(_) | Self::Destruction => 20,
            Self::Creation { size_at } => size_at + 12,
            Self::Split => 32,
        }
    }
}

fn field<T: FromBytes>(data: &[u8], offset: usize) -> Option<T> {
    Some(T::read_from_prefix(data.get(offset..)?).ok()?.0)
}

/// A range of NCCL's begins. `name` has the domain in front.
///
/// # Safety
/// The payload's data must be as long as it says.
pub(crate) unsafe fn on_push(name: &[u8], payload: Option<&Payload>) {
    with_thread(|thread| {
        if thread.ranges == 0 {
            thread.forget_launches();
        }
        thread.ranges += 1;
        match payload {
            // SAFETY: the caller's promise.
            Some(payload) => unsafe { take(payload, thread) }.unwrap_or(()),
            None if name == b"NCCL:ncclGroupStart" => thread.groups += 1,
            None if GROUP_ENDS.contains(&name) => thread.groups = thread.groups.saturating_sub(1),
            None => {}
        }
        if name == SIMULATED_END && thread.groups == 0 && thread.has_issued {
            ledger().withdraw_group(thread);
        }
    });
}

/// A range of NCCL's ends. One that has made a communicator has its payload only now.
///
/// # Safety
/// As [`on_push`].
pub(crate) unsafe fn on_pop(payload: Option<&Payload>) {
    with_thread(|thread| {
        if let Some(payload) = payload {
            // SAFETY: the caller's promise.
            unsafe { take(payload, thread) };
        }
        thread.ranges = thread.ranges.saturating_sub(1);
        if thread.ranges == 0 && thread.groups == 0 && thread.has_issued {
            ledger().end_group(thread);
        }
    });
}

/// # Safety
/// As [`on_push`].
unsafe fn take(payload: &Payload, thread: &mut Thread) -> Option<()> {
    let schema = Schema::of(payload.schema)?;
    if !(schema.least_bytes()..=MAX_BYTES).contains(&payload.size)
        || payload.data.is_null()
        || !crate::worker::has_started()
    {
        return None;
    }
    // SAFETY: the caller's promise.
    let data = unsafe { std::slice::from_raw_parts(payload.data, payload.size) };
    let hash = field(data, 0)?;
    let any_rank = Member {
        hash,
        rank: UNKNOWN,
    };
    let mut ledger = ledger();
    let communicators = &mut ledger.communicators;
    match schema {
        Schema::Operation(operation) => {
            let bytes = field(data, 8)?;
            // NCCL discards an empty collective.
            if bytes == 0 && !operation.is_point_to_point() {
                return None;
            }
            let has_peer = operation.is_point_to_point() || operation.has_root();
            let communicator = communicators.join(any_rank, UNKNOWN)?;
            let rank = communicator.only_rank()?;
            communicator.has_payloads = true;
            let request = Request {
                member: Member { hash, rank },
                operation,
                bytes,
                peer: if has_peer { field(data, 16)? } else { UNKNOWN },
            };
            ledger.issue(request, thread);
        }
        // A communicator that is made in the background has no hash yet.
        _ if hash == 0 => {}
        Schema::Creation { size_at } => {
            let rank = field(data, size_at + 4)?;
            communicators.join(Member { hash, rank }, field(data, size_at)?);
        }
        Schema::CreationOfAll => {
            communicators.join(any_rank, field(data, 8)?)?.has_all_ranks = true;
        }
        Schema::Split => {
            communicators.join(any_rank, UNKNOWN);
        }
        Schema::Destruction => {
            let rank = field(data, 12)?;
            communicators.leave(Member { hash, rank });
        }
    }
    Some(())
}
