//! The dispatches and copies that are being timed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use monitor_vendor::hsa::{Handle, Signal, hsa};
use monitor_vendor::kernels::KernelName;
use monitor_wire::record::{Blit, HsaCopy};

/// What work in flight needs to know of its queue, which it may outlive.
pub(super) struct QueueInfo {
    pub(super) address: usize,
    pub(super) agent: Handle,
    pub(super) ordinal: u32,
    pub(super) destroyed: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Dispatch {
    pub(super) id: u64,
    pub(super) name: Option<KernelName>,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) queue: Arc<QueueInfo>,
    /// What it moves, if it is one of HIP's own copy or fill kernels.
    pub(super) blit: Option<Blit>,
    /// Its packet's place in the queue.
    pub(super) index: u64,
    /// When the hook's thread first saw it, or 0. A launch has no time to spare for the clock.
    pub(super) seen_ns: u64,
}

pub(super) enum Work {
    Dispatch(Dispatch),
    Copy(HsaCopy),
}

/// Start and end on `CLOCK_BOOTTIME`, or zeroes.
pub(super) type Times = [u64; 2];

impl Dispatch {
    /// # Safety
    /// The signal must exist.
    pub(super) unsafe fn times(&self, signal: Signal) -> Times {
        let mut times = Times::default();
        // SAFETY: the caller's promise; the pointer is to a local.
        unsafe {
            (hsa().hsa_amd_profiling_get_dispatch_time)(self.queue.agent, signal, &raw mut times)
        };
        times
    }
}
