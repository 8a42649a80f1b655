//! Tells from a communication kernel's label what it does.

use monitor_wire::collective::Operation;

/// The first phrase in the label wins, so a reduce comes after the all-reduce.
const PHRASES: [(&str, Operation); 12] = [
    ("sendrecv", Operation::SendReceive),
    ("reducescatter", Operation::ReduceScatter),
    ("allreduce", Operation::AllReduce),
    ("crossdevicereduce", Operation::AllReduce),
    ("quickreduce", Operation::AllReduce),
    ("allgather", Operation::AllGather),
    ("alltoall", Operation::AllToAll),
    ("all2all", Operation::AllToAll),
    ("dispatch", Operation::AllToAll),
    ("combine", Operation::AllToAll),
    ("broadcast", Operation::Broadcast),
    ("kernelreduce", Operation::Reduce),
];

/// The operation of a kernel whose class is communication.
///
/// ```
/// use monitor_core::name::operation_of;
///
/// let labels = ["ncclDevKernel_Reduce_Sum_f32_RING_LL", "multimem_all_reduce_kernel", "nvshmem_barrier"];
/// assert_eq!(labels.map(|label| operation_of(label).as_str()), ["reduce", "all_reduce", "other"]);
/// ```
pub fn operation_of(label: &str) -> Operation {
    let mut letters = label.to_ascii_lowercase();
    letters.retain(|letter| letter != '_');
    PHRASES
        .into_iter()
        .find(|(phrase, _)| letters.contains(phrase))
        .map_or(Operation::Other, |(_, operation)| operation)
}
