//! One queue: its shadow write index, and its packets on the device.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use monitor_vendor::hsa::{
    GPU_ONLY, Handle, PACKET_DISPATCH, PACKET_INVALID, Packet, Queue, SUCCESS, Signal, hsa,
};
use rustc_hash::FxHashSet;

use super::code::Kernel;
use super::gate::{Kind, Ticket};
use super::memory::Allocations;
use crate::capture::{self, Capture};

/// In a packet's header.
const BARRIER_BIT: u16 = 1 << 8;
const RELEASE_SCOPE: u16 = 3 << 11;
const RELEASE_TO_SYSTEM: u16 = 2 << 11;
/// A queue finishes nearly in order, so a deep backlog is not searched past this.
const LOOK_AHEAD: usize = 64;

/// The number and the kernel of a dispatch that is to be captured.
pub(super) type Chosen = Option<(u64, Arc<Kernel>)>;

/// The library's own completion signals.
#[derive(Default)]
pub(super) struct Signals {
    free: Vec<Signal>,
    all: FxHashSet<Signal>,
}

impl Signals {
    /// Makes a signal if none is free. Returns whether one is free afterwards.
    pub(super) fn has_one(&mut self) -> bool {
        if self.free.is_empty() {
            let mut signal = Signal(0);
            // SAFETY: there are no consumers to list, and the pointer is to a local.
            let status = unsafe {
                (hsa().hsa_amd_signal_create)(1, 0, std::ptr::null(), GPU_ONLY, &raw mut signal)
            };
            if status == SUCCESS && self.all.insert(signal) {
                self.free.push(signal);
            }
        }
        !self.free.is_empty()
    }
}

struct Running {
    ticket: Ticket,
    ours: Signal,
    theirs: Option<Signal>,
    capture: Option<(u64, Capture)>,
}

pub(super) struct Shadow {
    pub(super) address: usize,
    pub(super) agent: Handle,
    pub(super) doorbell: Signal,
    /// The write index as the program, the gate and the device see it.
    pub(super) reserved: u64,
    admitted: u64,
    published: u64,
    running: VecDeque<Running>,
}

impl Shadow {
    /// # Safety
    /// The queue must be new, and outlive the shadow.
    pub(super) unsafe fn new(queue: *const Queue, agent: Handle) -> Self {
        // SAFETY: the caller's promise.
        let doorbell = unsafe { (*queue).doorbell };
        // SAFETY: as above.
        let index = unsafe { (hsa().hsa_queue_load_write_index_scacquire)(queue) };
        Self {
            address: queue.expose_provenance(),
            agent,
            doorbell,
            reserved: index,
            admitted: index,
            published: index,
            running: VecDeque::new(),
        }
    }

    fn queue(&self) -> &Queue {
        // SAFETY: it outlives the shadow.
        unsafe { &*std::ptr::with_exposed_provenance(self.address) }
    }

