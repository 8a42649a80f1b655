//! Decides how many records share a CUPTI buffer.
//!
//! CUPTI hands a buffer back only when all its work has finished. So the fewer records it has, the
//! sooner they come, and the fewer a kernel that hangs takes with it. But each buffer costs the
//! launching thread some time. A buffer therefore gets what the device finishes in about
//! [`BATCH_NS`], and one record while that is unknown.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use monitor_wire::now_ns;

pub(super) const MAX_RECORDS: usize = 32;
const BATCH_NS: u64 = 2_000_000;
/// With this many buffers held, or asked for since the last flush, further ones get
/// [`MAX_RECORDS`]. It bounds the memory and the time that a burst takes. A GPU's own queue is
/// about this deep.
const MAX_SMALL_BUFFERS: usize = 1024;
/// The rate is averaged over about this long.
const AVERAGE_NS: u64 = 1_000_000_000;

/// The size that the recent rate gives.
static BY_RATE: AtomicUsize = AtomicUsize::new(1);
static DELIVERED: AtomicU64 = AtomicU64::new(0);
static REQUESTED: AtomicUsize = AtomicUsize::new(0);

const KERNEL_SLOTS: usize = 8192;
const SIZE_MASK: u64 = 0xff;
/// The size that each kernel's last duration gives, in the low byte of its symbol's key.
static BY_KERNEL: [AtomicU64; KERNEL_SLOTS] = [const { AtomicU64::new(0) }; KERNEL_SLOTS];

thread_local! {
    /// The kernel that this thread is launching. CUPTI asks for a buffer from within the launch.
    static LAUNCHING: Cell<Option<NonZeroU64>> = const { Cell::new(None) };
}

#[inline]
pub(super) fn set_launching(symbol: Option<NonZeroU64>) {
    LAUNCHING.set(symbol);
}

/// The most records for the buffer that is being asked for, while CUPTI has `held` others.
pub(super) fn next_size(held: usize) -> usize {
    if REQUESTED.fetch_add(1, Relaxed).max(held) >= MAX_SMALL_BUFFERS {
        return MAX_RECORDS;
    }
    // Slow kernels may be queued by the hundred before the rate shows it.
    let by_kernel = LAUNCHING.get().map_or(MAX_RECORDS, size_for_kernel);
    BY_RATE.load(Relaxed).min(by_kernel)
}

/// The size that a kernel's last duration gives, or 1 if that is unknown.
fn size_for_kernel(symbol: NonZeroU64) -> usize {
    let entry = slot_of(symbol).load(Relaxed);
    if entry & !SIZE_MASK == symbol.get() & !SIZE_MASK {
        (entry & SIZE_MASK) as usize
    } else {
        1
    }
}

pub(super) fn note_delivery(records: u64) {
    DELIVERED.fetch_add(records, Relaxed);
}

pub(super) fn note_duration(symbol: NonZeroU64, duration_ns: u64) {
    slot_of(symbol).store(
        symbol.get() & !SIZE_MASK | size_for(duration_ns) as u64,
        Relaxed,
    );
}

fn slot_of(symbol: NonZeroU64) -> &'static AtomicU64 {
    &BY_KERNEL[symbol.get() as usize % KERNEL_SLOTS]
}

fn size_for(record_ns: u64) -> usize {
    (BATCH_NS / record_ns.max(1)).clamp(1, MAX_RECORDS as u64) as usize
}

/// The rate at which records have come.
pub(super) struct Rate {
    updated_ns: u64,
    average_per_second: f64,
}

impl Rate {
    pub(super) fn new() -> Self {
        Self {
            updated_ns: now_ns(),
            average_per_second: 0.0,
        }
    }

    /// Takes in the records since the last flush. The size falls at once, and rises by degrees.
    pub(super) fn update(&mut self) {
        let now = now_ns();
        let elapsed_ns = (now - self.updated_ns).max(1) as f64;
        self.updated_ns = now;
        let latest = DELIVERED.swap(0, Relaxed) as f64 * 1e9 / elapsed_ns;
        self.average_per_second +=
            (latest - self.average_per_second) * (elapsed_ns / AVERAGE_NS as f64).min(1.0);
        BY_RATE.store(
            size_for((1e9 / latest.min(self.average_per_second)) as u64),
            Relaxed,
        );
        REQUESTED.store(0, Relaxed);
    }
}
