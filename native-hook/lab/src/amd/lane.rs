//! One queue: its shadow write index, and its packets on the device.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};

use monitor_vendor::hsa::{
    GPU_ONLY, Handle, PACKET_DISPATCH, PACKET_INVALID, Packet, Queue, SUCCESS, Signal, hsa,
};
use rustc_hash::FxHashSet;

use super::Chosen;
use super::gate::{Kind, Ticket};
use super::memory::Allocations;
use crate::capture::{self, Capture};

/// In a packet's header.
const BARRIER_BIT: u16 = 1 << 8;
const RELEASE_SCOPE: u16 = 3 << 11;
const RELEASE_TO_SYSTEM: u16 = 2 << 11;
/// A queue finishes nearly in order, so a deep backlog is not searched past this.
const LOOK_AHEAD: usize = 64;

#[derive(Default)]
pub(super) struct Signals {
    free: Vec<Signal>,
    all: FxHashSet<Signal>,
}

impl Signals {
    /// Makes one if none is free.
    pub(super) fn has_one(&mut self) -> bool {
        if self.free.is_empty() {
            let mut signal = Signal(0);
            // SAFETY: there are no consumers to list, and the pointer is to a local.
            let status = unsafe {
                (hsa().hsa_amd_signal_create)(1, 0, std::ptr::null(), GPU_ONLY, &raw mut signal)
            };
            self.free.extend(
                Some(signal).filter(|signal| status == SUCCESS && self.all.insert(*signal)),
            );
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

pub(super) struct Lane {
    pub(super) address: usize,
    pub(super) agent: Handle,
    pub(super) doorbell: Signal,
    /// The write index as the program, the gate and the device see it.
    pub(super) reserved: u64,
    admitted: u64,
    published: u64,
    running: VecDeque<Running>,
}

impl Lane {
    /// # Safety
    /// The queue must be new, and outlive the lane.
    pub(super) unsafe fn new(queue: *const Queue, agent: Handle) -> Self {
        // SAFETY: the caller's promise.
        let (doorbell, index) = unsafe {
            (
                (*queue).doorbell,
                (hsa().hsa_queue_load_write_index_scacquire)(queue),
            )
        };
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
        // SAFETY: it outlives the lane.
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
        // SAFETY: the slot is in the ring, and has been consumed since its last use, so a valid header is a whole packet.
        unsafe {
            let read = (hsa().hsa_queue_load_read_index_scacquire)(self.queue());
            let packet = (self.admitted < self.reserved.min(read + u64::from(self.queue().size)))
                .then(|| self.slot(self.admitted))?;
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
        // SAFETY: its producer has let go of the packet, and the device cannot see it yet.
        let (hsa, packet) = (hsa(), unsafe { &mut *self.slot(self.published) });
        let ours = signals.free.pop().unwrap_or_default();
        // A producer that fills packets in place may leave one of ours from the last time around.
        let theirs = Some(std::mem::replace(&mut packet.signal, ours))
            .filter(|theirs| *theirs != Signal(0) && !signals.all.contains(theirs));
        if capture::wanted().is_some() {
            // Or what it writes could still be in the GPU's cache when a buffer is copied.
            packet.header.store(
                packet.header.load(Acquire) & !RELEASE_SCOPE | RELEASE_TO_SYSTEM,
                Release,
            );
        }
        let capture = chosen.and_then(|(number, kernel)| {
            let block = packet.block.map(u32::from);
            let grid = [0, 1, 2].map(|axis| packet.grid[axis].div_ceil(block[axis].max(1)));
            let read = |place: &std::ops::Range<usize>| {
                // SAFETY: the host has written the arguments there, and they stay until the kernel has finished.
                unsafe {
                    std::slice::from_raw_parts(
                        (packet.arguments as *const u8).add(place.start),
                        place.len(),
                    )
                }
                .to_vec()
            };
            let places = kernel
                .arguments
                .as_ref()
                .ok_or_else(|| "its code object has no metadata".to_owned());
            let begun = places.and_then(|places| {
                Capture::begin(
                    number,
                    &kernel.symbol,
                    [grid, block],
                    places.iter().map(read).collect(),
                    &Allocations,
                )
            });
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
        // Looked at from the back: a packet must not be seen to finish before an earlier one that it waited for.
        // SAFETY: our signals last as long as the runtime.
        let done: Vec<_> = (0..self.running.len().min(LOOK_AHEAD))
            .rev()
            .filter(|index| unsafe { self.running[*index].ours.value() } < 1)
            .collect();
        let done: Vec<_> = done
            .into_iter()
            .filter_map(|index| self.running.remove(index))
            .collect();
        let finish = |Running {
                          ticket,
                          ours,
                          theirs,
                          capture,
                      }| {
            // SAFETY: as above. The program's signal must last until its packet has completed it.
            unsafe {
                if let Some((number, capture)) = capture {
                    let mut times = [0; 2];
                    (hsa().hsa_amd_profiling_get_dispatch_time)(self.agent, ours, &raw mut times);
                    capture::or_note(
                        number,
                        capture.finish(
                            times[1].checked_sub(times[0]).filter(|ns| *ns > 0),
                            &Allocations,
                        ),
                    );
                }
                ours.hand_times_to(theirs);
                theirs
                    .into_iter()
                    .for_each(|theirs| (hsa().hsa_signal_subtract_screlease)(theirs, 1));
                (hsa().hsa_signal_store_relaxed)(ours, 1);
            }
            signals.free.push(ours);
            ticket
        };
        done.into_iter().rev().map(finish).collect()
    }
}
