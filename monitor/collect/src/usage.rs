//! Measures the monitor's own use of CPU and memory.

use monitor_core::ids::BootTime;
use monitor_core::rows::Metric;
use rustix::time::{ClockId, clock_gettime};

/// The CPU time of all its threads.
pub fn cpu_time() -> std::time::Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// Its resident memory, which includes the rings that it has mapped.
pub fn resident_bytes() -> Option<u64> {
    let statm = procfs::process::Process::myself().ok()?.statm().ok()?;
    Some(statm.resident * procfs::page_size())
}

/// Adds a row for each of the two.
pub(crate) fn sample(now: BootTime, rows: &mut Vec<Metric>) {
    rows.push(host_metric(
        now,
        "monitor_cpu_time",
        cpu_time().as_secs_f64(),
        "s",
    ));
    if let Some(bytes) = resident_bytes() {
        rows.push(host_metric(now, "monitor_memory", bytes as f64, "bytes"));
    }
}

/// A sample that belongs to no device and no process.
pub(crate) fn host_metric(
    time: BootTime,
    metric: &'static str,
    value: f64,
    unit: &'static str,
) -> Metric {
    Metric {
        time,
        vendor: None,
        device: None,
        process: None,
        metric,
        link: None,
        value,
        unit,
    }
}
