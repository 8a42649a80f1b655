//! The records of NCCL's and RCCL's operations.

use monitor_wire::collective::{Operation, UNKNOWN};
use monitor_wire::record::{self, CAPTURED, Record};

use super::{DecodeError, split};
use crate::ids::{BootTime, CallId, ProcessId};
use crate::ranks::{Channel, Position};
use crate::rows::Collective;

/// No count is higher, so sums and stored numbers cannot overflow.
const MAX_COUNT: u64 = 1 << 56;

/// What the hook says of a communicator. Operations go by their number within the process.
#[derive(Debug)]
pub enum CollectiveEvent {
    /// The process is a rank of a communicator, and has come this far.
    Joined(Position),
    /// It has issued an operation.
    Issued(u64, Collective),
    /// This call has launched the operation's kernel.
    Launched(u64, CallId),
    /// The operation's call has returned without a launch, which another thread may still make.
    Returned(u64),
    /// The operation was captured into a graph, and has not run.
    Captured(u64),
}

fn known(number: u32) -> Option<u32> {
    (number != UNKNOWN).then_some(number)
}

pub(super) fn decode(
    tag: u16,
    payload: &[u8],
    process: ProcessId,
) -> Result<CollectiveEvent, DecodeError> {
    match tag {
        record::Communicator::TAG => {
            let record: record::Communicator = split(payload)?.0;
            let channel = Channel::Communicator(record.id);
            Ok(CollectiveEvent::Joined(Position {
                issued: Some(record.issued.min(MAX_COUNT)),
                ..Position::new(channel, known(record.rank), known(record.size))
            }))
        }
        record::Collective::TAG => {
            let record: record::Collective = split(payload)?.0;
            let row = issued(&record, process).ok_or(DecodeError::Collective(record.number))?;
            Ok(CollectiveEvent::Issued(record.number, row))
        }
        _ => {
            let record::CollectiveLaunch { number, id, flags } = split(payload)?.0;
            Ok(match id {
                _ if flags & u64::from(CAPTURED) != 0 => CollectiveEvent::Captured(number),
                0 => CollectiveEvent::Returned(number),
                _ => CollectiveEvent::Launched(number, CallId(id)),
            })
        }
    }
}

fn issued(record: &record::Collective, process: ProcessId) -> Option<Collective> {
    let operation = *Operation::ALL.get(record.operation as usize)?;
    let lacks_peer = operation.is_point_to_point() && record.peer == UNKNOWN;
    if lacks_peer || !(1..=MAX_COUNT).contains(&record.sequence) {
        return None;
    }
    Some(Collective {
        process,
        communicator: Some(record.communicator),
        rank: known(record.rank),
        size: known(record.size),
        sequence: Some(record.sequence),
        operation,
        bytes: Some(record.bytes).filter(|bytes| *bytes <= MAX_COUNT),
        peer: known(record.peer),
        id: (record.id != 0).then_some(CallId(record.id)),
        node: (record.node != 0).then_some(record.node),
        call_start: BootTime::new(record.call_start_ns)?,
        name: None,
        device: None,
        times: None,
        is_finished: None,
    })
}