    fn slot(&self, index: u64) -> *mut Packet {
        self.queue()
            .packets
            .wrapping_add((index % u64::from(self.queue().size)) as usize)
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// The next packet that has become valid, with its kernel object.
    pub(super) fn admit(&mut self) -> Option<(Kind, Option<u64>)> {
        // SAFETY: the slot is in the ring, and has been consumed since its last use, so a valid
        // header is a whole packet.
        unsafe {
            let read = (hsa().hsa_queue_load_read_index_scacquire)(self.queue());
            if self.admitted >= self.reserved.min(read + u64::from(self.queue().size)) {
                return None;
            }
            let packet = self.slot(self.admitted);
            let header = (*packet).header.load(Acquire);
            let admitted = match header & 0xff {
                PACKET_INVALID => return None,
                PACKET_DISPATCH => (
                    Kind::Kernel {
                        ordered: header & BARRIER_BIT != 0,
                    },
                    Some((*packet).kernel),
                ),
                _ => (Kind::Other, None),
            };
            self.admitted += 1;
            Some(admitted)
        }
    }

    /// Shows the device the oldest packet that it has not seen. A signal must be free.
    pub(super) fn publish(&mut self, ticket: Ticket, chosen: Chosen, signals: &mut Signals) {
        let hsa = hsa();
        // SAFETY: its producer has let go of the packet, and the device cannot see it yet.
        let packet = unsafe { &mut *self.slot(self.published) };
        let ours = signals.free.pop().unwrap_or_default();
        // A producer that fills packets in place may leave one of ours from the last time around.
        let replaced = std::mem::replace(&mut packet.signal, ours);
        let theirs =
            (replaced != Signal(0) && !signals.all.contains(&replaced)).then_some(replaced);
        if capture::wanted().is_some() {
            // Otherwise what the kernel writes could still be in the GPU's cache when a buffer is
            // copied.
            packet.header.store(
                packet.header.load(Acquire) & !RELEASE_SCOPE | RELEASE_TO_SYSTEM,
                Release,
            );
        }
        let capture = chosen.and_then(|(number, kernel)| {
            // SAFETY: the kernel is the packet's, and has not started.
            let begun = unsafe { begin_capture(number, &kernel, packet) };
            // SAFETY: the queue exists. HIP turns timing off after each use of its own.
            unsafe { (hsa.hsa_amd_profiling_set_profiler_enabled)(self.queue(), 1) };
            Some((number, capture::or_note(number, begun)?))
        });
        self.running.push_back(Running {
            ticket,
            ours,
            theirs,
            capture,
        });
        self.published += 1;
        // SAFETY: the queue exists, and every packet below the index is whole.
        unsafe {
            (hsa.hsa_queue_store_write_index_screlease)(self.queue(), self.published);
            (hsa.hsa_signal_store_screlease)(self.doorbell, self.published as i64 - 1);
        }
    }

    /// Tells the program of the packets that have finished, and returns them.
    pub(super) fn reap(&mut self, signals: &mut Signals) -> Vec<Ticket> {
        // Looked at from the back: a packet must not be seen to finish before an earlier one that
        // it waited for.
        let mut done = Vec::new();
        for index in (0..self.running.len().min(LOOK_AHEAD)).rev() {
            // SAFETY: our signals last as long as the runtime.
            if unsafe { self.running[index].ours.value() } < 1
                && let Some(running) = self.running.remove(index)
            {
                done.push(running);
            }
        }
        let mut tickets = Vec::new();
        for running in done.into_iter().rev() {
            tickets.push(running.ticket);
            self.finish(running, signals);
        }
        tickets
    }

    /// Ends a finished packet's capture, completes the program's signal, and frees ours.
    fn finish(&self, running: Running, signals: &mut Signals) {
        let Running {
            ours,
            theirs,
            capture,
            ..
        } = running;
        // SAFETY: our signals last as long as the runtime. The program's must last until its packet
        // has completed it.
        unsafe {
            if let Some((number, capture)) = capture {
                let mut times = [0; 2];
                (hsa().hsa_amd_profiling_get_dispatch_time)(self.agent, ours, &raw mut times);
                let kernel_ns = times[1].checked_sub(times[0]).filter(|ns| *ns > 0);
                capture::or_note(number, capture.finish(kernel_ns, &Allocations));
            }
            ours.hand_times_to(theirs);
            if let Some(theirs) = theirs {
                (hsa().hsa_signal_subtract_screlease)(theirs, 1);
            }
            (hsa().hsa_signal_store_relaxed)(ours, 1);
        }
        signals.free.push(ours);
    }
}

/// # Safety
/// `packet` must be a dispatch of `kernel` that has not finished.
unsafe fn begin_capture(number: u64, kernel: &Kernel, packet: &Packet) -> Result<Capture, String> {
    let block = packet.block.map(u32::from);
    let grid = [0, 1, 2].map(|axis| packet.grid[axis].div_ceil(block[axis].max(1)));
    let places = kernel
        .arguments
        .as_ref()
        .ok_or("its code object has no metadata")?;
    let mut arguments = Vec::new();
    for place in places {
        // SAFETY: the host has written the arguments there, and they stay until the kernel has
        // finished.
        let bytes = unsafe {
            let start = (packet.arguments as *const u8).add(place.start);
            std::slice::from_raw_parts(start, place.len())
        };
        arguments.push(bytes.to_vec());
    }
    Capture::begin(
        number,
        &kernel.symbol,
        [grid, block],
        arguments,
        &Allocations,
    )
}
