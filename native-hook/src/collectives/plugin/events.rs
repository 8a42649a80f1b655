//! The events that NCCL describes to a profiler plugin. Versions 4 to 6 lay them out alike.
//!
//! Every pointer here is NCCL's, and valid while it calls the plugin.

use std::ffi::{CStr, c_char, c_int, c_void};

use monitor_wire::collective::{Operation, UNKNOWN};

use crate::collectives::communicators::{Member, Request};

/// The operations of one kernel. It follows that kernel's launch.
pub(super) const PLAN: u64 = 1;
pub(super) const COLLECTIVE: u64 = 1 << 1;
pub(super) const TRANSFER: u64 = 1 << 2;
/// From version 5 on: the outermost group, the call of a collective, and the launch of a kernel.
pub(super) const GROUP_CALL: u64 = 1 << 8;
pub(super) const COLLECTIVE_CALL: u64 = 1 << 9;
pub(super) const LAUNCH: u64 = 1 << 11;

/// `ncclProfilerEventDescr_t`.
#[repr(C)]
pub(super) struct Event {
    /// Version 4 has only the first byte.
    kind: [u8; 8],
    pub(super) parent: *mut c_void,
    rank: c_int,
    details: Details,
}

#[repr(C)]
union Details {
    collective: Collective,
    transfer: Transfer,
    call: CollectiveCall,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Collective {
    sequence: u64,
    function: *const c_char,
    buffers: [*const c_void; 2],
    count: u64,
    root: u32,
    datatype: *const c_char,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Transfer {
    function: *const c_char,
    buffer: *const c_void,
    datatype: *const c_char,
    count: u64,
    peer: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CollectiveCall {
    function: *const c_char,
    count: u64,
    datatype: *const c_char,
    root: u32,
}

impl Event {
    pub(super) fn kind(&self, version: usize) -> u64 {
        if version == 4 {
            self.kind[0].into()
        } else {
            u64::from_ne_bytes(self.kind)
        }
    }

    /// The operation that an event of this kind describes.
    ///
    /// # Safety
    /// See the module.
    pub(super) unsafe fn request(&self, kind: u64, member: Member) -> Option<Request> {
        // SAFETY: the kind says which details there are, and their texts are null or C strings.
        let (function, count, datatype, peer) = unsafe {
            let (function, count, datatype, peer) = match kind {
                COLLECTIVE => {
                    let it = self.details.collective;
                    (it.function, it.count, it.datatype, it.root)
                }
                TRANSFER => {
                    let it = self.details.transfer;
                    (it.function, it.count, it.datatype, it.peer)
                }
                _ => {
                    let it = self.details.call;
                    (it.function, it.count, it.datatype, it.root)
                }
            };
            (text(function)?, count, text(datatype)?, peer)
        };
        // RCCL of ROCm 7.1.0 calls every send and receive a broadcast.
        let operation = operation(function)
            .filter(|operation| operation.is_point_to_point() == (kind == TRANSFER))?;
        let has_peer = operation.is_point_to_point() || operation.has_root();
        Some(Request {
            member,
            operation,
            bytes: count.saturating_mul(element_bytes(datatype)),
            peer: if has_peer { peer } else { UNKNOWN },
        })
    }
}

/// # Safety
/// `pointer` must be null or a C string that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

fn operation(function: &[u8]) -> Option<Operation> {
    Some(match function {
        b"AllReduce" | b"AllReduceWithBias" => Operation::AllReduce,
        b"AllGather" => Operation::AllGather,
        b"ReduceScatter" => Operation::ReduceScatter,
        b"AlltoAll" | b"AllToAll" | b"AllToAllPivot" => Operation::AllToAll,
        b"Broadcast" => Operation::Broadcast,
        b"Reduce" => Operation::Reduce,
        b"Gather" => Operation::Gather,
        b"Scatter" => Operation::Scatter,
        b"Send" => Operation::Send,
        b"Recv" => Operation::Receive,
        _ => return None,
    })
}

/// NCCL has no name for its unsigned bytes, so any other name is taken for those.
fn element_bytes(datatype: &[u8]) -> u64 {
    match datatype.last_chunk() {
        Some(b"16") => 2,
        Some(b"32") => 4,
        Some(b"64") => 8,
        _ => 1,
    }
}
