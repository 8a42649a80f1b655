//! Tells each hook how much of its device work is on disk. If the monitor is killed, the hook then
//! knows how much was lost with it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use monitor_core::ids::ProcessId;
use monitor_wire::ring::Receipt;
use rustc_hash::FxHashMap;

/// How many rows of each connected hook are stored. The collector and the thread that writes the
/// store each have a handle.
#[derive(Clone, Debug, Default)]
pub struct StoredCounts(Arc<Mutex<FxHashMap<ProcessId, Counts>>>);

#[derive(Debug)]
struct Counts {
    receipt: Receipt,
    /// Rows of `activity` and counts of lost ones that have been taken from the ring.
    taken: u64,
    /// How many of those have been acknowledged.
    stored: u64,
}

impl StoredCounts {
    /// Says that rows of `activity` are stored, or that the count of their loss is.
    pub fn acknowledge(&self, process: ProcessId, rows: u64) {
        if let Some(counts) = self.lock().get_mut(&process) {
            // Any excess is from an earlier ring, which was acknowledged when it was closed.
            counts.stored = counts.stored.saturating_add(rows).min(counts.taken);
            counts.receipt.acknowledge(counts.stored);
        }
    }

    /// Says that nothing more will be stored, so that each hook counts the rest as lost.
    pub fn abandon(&self) {
        self.lock().clear();
    }

    pub(crate) fn open(&self, process: ProcessId, receipt: Receipt) {
        self.lock().insert(
            process,
            Counts {
                receipt,
                taken: 0,
                stored: 0,
            },
        );
    }

    pub(crate) fn add_taken(&self, process: ProcessId, rows: u64) {
        if rows > 0
            && let Some(counts) = self.lock().get_mut(&process)
        {
            counts.taken = counts.taken.saturating_add(rows);
        }
    }

    /// Acknowledges all that was taken: a monitor that hangs up by choice goes on to store it.
    pub(crate) fn close(&self, process: ProcessId) {
        if let Some(counts) = self.lock().remove(&process) {
            counts.receipt.acknowledge(counts.taken);
        }
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<ProcessId, Counts>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
