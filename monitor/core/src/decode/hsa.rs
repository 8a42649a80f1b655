//! Reads the hook's records of AMD's device work.

use monitor_wire::api::Vendor;
use monitor_wire::record::{HOST, HsaCopy, HsaDispatch};

use super::{Names, plausible};
use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::TransferNames;
use crate::rows::{Activity, Direction, Memory, Predecessor, Work};

pub(super) fn dispatch(record: &HsaDispatch, process: ProcessId, names: &Names, now: BootTime) -> Activity {
    let work = Work::Kernel { grid: Some(record.grid), block: Some(record.block) };
    let row = activity(process, record.id, [record.start_ns, record.end_ns], work, now);
    Activity { device: Some(record.ordinal), name: names.get(record.name.into()), ..row }
}

pub(super) fn copy(
    record: &HsaCopy,
    process: ProcessId,
    names: &mut TransferNames,
    now: BootTime,
) -> Activity {
    let [from, to] = [record.from, record.to].map(|ordinal| (ordinal != HOST).then_some(ordinal));
    let direction = match (from, to) {
        (None, None) => Direction::HtoH,
        (None, Some(_)) => Direction::HtoD,
        (Some(_), None) => Direction::DtoH,
        _ if from == to => Direction::DtoD,
        _ => Direction::PtoP,
    };
    let [src, dst] = [from, to].map(|end| Some(end.map_or(Memory::Host, |_| Memory::Device)));
    let work = Work::Copy {
        bytes: Some(record.bytes),
        direction: Some(direction),
        src,
        dst,
        peer: to.filter(|_| direction == Direction::PtoP),
    };
    Activity {
        device: from.or(to),
        name: names.of(&work),
        ..activity(process, record.id, [record.start_ns, record.end_ns], work, now)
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
        predecessor: Predecessor::Unknown,
        extra: Box::default(),
    }
}
