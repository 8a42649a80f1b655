//! Tells the monitor the range that a thread has long been in, so that it can say where a rank is
//! that launches nothing.
//!
//! Each thread leaves its innermost range in a slot. The hook's thread takes it out, so neither
//! ever waits for the other.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex};

use monitor_wire::now_ns;
use monitor_wire::record::{LongRange, Record};

use super::{Range, lock_or_give_up};
use crate::link;

/// A range is long after this time, and is then reported at this interval.
const LONG_NS: u64 = 300_000_000;
const MAX_THREADS: usize = 1024;

/// The slots that the hook's thread has not yet seen.
static NEW_SLOTS: Mutex<Vec<Arc<Slot>>> = Mutex::new(Vec::new());

/// Null, or a counted reference that belongs to whoever swaps it out.
#[derive(Default)]
struct Slot(AtomicPtr<Range>);

impl Slot {
    #[inline]
    fn swap(&self, range: Option<Arc<Range>>) -> Option<Arc<Range>> {
        let new = range.map_or(ptr::null(), Arc::into_raw);
        let old = self.0.swap(new.cast_mut(), AcqRel);
        // SAFETY: the pointer came from `Arc::into_raw`, and the swap gave it to this thread alone.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.swap(None);
    }
}

/// A thread's end of its slot.
pub(super) struct Innermost(Arc<Slot>);

impl Default for Innermost {
    fn default() -> Self {
        let slot = Arc::<Slot>::default();
        if let Some(mut slots) = lock_or_give_up(&NEW_SLOTS) {
            // Nobody takes them in a process that never starts a GPU.
            slots.retain(|slot| Arc::strong_count(slot) > 1);
            if slots.len() < MAX_THREADS {
                slots.push(slot.clone());
            }
        }
        Self(slot)
    }
}

impl Innermost {
    #[inline]
    pub(super) fn publish(&self, range: Option<&Arc<Range>>) {
        self.0.swap(range.cloned());
    }
}

/// The hook's end of all slots, each with the range that was last taken from it.
#[derive(Default)]
pub(crate) struct LongRanges {
    threads: Vec<(Arc<Slot>, Option<Arc<Range>>)>,
    reported_ns: u64,
}

impl LongRanges {
    /// Sends the main thread's range if that is long, and else the long one that began last.
    pub(crate) fn report(&mut self) {
        let now = now_ns();
        if now - self.reported_ns < LONG_NS {
            return;
        }
        self.reported_ns = now;
        if let Ok(mut slots) = NEW_SLOTS.try_lock() {
            self.threads
                .extend(slots.drain(..).map(|slot| (slot, None)));
        }
        self.threads.retain(|(slot, _)| Arc::strong_count(slot) > 1);
        for (slot, range) in &mut self.threads {
            *range = slot.swap(None).or(range.take());
            range.take_if(|range| range.has_ended.load(Relaxed));
        }
        let long = self
            .threads
            .iter()
            .filter_map(|(_, range)| range.as_ref())
            .filter(|range| now.saturating_sub(range.start_ns) >= LONG_NS);
        if let Some(range) =
            long.max_by_key(|range| (range.tid == std::process::id(), range.start_ns))
            && let Some(link) = link::current()
        {
            let record = LongRange {
                start_ns: range.start_ns,
            };
            // It is sent again, so a full ring loses nothing.
            let _ = record.push(&link.ring, &range.name);
        }
    }
}
