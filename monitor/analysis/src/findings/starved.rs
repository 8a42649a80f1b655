//! Finds a device that was short of work, and a process whose syncs may explain it. If there is
//! such a process the finding is `frequent_syncs`, and otherwise it is `idle`.

use super::MILLISECOND;
use crate::report::{DeviceId, ProcessTotals, Report};
use crate::units::percent;

const LEAST_IDLE_NS: i64 = 250 * MILLISECOND;
const LEAST_SYNCS: u64 = 100;

/// A device that had no work for at least half of the time that it was in use.
pub(super) struct Starved<'a> {
    pub(super) device: &'a DeviceId,
    /// Without the idle time in start-up.
    pub(super) idle_ns: i64,
    in_use_ns: i64,
}

impl Starved<'_> {
    pub(super) fn idle_share(&self) -> String {
        percent(self.idle_ns as f64, self.in_use_ns as f64)
    }
}

/// The starved device that was idle longest.
pub(super) fn most_starved(report: &Report) -> Option<Starved<'_>> {
    let devices = report.devices.iter().map(|device| {
        let idle_ns = device.starved_ns - device.start_up_idle_ns;
        Starved {
            device: &device.id,
            idle_ns,
            in_use_ns: idle_ns + device.busy_ns,
        }
    });
    devices
        .filter(|device| device.idle_ns >= LEAST_IDLE_NS && device.idle_ns >= device.in_use_ns / 2)
        .max_by_key(|device| device.idle_ns)
}

/// A process that syncs at least once for every two pieces of work.
pub(super) fn syncing_process(report: &Report) -> Option<&ProcessTotals> {
    report
        .processes
        .iter()
        .filter(|each| !report.may_lack_work(each.process.process))
        .find(|ProcessTotals { totals, .. }| {
            totals.syncs >= LEAST_SYNCS && (1..=2 * totals.syncs).contains(&totals.activity)
        })
}
