//! Reads the hook's records of AMD's device work.

use monitor_wire::api::Vendor;
use monitor_wire::record::{Blit, HOST, HsaCopy, HsaDispatch, Running, UNKNOWN_END};

use super::transfers::TransferNames;
use super::{Names, RunningKernel, plausible};
use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::Category;
use crate::rows::{Activity, Direction, Memory, Predecessor, Work};

/// A kernel, or a transfer if it is one of those with which HIP copies and fills.
pub(super) fn dispatch(
    record: &HsaDispatch,
    blit: Option<Blit>,
    process: ProcessId,
    names: &Names,
    transfers: &mut TransferNames,
    now: BootTime,
) -> Activity {
    let mut name = names.get(record.name.into());
    let Blit { bytes, from, to } = blit.unwrap_or(Blit {
        bytes: 0,
        from: UNKNOWN_END,
        to: UNKNOWN_END,
    });
    let bytes = (bytes != 0).then_some(bytes);
    let work = match name.as_ref().map(|name| name.category) {
        Some(Category::Copy) => copy_between(from, to, bytes, record.ordinal),
        Some(Category::Memset) => Work::Memset {
            bytes,
            dst: memory_at(to),
        },
        _ => Work::Kernel {
            grid: Some(record.grid),
            block: Some(record.block),
        },
    };
    if let Some(kernel) = &mut name
        && let Some(labelled) = transfers.by_kernel(kernel, &work)
    {
        *kernel = labelled;
    }
    let row = activity(
        process,
        record.id,
        [record.start_ns, record.end_ns],
        work,
        now,
    );
    Activity {
        device: Some(record.ordinal),
        name,
        ..row
    }
}

/// A kernel that the hook has seen at the head of an HSA queue.
pub(super) fn running(record: &Running) -> RunningKernel {
    RunningKernel {
        id: (record.id != 0).then_some(CallId(record.id)),
        since: BootTime::clamped(record.since_ns),
        symbol: record.symbol,
        vendor: Vendor::Amd,
        ordinal: record.ordinal as u32,
    }
}

/// A copy by a copy engine.
pub(super) fn copy(
    record: &HsaCopy,
    process: ProcessId,
    names: &mut TransferNames,
    now: BootTime,
) -> Activity {
    let device = [record.from, record.to]
        .into_iter()
        .find(|ordinal| *ordinal != HOST);
    let work = copy_between(record.from, record.to, Some(record.bytes), record.from);
    Activity {
        device,
        name: names.of(&work),
        ..activity(
            process,
            record.id,
            [record.start_ns, record.end_ns],
            work,
            now,
        )
    }
}

/// A copy that runs on `device`.
fn copy_between(from: u32, to: u32, bytes: Option<u64>, device: u32) -> Work {
    let direction = match (from, to) {
        (UNKNOWN_END, _) | (_, UNKNOWN_END) => None,
        (HOST, HOST) => Some(Direction::HtoH),
        (HOST, _) => Some(Direction::HtoD),
        (_, HOST) => Some(Direction::DtoH),
        _ if from == to => Some(Direction::DtoD),
        _ => Some(Direction::PtoP),
    };
    let peer = [to, from]
        .into_iter()
        .find(|end| *end != device)
        .filter(|_| direction == Some(Direction::PtoP));
    Work::Copy {
        bytes,
        direction,
        src: memory_at(from),
        dst: memory_at(to),
        peer,
    }
}

fn memory_at(end: u32) -> Option<Memory> {
    match end {
        UNKNOWN_END => None,
        HOST => Some(Memory::Host),
        _ => Some(Memory::Device),
    }
}

fn activity(process: ProcessId, id: u64, times: [u64; 2], work: Work, now: BootTime) -> Activity {
    let [start, end] = times.map(|stamp| plausible(stamp, now));
    Activity {
        process,
        vendor: Vendor::Amd,
        device: None,
        stream: None,
        name: None,
        seen: now,
        start,
        end: end.filter(|end| start.is_some_and(|start| start <= *end)),
        vendor_id: None,
        graph_id: None,
        graph_node_id: None,
        work,
        id: (id != 0).then_some(CallId(id)),
        caller: None,
        range: None,
        python_stack: None,
        predecessor: Predecessor::Unknown,
        extra: Box::default(),
    }
}
