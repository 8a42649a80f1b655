//! What the monitor itself costs.

use monitor_core::ids::BootTime;
use monitor_core::rows::Metric;
use rustix::time::{ClockId, clock_gettime};

pub(crate) fn sample(now: BootTime) -> impl Iterator<Item = Metric> {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let pages = procfs::process::Process::myself()
        .and_then(|myself| myself.statm())
        .ok()
        .map(|memory| memory.resident);
    let samples = [
        ("monitor_cpu_time", Some(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9), "s"),
        ("monitor_memory", pages.map(|pages| (pages * procfs::page_size()) as f64), "bytes"),
    ];
    samples.into_iter().filter_map(move |(metric, value, unit)| {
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
