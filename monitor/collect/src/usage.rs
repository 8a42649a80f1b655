//! What the monitor itself costs.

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
    Some(
        procfs::process::Process::myself()
            .ok()?
            .statm()
            .ok()?
            .resident
            * procfs::page_size(),
    )
}

pub(crate) fn sample(now: BootTime) -> impl Iterator<Item = Metric> {
    let samples = [
        ("monitor_cpu_time", Some(cpu_time().as_secs_f64()), "s"),
        (
            "monitor_memory",
            resident_bytes().map(|bytes| bytes as f64),
            "bytes",
        ),
    ];
    samples
        .into_iter()
        .filter_map(move |(metric, value, unit)| {
            Some(Metric {
                time: now,
                vendor: None,
                device: None,
                process: None,
                metric,
                link: None,
                value: value?,
                unit,
            })
        })
}
