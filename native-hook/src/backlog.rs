//! Lets a burst of finished work, such as a large graph's, wait in the vendor's buffers until the
//! monitor has made room in the ring.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::link;

/// The buffers that wait may take this many times the memory of the ring.
pub(crate) const MAX_RINGS: usize = 8;
/// A monitor that reads nothing for this long is not waited for, until it reads again.
const MAX_SILENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

/// Where the monitor had stopped reading when it was last given up.
static SILENT_AT: AtomicU64 = AtomicU64::new(u64::MAX);
static WAITED_NS: AtomicU64 = AtomicU64::new(0);
static MAY_WAIT: AtomicBool = AtomicBool::new(true);

/// Waits until half the ring is free. The other half is left to the threads that launch, which must
/// never call this. `held_bytes` gives the memory of the buffers that are yet to be sent.
pub(crate) fn wait_for_room(held_bytes: impl Fn() -> usize) {
    let Some(link) = link::current() else { return };
    let ring = &link.ring;
    let mut position = ring.read_position();
    let mut silence = Duration::ZERO;
    while ring.is_half_full()
        && position != SILENT_AT.load(Relaxed)
        && MAY_WAIT.load(Relaxed)
        && held_bytes() <= MAX_RINGS * ring.bytes()
    {
        let began = Instant::now();
        std::thread::sleep(PAUSE);
        let slept = began.elapsed();
        WAITED_NS.fetch_add(slept.as_nanos() as u64, Relaxed);
        silence += slept;
        if ring.read_position() != position {
            position = ring.read_position();
            silence = Duration::ZERO;
        } else if silence >= MAX_SILENCE {
            SILENT_AT.store(position, Relaxed);
        }
    }
}

/// All the time that has been spent in [`wait_for_room`].
pub(crate) fn time_waited() -> Duration {
    Duration::from_nanos(WAITED_NS.load(Relaxed))
}

/// From now on, what does not fit is counted as lost at once.
pub(crate) fn stop_waiting() {
    MAY_WAIT.store(false, Relaxed);
}
