//! Finds GPU processes, probes them, serves their hooks, and turns what both report into rows.

mod collector;
mod devices;
mod discovery;
mod elf;
mod hook;
mod identity;
mod listener;
mod maps;
mod npu;
pub mod probes;
mod receipts;
mod scope;
mod shared;
mod sighting;
mod stacks;
mod telemetry;
mod threads;
pub mod usage;
mod watched;

pub use collector::{Collector, Options};
pub use listener::ListenError;
use monitor_core::ids::{BootTime, UnixOffset};
pub use receipts::Receipts;
pub use scope::Scope;
pub use sighting::Sighting;
pub use telemetry::Sampling;

/// The time on the clock that all rows are stamped with.
pub fn now() -> BootTime {
    BootTime::clamped(monitor_wire::now_ns())
}

/// How far the wall clock is ahead of the boot clock. It changes only when the wall clock is stepped.
pub fn unix_offset() -> UnixOffset {
    let sample = |_| {
        let before = now().ns();
        let wall = std::time::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos() as i64;
        let after = now().ns();
        (after - before, wall - before.midpoint(after))
    };
    // The tightest of a few samples was not interrupted.
    UnixOffset((0..5).map(sample).min().unwrap_or_default().1)
}
