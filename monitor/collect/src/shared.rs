//! State shared by all watched processes.

use std::time::Duration;

use monitor_core::governor::Budget;
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::rows::{Loss, Rows};
use monitor_core::text::printable;
use monitor_wire::loss::Reason;
use rustc_hash::FxHashSet;

use crate::devices::Devices;
use crate::probes::Probes;
use crate::stacks::Symboliser;
use crate::stored_counts::StoredCounts;

const MAX_WARNINGS: usize = 1024;

/// What all watched processes have in common.
pub(crate) struct Shared {
    /// The probes, or why there are none.
    pub(crate) probes: Result<Probes, String>,
    /// The reason to give for a process whose hook has sent no status.
    pub(crate) no_hook: String,
    /// The size of a hook's ring, unless its job chooses another.
    pub(crate) ring_bytes: u32,
    /// How many records one hook may deliver between two steps. It bounds what a join holds.
    pub(crate) records_per_step: u32,
    /// What the probes may cost each process, if there is a limit.
    pub(crate) budget: Option<Budget>,
    /// When the collector was started or last resumed.
    pub(crate) watching_since: BootTime,
    /// For how long a device with work may finish nothing before its process counts as stalled.
    pub(crate) stall_after: Duration,
    pub(crate) devices: Devices,
    pub(crate) stored_counts: StoredCounts,
    /// Present if stacks are wanted.
    pub(crate) symboliser: Option<Symboliser>,
    /// The rows that are ready to be taken.
    pub(crate) rows: Rows,
    pub(crate) warned: FxHashSet<String>,
}

impl Shared {
    /// Adds a row of `losses`. A `count` of `None` means that the number is unknown.
    pub(crate) fn record_loss(
        &mut self,
        now: BootTime,
        process: Option<ProcessId>,
        reason: Reason,
        count: Option<u64>,
    ) {
        self.rows
            .losses
            .push(Loss::new(now, process, reason, count));
    }

    /// Logs a warning once, though every rank of a job may give cause for it.
    pub(crate) fn warn(&mut self, text: &str) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(text.to_owned()) {
            tracing::warn!("{}", printable(text));
        }
    }
}
