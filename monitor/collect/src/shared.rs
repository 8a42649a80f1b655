//! The state that is no one process's.

use std::time::Duration;

use monitor_core::governor::Budget;
use monitor_core::ids::BootTime;
use monitor_core::rows::Rows;
use monitor_core::text::printable;
use rustc_hash::FxHashSet;

use crate::Receipts;
use crate::devices::Devices;
use crate::probes::Probes;
use crate::stacks::Symboliser;

const MAX_WARNINGS: usize = 1024;

/// What all watched processes have in common.
pub(crate) struct Shared {
    /// The probes, or why there are none.
    pub(crate) probes: Result<Probes, String>,
    /// The reason to give for a process whose hook has not spoken.
    pub(crate) no_hook: String,
    /// How many records one hook may deliver between two steps. It bounds what a join holds.
    pub(crate) records_per_step: u32,
    /// What the probes may cost each process, if there is a limit.
    pub(crate) budget: Option<Budget>,
    pub(crate) watching_since: BootTime,
    /// For how long a device with work may finish nothing.
    pub(crate) stall_after: Duration,
    pub(crate) devices: Devices,
    pub(crate) receipts: Receipts,
    /// Present if stacks are wanted.
    pub(crate) symboliser: Option<Symboliser>,
    pub(crate) rows: Rows,
    pub(crate) warned: FxHashSet<String>,
}

impl Shared {
    /// Logs a warning once, though every rank of a job may give cause for it.
    pub(crate) fn warn(&mut self, text: &str) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(text.to_owned()) {
            tracing::warn!("{}", printable(text));
        }
    }
}
