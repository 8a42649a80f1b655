//! State shared by all watched processes.

mod warnings;

use std::time::Duration;

use monitor_core::governor::Budget;
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::quota::{Allowance, Ledger};
use monitor_core::rows::{Loss, Rows};
use monitor_core::text::printable;
use monitor_wire::loss::Reason;

pub(crate) use self::warnings::{Verdict, Warnings};
use crate::departed::Departed;
use crate::devices::Devices;
use crate::pool::Pool;
use crate::probes::Probes;
use crate::stacks::Symboliser;
use crate::stored_counts::StoredCounts;

/// What all watched processes have in common.
pub(crate) struct Shared {
    /// The probes, or why there are none.
    pub(crate) probes: Result<Probes, String>,
    /// The reason to give for a process whose hook has sent no status.
    pub(crate) no_hook: String,
    /// The size of a hook's ring, unless its job chooses another.
    pub(crate) ring_bytes: u32,
    /// How many records one hook may deliver between two steps.
    pub(crate) records_per_step: u32,
    /// What the processes hold of the host's memory, rings and time.
    pub(crate) ledger: Ledger,
    /// The milliseconds that the last reading of rings may take beyond their slices.
    pub(crate) overtime: Allowance,
    /// Whether the jobs may be strangers to each other. If not, what they say of devices is believed.
    pub(crate) is_whole_host: bool,
    /// What the probes may cost each process, if there is a limit.
    pub(crate) budget: Option<Budget>,
    /// When the collector was started or last resumed.
    pub(crate) watching_since: BootTime,
    /// For how long a device with work may finish nothing before its process counts as stalled.
    pub(crate) stall_after: Duration,
    pub(crate) devices: Devices,
    pub(crate) departed: Departed,
    pub(crate) stored_counts: StoredCounts,
    /// The threads that read and probe the watched processes.
    pub(crate) pool: Pool,
    /// Attaching probes may wait for another user's process, so it has threads of its own.
    pub(crate) probing_pool: Pool,
    /// Present if stacks are wanted.
    pub(crate) symboliser: Option<Symboliser>,
    /// The rows that are ready to be taken.
    pub(crate) rows: Rows,
    pub(crate) warnings: Warnings,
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

    /// Logs a warning once. A text that a job has had a hand in goes through `Watched::warn`.
    pub(crate) fn warn(&mut self, text: &str) {
        if self.warnings.is_new(text) {
            tracing::warn!("{}", printable(text));
        }
    }
}
