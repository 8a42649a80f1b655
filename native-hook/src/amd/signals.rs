//! The completion signals that work is timed by: ours from a pool, or the program's own.

use std::collections::hash_map::Entry;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Acquire;

use monitor_vendor::hsa::{GPU_ONLY, SUCCESS, Signal, hsa};
use monitor_wire::loss::Loss;
use monitor_wire::record::HsaCopy;
use monitor_wire::{env, now_ns};
use rustc_hash::{FxHashMap, FxHashSet};

use super::work::{Dispatch, Times, Work};
use crate::link;

/// As many as four of HIP's queues hold.
const DEFAULT_POOL: usize = 1 << 16;
/// The pool grows by this many at a time, until the program's deepest backlog fits.
const GROWTH: usize = 1024;
/// The bound on the program's signals under watch, and on finished work that awaits the hook's
/// thread.
const MAX_HELD: usize = 1 << 16;

/// Work that completes one of the program's signals.
struct Borrowed {
    work: Work,
    /// For a dispatch, the signal's end time before it; for a copy, when it was submitted.
    before: u64,
    /// The runtime has yet to accept the copy, and the signal still holds the stamps of its last
    /// use.
    is_submitting: bool,
}

#[derive(Default)]
pub(super) struct Signals {
    pub(super) free: Vec<Signal>,
    created: FxHashSet<Signal>,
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
        // A producer that fills packets in place may leave one of ours from the last time around.
        if own != Signal(0) && !self.created.contains(&own) {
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
            return Signal(0);
        };
        self.pooled.push((signal, dispatch));
        signal
    }

    /// Whether the next piece of work will be the only one to complete the signal, and so leave its
    /// times there.
    ///
    /// # Safety
    /// The signal must exist.
    unsafe fn is_free_for_one(&mut self, signal: Signal) -> bool {
        // SAFETY: the caller's promise.
        self.end_watch(signal) && unsafe { signal.value() } == 1
    }

    /// Watches a copy that is about to be submitted: afterwards, another thread may destroy the
    /// signal at once.
    ///
    /// # Safety
    /// The signal must exist.
    pub(super) unsafe fn watch_copy(&mut self, signal: Signal, copy: HsaCopy) {
        // SAFETY: the caller's promise.
        let is_alone = unsafe { self.is_free_for_one(signal) };
        self.borrow(signal, is_alone, now_ns(), Work::Copy(copy));
    }

    /// Says whether the runtime took the copy.
    pub(super) fn copy_submitted(&mut self, signal: Signal, is_accepted: bool) {
        match self.borrowed.entry(signal) {
            Entry::Occupied(mut watch) if is_accepted => watch.get_mut().is_submitting = false,
            Entry::Occupied(watch) if watch.get().is_submitting => {
                watch.remove();
            }
            _ => {}
        }
    }

    fn borrow(&mut self, signal: Signal, is_alone: bool, before: u64, work: Work) {
        if is_alone && self.borrowed.len() < MAX_HELD {
            self.borrowed.insert(
                signal,
                Borrowed {
                    is_submitting: matches!(work, Work::Copy(_)),
                    work,
                    before,
                },
            );
        } else {
            self.finish(work, Times::default());
        }
    }

    /// Takes the times from a signal that is about to be used again or destroyed.
    #[inline]
    pub(super) fn before_reuse(&mut self, signal: Signal) {
        self.end_watch(signal);
    }

    /// Ends the watch on a signal. Returns false if its work is unfinished, and so stays untimed.
    fn end_watch(&mut self, signal: Signal) -> bool {
        let Some(borrowed) = self.borrowed.remove(&signal) else {
            return true;
        };
        let times = borrowed.times(signal, true);
        self.finish(borrowed.work, times.unwrap_or_default());
        times.is_some()
    }

    /// Ends the watch on the program's signals whose work is done, or with `all` on every one.
    pub(super) fn poll_borrowed(&mut self, all: bool) {
        let mut times = Vec::new();
        let over: Vec<_> = self
            .borrowed
            .extract_if(|signal, borrowed| {
                let Some(ended) = borrowed.final_times(*signal, all) else {
                    return false;
                };
                times.push(ended);
                true
            })
            .collect();
        for ((_, borrowed), times) in over.into_iter().zip(times) {
            self.finish(borrowed.work, times);
        }
    }

    /// The unfinished dispatches that complete a signal of the program's.
    pub(super) fn borrowed_dispatches(&mut self) -> impl Iterator<Item = &mut Dispatch> {
        self.borrowed
            .values_mut()
            .filter_map(|borrowed| match &mut borrowed.work {
                Work::Dispatch(dispatch) => Some(dispatch),
                Work::Copy(_) => None,
            })
    }

    pub(super) fn has_borrowed(&self) -> bool {
        !self.borrowed.is_empty()
    }

    fn finish(&mut self, work: Work, times: Times) {
        if self.finished.len() < MAX_HELD {
            self.finished.push((work, times));
        } else {
            link::count(Loss::Activity, 1);
        }
    }

    #[cold]
    fn grow(&mut self) {
        static LIMIT: LazyLock<usize> = LazyLock::new(|| {
            std::env::var(env::SIGNAL_POOL)
                .ok()
                .and_then(|count| count.parse().ok())
                .unwrap_or(DEFAULT_POOL)
        });
        for _ in 0..GROWTH.min(LIMIT.saturating_sub(self.created.len())) {
            let mut signal = Signal(0);
            // SAFETY: there are no consumers to list, and the pointer is to a local.
            let status = unsafe {
                (hsa().hsa_amd_signal_create)(1, 0, std::ptr::null(), GPU_ONLY, &raw mut signal)
            };
            if status != SUCCESS {
                break;
            }
            self.created.insert(signal);
            self.free.push(signal);
        }
    }
}

