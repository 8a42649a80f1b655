//! What a run adds up to, in memory that does not grow with its length.

mod tally;

use std::collections::BTreeMap;

use monitor_core::rows::{Call, Device, Process, Stall};
use monitor_core::stats::busy::BusyTotal;
use monitor_wire::api::ApiId;

pub(crate) use self::tally::Tally;

/// The totals of a run.
#[derive(Debug, Default)]
pub struct Summary {
    /// The last row of each process, by time of start.
    pub processes: Vec<Process>,
    /// The devices that did work, with their descriptions.
    pub devices: Vec<DeviceTotal>,
    /// Device work by label, the longest in total first.
    pub work: Vec<WorkTotal>,
    /// Calls by function.
    pub calls: BTreeMap<ApiId, CallTotal>,
    /// The earliest call that failed.
    pub first_failure: Option<Call>,
    /// The longest call that never returned.
    pub never_returned: Option<Call>,
    /// The longest stall that did not end.
    pub stall: Option<Stall>,
    /// Rows of `activity`.
    pub activity_rows: u64,
    /// Those of them that were joined to their call.
    pub joined_rows: u64,
    /// Those of them that have no duration.
    pub untimed_rows: u64,
    /// The pids of the processes that had device times for only part of their work.
    pub partly_timed: Vec<i32>,
    /// Lost records by stage and reason; none if the number is unknown.
    pub losses: BTreeMap<(&'static str, &'static str), Option<u64>>,
}

/// One device's share of a run.
#[derive(Debug)]
pub struct DeviceTotal {
    /// The device, unless the hook could not tell which it was.
    pub device: Option<Device>,
    /// The union of its work.
    pub busy: BusyTotal,
}

/// The work of one name.
#[derive(Debug)]
#[expect(missing_docs, reason = "as in `kernel_stats`")]
pub struct WorkTotal {
    pub is_kernel: bool,
    /// The label.
    pub name: Option<String>,
    pub class: Option<String>,
    pub count: i64,
    pub bytes: i64,
    pub total_ns: i64,
    pub max_ns: Option<i64>,
}

/// The calls of one function.
#[derive(Debug, Default)]
pub struct CallTotal {
    /// All of them.
    pub count: u64,
    /// Those that failed.
    pub failed: u64,
    /// The time in those whose end is known.
    pub total_ns: i64,
    /// The longest of those.
    pub max_ns: Option<i64>,
}
