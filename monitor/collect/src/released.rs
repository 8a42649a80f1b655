//! Released names that the workspace itself does not use. They are kept for other programs.

use monitor_core::ids::ProcessId;
use monitor_core::rows::{Loss, ProcessStatus};

use crate::{Collector, ProcessInspection, StoredCounts, now};

/// The released name of [`StoredCounts`].
#[deprecated(note = "use `StoredCounts`")]
pub type Receipts = StoredCounts;

/// The released name of [`ProcessInspection`].
#[deprecated(note = "use `ProcessInspection`")]
pub type Sighting = ProcessInspection;

/// Chooses the instruction of a function that its probe goes on.
pub mod placement {
    pub use crate::arch::place;
}

impl StoredCounts {
    /// The released name of [`Self::acknowledge`].
    #[deprecated(note = "use `acknowledge`")]
    pub fn settle(&self, process: ProcessId, rows: u64) {
        self.acknowledge(process, rows);
    }
}

impl Collector {
    /// The released name of [`Self::stored_counts`].
    #[deprecated(note = "use `stored_counts`")]
    pub fn receipts(&self) -> StoredCounts {
        self.stored_counts()
    }

    /// The released name of [`Self::process_statuses`].
    #[deprecated(note = "use `process_statuses`")]
    pub fn presences(&mut self) -> Vec<ProcessStatus> {
        self.process_statuses()
    }

    /// Like [`Self::record_loss`], with any texts for the stage and the reason.
    #[deprecated(note = "use `record_loss`")]
    pub fn admit_loss(&mut self, stage: &'static str, reason: &'static str, count: Option<u64>) {
        self.shared.rows.losses.push(Loss {
            time: now(),
            process: None,
            stage,
            reason,
            count,
        });
    }
}