impl Borrowed {
    /// The times to report if the watch is to end. They are zeroes for work that is given up on:
    /// that of a destroyed queue, or with `all` any that is unfinished.
    fn final_times(&self, signal: Signal, all: bool) -> Option<Times> {
        let is_abandoned = match &self.work {
            Work::Dispatch(dispatch) => dispatch.queue.destroyed.load(Acquire),
            Work::Copy(_) => false,
        };
        match self.times(signal, all) {
            None if all || is_abandoned => Some(Times::default()),
            times => times,
        }
    }

    /// The times, if the work is done. The signal's value alone cannot tell, because the program
    /// may have armed it again.
    fn times(&self, signal: Signal, is_last_chance: bool) -> Option<Times> {
        // SAFETY: a signal under watch exists.
        unsafe {
            let has_fired = signal.value() < 1;
            let times = match &self.work {
                Work::Copy(_) => {
                    // Asked too early, some builds of the runtime complain on the program's stderr.
                    if self.is_submitting || !has_fired && !is_last_chance {
                        return None;
                    }
                    copy_times(signal, self.before)
                }
                Work::Dispatch(_) if [0, self.before].contains(&signal.end_ticks()) => None,
                Work::Dispatch(dispatch) => Some(dispatch.times(signal)),
            };
            match times {
                None if has_fired => Some(Times::default()),
                times => times,
            }
        }
    }
}

/// The times in a signal, if they can be those of a copy that was submitted at `submitted_ns`.
///
/// # Safety
/// The signal must exist.
unsafe fn copy_times(signal: Signal, submitted_ns: u64) -> Option<Times> {
    /// The device's times are interpolated, and can fall a little before the submission.
    const SKEW_NS: u64 = 1_000_000;
    let mut times = Times::default();
    // SAFETY: the caller's promise; the pointer is to a local.
    unsafe { (hsa().hsa_amd_profiling_get_async_copy_time)(signal, &raw mut times) };
    // A copy that the runtime did not time leaves the stamps of the signal's last use.
    let [start, end] = times;
    let is_its_own = start <= end
        && (submitted_ns.saturating_sub(SKEW_NS)..now_ns() + 100 * SKEW_NS).contains(&end);
    is_its_own.then_some(times)
}
