//! The hook's thread looks for finished work, and writes it to the ring.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use monitor_vendor::hsa::{Signal, hsa};
use monitor_vendor::lock;
use monitor_wire::loss::Loss;
use monitor_wire::now_ns;
use monitor_wire::record::{HsaBlit, HsaCopy, HsaDispatch, Record};
use monitor_wire::ring::Writer;
use rustc_hash::FxHashMap;

use super::queue::Shadow;
use super::running;
use super::state::{STATE, State};
use super::work::{Dispatch, Times, Work};
use crate::names::Names;
use crate::worker::Source;
use crate::{identity, link, names};

const BUSY_PAUSE: Duration = Duration::from_millis(10);
const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// A queue finishes nearly in order, so a deep backlog is not searched past this many unfinished
/// dispatches.
const LOOK_AHEAD: usize = 64;

/// Dispatches with a signal of the pool, by queue. It is apart from the state so that launches do
/// not wait for a search.
static IN_FLIGHT: LazyLock<Mutex<InFlight>> = LazyLock::new(Mutex::default);

type InFlight = FxHashMap<usize, VecDeque<(Signal, Dispatch)>>;

#[derive(Default)]
pub(super) struct Drain {
    last_work: Option<Instant>,
    running: running::Reporter,
}

impl Source for Drain {
    fn poll(&mut self) -> Duration {
        let mut in_flight = lock(&IN_FLIGHT);
        if collect(&mut in_flight, false) {
            self.last_work = Some(Instant::now());
            identity::note_work();
        }
        self.running.report(
            in_flight
                .values()
                .filter_map(|queue| Some(&queue.front()?.1)),
        );
        if self
            .last_work
            .is_some_and(|last| last.elapsed() < Duration::from_secs(1))
        {
            BUSY_PAUSE
        } else {
            IDLE_PAUSE
        }
    }

    fn finish(&mut self) {
        collect(&mut lock(&IN_FLIGHT), true);
    }
}

/// Reports all work and destroys the pool. After this no signal or queue is touched again.
pub(super) fn shut_down() {
    let mut in_flight = lock(&IN_FLIGHT);
    collect(&mut in_flight, true);
    for signal in mem::take(&mut *lock(&STATE)).signals.free {
        // SAFETY: the signal is ours, and no packet names it.
        unsafe { (hsa().hsa_signal_destroy)(signal) };
    }
}

/// Reports finished work, or with `all` unfinished work too, without times. Returns whether there
/// is any work.
fn collect(in_flight: &mut InFlight, all: bool) -> bool {
    let (new, mut finished, is_waiting) = {
        let State {
            queues,
            kernels,
            signals,
        } = &mut *lock(&STATE);
        // The device would have found a packet that became valid after its doorbell, or was rung
        // past the hook.
        for queue in queues.iter_mut() {
            if queue.has_unpublished() {
                queue.publish(kernels, signals);
            }
        }
        signals.poll_borrowed(all);
        let is_waiting = signals.has_borrowed() || queues.iter().any(Shadow::has_unpublished);
        (
            mem::take(&mut signals.pooled),
            mem::take(&mut signals.finished),
            is_waiting,
        )
    };
    let seen_ns = now_ns();
    for (signal, dispatch) in new {
        let dispatch = Dispatch {
            seen_ns,
            ..dispatch
        };
        in_flight
            .entry(dispatch.queue.address)
            .or_default()
            .push_back((signal, dispatch));
    }

    let mut free = Vec::new();
    let mut unfinished = Vec::new();
    for queue in in_flight.values_mut() {
        while unfinished.len() < LOOK_AHEAD
            && let Some((signal, dispatch)) = queue.pop_front()
        {
            let is_abandoned = dispatch.queue.destroyed.load(Acquire);
            // SAFETY: the signal is ours, and lives until the runtime shuts down.
            let is_done = unsafe { signal.value() } < 1;
            if !is_done && !is_abandoned && !all {
                unfinished.push((signal, dispatch));
                continue;
            }
            // SAFETY: as above. It is armed again only once the device is done with it.
            unsafe {
                let times = if is_done {
                    dispatch.times(signal)
                } else {
                    Times::default()
                };
                finished.push((Work::Dispatch(dispatch), times));
                if is_done || is_abandoned {
                    (hsa().hsa_signal_store_relaxed)(signal, 1);
                    free.push(signal);
                }
            }
        }
        while let Some(entry) = unfinished.pop() {
            queue.push_front(entry);
        }
    }
    in_flight.retain(|_, queue| !queue.is_empty());
    if !free.is_empty() {
        lock(&STATE).signals.free.append(&mut free);
    }
    report(&finished);
    is_waiting || !finished.is_empty() || !in_flight.is_empty()
}

fn report(finished: &[(Work, Times)]) {
    let Some(link) = link::current() else {
        link::count(Loss::Activity, finished.len() as u64);
        return;
    };
    let mut names = names::of(link);
    let mut lost = 0;
    for (work, times) in finished {
        if !push(&link.ring, &mut names, work, *times) {
            lost += 1;
        }
    }
    link.sent_work(finished.len() as u64 - lost);
    link::count(Loss::Activity, lost);
}

/// Returns false if the ring is full.
fn push(ring: &Writer, names: &mut Names, work: &Work, [start_ns, end_ns]: Times) -> bool {
    let dispatch = match work {
        Work::Dispatch(dispatch) => dispatch,
        Work::Copy(copy) => {
            let record = HsaCopy {
                start_ns,
                end_ns,
                ..*copy
            };
            return record.push(ring, &[]);
        }
    };
    names.make_room(1);
    let name = match &dispatch.name {
        Some(name) => names.id(ring, name),
        None => Some(0),
    };
    let Some(name) = name else { return false };
    let record = HsaDispatch {
        id: dispatch.id,
        start_ns,
        end_ns,
        name,
        ordinal: dispatch.queue.ordinal,
        grid: dispatch.grid,
        block: dispatch.block,
    };
    match dispatch.blit {
        Some(blit) => HsaBlit {
            dispatch: record,
            blit,
        }
        .push(ring, &[]),
        None => record.push(ring, &[]),
    }
}
