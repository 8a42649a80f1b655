//! The clock that rows are stamped with, and its distance from the wall clock.

use std::time::UNIX_EPOCH;

use monitor_core::ids::{BootTime, UnixOffset};

/// The time on the clock that all rows are stamped with.
pub fn now() -> BootTime {
    BootTime::clamped(monitor_wire::now_ns())
}

/// How far the wall clock is ahead of the boot clock. It changes only when the wall clock is set.
pub fn unix_offset() -> UnixOffset {
    // The quickest of a few readings is the one that was interrupted least.
    let (_, offset) = (0..5).map(|_| read_offset()).min().unwrap_or_default();
    UnixOffset(offset)
}

/// How long the reading took, and the offset that it found, in nanoseconds.
fn read_offset() -> (i64, i64) {
    let before = now().ns();
    let wall = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    let after = now().ns();
    (after - before, wall - before.midpoint(after))
}
