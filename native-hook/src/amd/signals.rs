//! The completion signals that work is timed by: ours from a pool, or the program's own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use monitor_wire::ring::Loss;
use monitor_wire::{env, now_ns};
use rustc_hash::FxHashMap;

use super::hsa::{SUCCESS, Signal, hsa};
use super::kernels::KernelName;
use super::queue::QueueInfo;
use crate::link;

/// As many as four of HIP's queues hold.
const DEFAULT_POOL: usize = 1 << 16;
/// The pool grows by this many at a time, until the program's deepest backlog fits.
const GROWTH: usize = 1024;
/// `HSA_AMD_SIGNAL_AMD_GPU_ONLY`: it raises no interrupt.
const GPU_ONLY: u64 = 1;
/// The bound on the program's signals under watch, and on finished work that awaits the hook's thread.
const MAX_HELD: usize = 1 << 16;

pub(super) struct Dispatch {
    pub(super) id: u64,
    pub(super) name: Option<KernelName>,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) queue: Arc<QueueInfo>,
}

pub(super) enum Work {
    Dispatch(Dispatch),
    Copy(monitor_wire::record::HsaCopy),
}

/// Start and end on `CLOCK_BOOTTIME`, or zeroes.
pub(super) type Times = [u64; 2];

/// Work that completes one of the program's signals.
struct Borrowed {
    work: Work,
    /// For a dispatch, the signal's end time before it; for a copy, when it was submitted.
    before: u64,
}

#[derive(Default)]
pub(super) struct Signals {
    pub(super) free: Vec<Signal>,
    created: usize,
    /// Dispatches with a signal of the pool, which the hook's thread has yet to take over.
    pub(super) pooled: Vec<(Signal, Dispatch)>,
    borrowed: FxHashMap<Signal, Borrowed>,
    pub(super) finished: Vec<(Work, Times)>,
}

impl Signals {
    /// Watches a dispatch, and returns the signal that its packet is to have.
    ///
    /// # Safety
    /// `own` must be the packet's signal.
    pub(super) unsafe fn watch_dispatch(&mut self, own: Signal, dispatch: Dispatch) -> Signal {
        if own != Signal(0) {
            // SAFETY: the caller's promise. Its destruction is wrapped, and ends the watch.
            unsafe {
                let is_alone = self.is_free_for_one(own);
                self.borrow(own, is_alone, own.end_ticks(), Work::Dispatch(dispatch));
            }
            return own;
        }
        if self.free.is_empty() {
            self.grow();
        }
        let Some(signal) = self.free.pop() else {
            link::count(Loss::NoSignal, 1);
            return own;
        };
        self.pooled.push((signal, dispatch));
        signal
    }

    /// Whether the next piece of work will be the only one to complete the signal, and so leave its times there.
    ///
    /// # Safety
    /// The signal must exist.
    pub(super) unsafe fn is_free_for_one(&mut self, signal: Signal) -> bool {
        // SAFETY: the caller's promise.
        self.settle(signal) && unsafe { signal.value() } == 1
    }

    /// Watches a copy that has been submitted at `submitted_ns`.
    pub(super) fn watch_copy(
        &mut self,
        signal: Signal,
        is_alone: bool,
        submitted_ns: u64,
        copy: monitor_wire::record::HsaCopy,
    ) {
        self.borrow(signal, is_alone, submitted_ns, Work::Copy(copy));
    }

    fn borrow(&mut self, signal: Signal, is_alone: bool, before: u64, work: Work) {
        if is_alone && self.borrowed.len() < MAX_HELD && !self.borrowed.contains_key(&signal) {
            self.borrowed.insert(signal, Borrowed { work, before });
        } else {
            self.finish(work, Times::default());
        }
    }

    /// Takes the times from a signal that is about to be used again or destroyed.
    #[inline]
    pub(super) fn before_reuse(&mut self, signal: Signal) {
        self.settle(signal);
    }

    /// Ends the watch on a signal. Returns false if its work is unfinished, and so stays untimed.
    fn settle(&mut self, signal: Signal) -> bool {
        let Some(borrowed) = self.borrowed.remove(&signal) else { return true };
        let times = borrowed.times(signal, true);
        self.finish(borrowed.work, times.unwrap_or_default());
        times.is_some()
    }

    /// Ends the watch on the program's signals whose work is done, or with `all` on every one.
    pub(super) fn poll_borrowed(&mut self, all: bool) {
        let mut times = Vec::new();
        let is_over = |signal: &Signal, borrowed: &mut Borrowed| {
            let is_abandoned =
                matches!(&borrowed.work, Work::Dispatch(dispatch) if dispatch.queue.destroyed.load(Acquire));
            let ended = borrowed.times(*signal, all).or((all || is_abandoned).then(Times::default));
            times.extend(ended);
            ended.is_some()
        };
        let over: Vec<_> = self.borrowed.extract_if(is_over).collect();
        for ((_, borrowed), times) in over.into_iter().zip(times) {
            self.finish(borrowed.work, times);
        }
    }

    pub(super) fn has_borrowed(&self) -> bool {
        !self.borrowed.is_empty()
    }

    fn finish(&mut self, work: Work, times: Times) {
        if self.finished.len() < MAX_HELD {
            self.finished.push((work, times))
        } else {
            link::count(Loss::Activity, 1)
        }
    }

    #[cold]
    fn grow(&mut self) {
        static LIMIT: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            std::env::var(env::SIGNAL_POOL).ok().and_then(|count| count.parse().ok()).unwrap_or(DEFAULT_POOL)
        });
        for _ in 0..GROWTH.min(LIMIT.saturating_sub(self.created)) {
            let mut signal = Signal(0);
            // SAFETY: there are no consumers to list, and the pointer is to a local.
            if unsafe { (hsa().hsa_amd_signal_create)(1, 0, std::ptr::null(), GPU_ONLY, &raw mut signal) }
                != SUCCESS
            {
                break;
            }
            self.created += 1;
            self.free.push(signal);
        }
    }
}

impl Dispatch {
    /// # Safety
    /// The signal must exist.
    pub(super) unsafe fn times(&self, signal: Signal) -> Times {
        let mut times = Times::default();
        // SAFETY: the caller's promise; the pointer is to a local.
        unsafe { (hsa().hsa_amd_profiling_get_dispatch_time)(self.queue.agent, signal, &raw mut times) };
        times
    }
}

impl Borrowed {
    /// The times, if the work is done. The value alone cannot tell: the program may have armed the signal again.
    fn times(&self, signal: Signal, is_last_chance: bool) -> Option<Times> {
        /// The device's times are interpolated, and can fall a little before the submission.
        const SKEW_NS: u64 = 1_000_000;
        // SAFETY: a signal under watch exists, and the pointer is to a local.
        unsafe {
            let has_fired = signal.value() < 1;
            let Work::Dispatch(dispatch) = &self.work else {
                if !has_fired && !is_last_chance && now_ns() < self.before + 20 * SKEW_NS {
                    return None;
                }
                let mut times = Times::default();
                (hsa().hsa_amd_profiling_get_async_copy_time)(signal, &raw mut times);
                let earliest = self.before.saturating_sub(if is_last_chance { SKEW_NS } else { 0 });
                return (has_fired || earliest <= times[0] && times[0] <= times[1]).then_some(times);
            };
            if [0, self.before].contains(&signal.end_ticks()) {
                has_fired.then(Times::default)
            } else {
                Some(dispatch.times(signal))
            }
        }
    }
}
