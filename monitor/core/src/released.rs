//! Released names that the workspace itself does not use. They are kept for other programs.

use crate::ids::{BootTime, UnixOffset};
use crate::join::Join;
use crate::rows::Activity;
use crate::stats::{Key, Stats, minute_of};
pub use crate::stats::{busy, timeline};

/// Another path to [`crate::stats::busy_per_second`].
pub mod history {
    use crate::stats::busy_per_second::BusyPerSecond;

    /// The same as [`BusyPerSecond`].
    #[deprecated(note = "use `stats::busy_per_second::BusyPerSecond`")]
    pub type History<const SECONDS: usize> = BusyPerSecond<SECONDS>;
}

/// Another path to [`crate::stats::histogram`].
pub mod spread {
    use crate::stats::histogram::Histogram;

    /// The same as [`Histogram`].
    #[deprecated(note = "use `stats::histogram::Histogram`")]
    pub type Spread = Histogram;
}

/// The same as [`crate::rows::ProcessStatus`].
#[deprecated(note = "use `rows::ProcessStatus`")]
pub type Presence = crate::rows::ProcessStatus;

impl Stats {
    /// Counts a piece of work in the minute in which it started.
    pub fn add(&mut self, row: &Activity, offset: UnixOffset) {
        let key = Key {
            time_ns: minute_of(row.time().unix(offset)),
            process: row.process,
            vendor: row.vendor,
            device: row.device,
            kind: row.work.kind(),
            category: row.category(),
            name: row.name.clone(),
        };
        self.sums_of(key).add(row.work.bytes(), row.duration_ns());
    }
}

impl Join {
    /// The same as [`Join::clear_outstanding_until`].
    #[deprecated(note = "use `clear_outstanding_until`")]
    pub fn excuse_launches(&mut self, until: BootTime) {
        self.clear_outstanding_until(until);
    }
}
