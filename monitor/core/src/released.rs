//! Released names that the workspace itself does not use. They are kept for other programs.

use crate::ids::BootTime;
use crate::join::Join;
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

impl Join {
    /// The same as [`Join::clear_outstanding_until`].
    #[deprecated(note = "use `clear_outstanding_until`")]
    pub fn excuse_launches(&mut self, until: BootTime) {
        self.clear_outstanding_until(until);
    }
}
