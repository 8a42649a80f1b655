//! The wrappers of the runtime's asynchronous copies. Each copy is timed by the program's own
//! signal.
//!
//! Each has the contract of the function that it wraps, which is what makes its `unsafe` sound.

use monitor_vendor::hsa::{Handle, SUCCESS, Signal, Status, hsa};
use monitor_vendor::lock;
use monitor_wire::record::{HOST, HsaCopy};

use super::agents;
use super::owner::Owner;
use super::state::STATE;
use crate::armed::is_armed;
use crate::guard::guarded;

pub(super) unsafe extern "C" fn keep_timing_copies(_: bool) -> Status {
    // SAFETY: see the module.
    unsafe { (hsa().hsa_amd_profiling_async_copy_enable)(true) }
}

pub(super) unsafe extern "C" fn copy(
    to: usize,
    to_agent: Handle,
    from: usize,
    from_agent: Handle,
    bytes: u64,
    count: u32,
    after: usize,
    signal: Signal,
) -> Status {
    let ends = [from_agent, to_agent].map(agents::ordinal);
    // SAFETY: see the module.
    unsafe {
        watch_copy(ends, bytes, signal, || {
            (hsa().hsa_amd_memory_async_copy)(
                to, to_agent, from, from_agent, bytes, count, after, signal,
            )
        })
    }
}

pub(super) unsafe extern "C" fn copy_on_engine(
    to: usize,
    to_agent: Handle,
    from: usize,
    from_agent: Handle,
    bytes: u64,
    count: u32,
    after: usize,
    signal: Signal,
    engine: u32,
    force: bool,
) -> Status {
    let ends = [from_agent, to_agent].map(agents::ordinal);
    // SAFETY: see the module.
    unsafe {
        watch_copy(ends, bytes, signal, || {
            (hsa().hsa_amd_memory_async_copy_on_engine)(
                to, to_agent, from, from_agent, bytes, count, after, signal, engine, force,
            )
        })
    }
}

pub(super) unsafe extern "C" fn copy_rectangle(
    to: usize,
    to_offset: usize,
    from: usize,
    from_offset: usize,
    extent: *const [u32; 3],
    agent: Handle,
    direction: u32,
    count: u32,
    after: usize,
    signal: Signal,
) -> Status {
    // In `hsa_amd_copy_direction_t`, bit 1 says that the source is a device and bit 0 that the
    // target is.
    let ends = [2, 1].map(|bit| agents::ordinal(agent).filter(|_| direction & bit != 0));
    // SAFETY: see the module.
    unsafe {
        let bytes = extent.as_ref().map_or(0, |extent| {
            extent
                .iter()
                .fold(1, |bytes, size| u64::from(*size).saturating_mul(bytes))
        });
        watch_copy(ends, bytes, signal, || {
            (hsa().hsa_amd_memory_async_copy_rect)(
                to,
                to_offset,
                from,
                from_offset,
                extent,
                agent,
                direction,
                count,
                after,
                signal,
            )
        })
    }
}

/// Submits a copy between two GPUs' ordinals, where `None` is the host, and watches its signal.
///
/// # Safety
/// The signal must be 0 or exist.
unsafe fn watch_copy(
    [from, to]: [Option<u32>; 2],
    bytes: u64,
    signal: Signal,
    submit: impl FnOnce() -> Status,
) -> Status {
    if signal == Signal(0) || bytes == 0 || !is_armed() {
        return submit();
    }
    let owner = Owner::of_this_thread();
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        let copy = HsaCopy {
            id: owner.id_for_copy(bytes),
            start_ns: 0,
            end_ns: 0,
            bytes,
            from: from.unwrap_or(HOST),
            to: to.unwrap_or(HOST),
        };
        lock(&STATE).signals.watch_copy(signal, copy);
        keep_timing_copies(true);
    });
    let status = submit();
    guarded(|| {
        lock(&STATE)
            .signals
            .copy_submitted(signal, status == SUCCESS);
    });
    status
}
