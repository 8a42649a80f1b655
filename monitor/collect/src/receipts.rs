//! Tells each hook how much of its device work is on disk, so that it can count what a killed monitor took along.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use monitor_core::ids::ProcessId;
use monitor_wire::ring::Receipt;
use rustc_hash::FxHashMap;

/// The accounts of the connected hooks. The collector and the thread that writes the store each have a handle.
#[derive(Clone, Debug, Default)]
pub struct Receipts(Arc<Mutex<FxHashMap<ProcessId, Account>>>);

#[derive(Debug)]
struct Account {
    receipt: Receipt,
    /// Rows of `activity` and counts of lost ones that have been taken from the ring.
    taken: u64,
    settled: u64,
}

impl Receipts {
    /// Says that rows of `activity` are stored, or that the count of their loss is.
    pub fn settle(&self, process: ProcessId, rows: u64) {
        if let Some(account) = self.lock().get_mut(&process) {
            // Any excess is of an earlier ring, which was signed for when it was closed.
            account.settled = account.settled.saturating_add(rows).min(account.taken);
            account.receipt.sign(account.settled);
        }
    }

    pub(crate) fn open(&self, process: ProcessId, receipt: Receipt) {
        self.lock().insert(
            process,
            Account {
                receipt,
                taken: 0,
                settled: 0,
            },
        );
    }

    pub(crate) fn take(&self, process: ProcessId, rows: u64) {
        if rows > 0
            && let Some(account) = self.lock().get_mut(&process)
        {
            account.taken = account.taken.saturating_add(rows);
        }
    }

    /// Signs for all that was taken: a monitor that hangs up of its own accord goes on to store it.
    pub(crate) fn close(&self, process: ProcessId) {
        if let Some(account) = self.lock().remove(&process) {
            account.receipt.sign(account.taken);
        }
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<ProcessId, Account>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
