//! A snapshot in Prometheus's text format. Series exist only for what is in it, so a process's go when it does.

use std::fmt::Write;

use monitor_core::telemetry::Measure;
use monitor_core::text::printable;
use monitor_live::snapshot::{Device, Health, Process, Shipping, Snapshot, State};

/// Past this many, the least active processes get no series of their own.
const MAX_PROCESSES: usize = 256;
const MAX_LABEL_CHARS: usize = 128;

type Labels = Vec<(&'static str, String)>;
/// A name after `monitor_`, its help, and its value for one thing. A name that ends in `_total` is a counter.
type Family<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const DEVICE: [Family<Device>; 2] = [
    (
        "device_busy_seconds_total",
        "Union of the device's finished work.",
        |device| (!device.untraced).then(|| seconds(device.busy.total_ns)),
    ),
    (
        "device_stalled",
        "1 if a stalled process uses the device.",
        |device| Some(device.stalled.into()),
    ),
];

const PROCESS: [Family<Process>; 13] = [
    (
        "process_busy_seconds_total",
        "Union of the process's finished device work.",
        |process| Some(seconds(process.busy?.total_ns)),
    ),
    (
        "process_sync_seconds_total",
        "Time in which a thread was in a finished synchronising call.",
        |process| Some(seconds(process.in_sync.total_ns)),
    ),
    (
        "process_launches_total",
        "Kernel and graph launches.",
        |process| Some(process.launches as f64),
    ),
    (
        "process_failed_calls_total",
        "API calls that returned an error.",
        |process| Some(process.failed_calls as f64),
    ),
    (
        "process_copied_bytes_total",
        "Bytes moved by copies.",
        |process| process.busy.map(|_| process.copied_bytes as f64),
    ),
    (
        "process_allocated_bytes",
        "Device memory allocated since the watch began and not freed.",
        |process| Some(process.allocated_bytes as f64),
    ),
    (
        "process_device_memory_bytes",
        "All its device memory, as NVML counts it.",
        |process| process.device_memory_bytes.map(|bytes| bytes as f64),
    ),
    (
        "process_npu_runs_total",
        "NPU runs that were waited for.",
        |process| Some(process.npu.as_ref()?.runs as f64),
    ),
    (
        "process_npu_run_seconds_total",
        "Their times from start to the end of the wait.",
        |process| Some(seconds(process.npu.as_ref()?.run_total_ns)),
    ),
    (
        "process_npu_busy_seconds_total",
        "Time with a job outstanding on the NPU.",
        |process| process.npu.as_ref()?.busy_ns.map(seconds),
    ),
    (
        "process_stalled",
        "1 if the process waits and finishes nothing.",
        |process| Some((process.state == State::Stalled).into()),
    ),
    (
        "process_wait_seconds",
        "Length of the present long wait, or 0.",
        |process| Some(seconds(process.waited_ns.unwrap_or(0))),
    ),
    (
        "process_outstanding_launches",
        "Launches whose work has not been reported.",
        |process| {
            process.busy.map(|_| {
                process
                    .streams
                    .iter()
                    .map(|stream| stream.outstanding as f64)
                    .sum()
            })
        },
    ),
];

const HEALTH: [Family<Health>; 7] = [
    (
        "probes_loaded",
        "1 if the daemon has its eBPF probes.",
        |health| Some(health.probe_failure.is_none().into()),
    ),
    ("activity_records_total", "Device records.", |health| {
        Some(health.activity_rows as f64)
    }),
    (
        "joined_records_total",
        "Device records that were joined to their call.",
        |health| Some(health.joined_rows as f64),
    ),
    (
        "untimed_records_total",
        "Device records without a duration.",
        |health| Some(health.untimed_rows as f64),
    ),
    (
        "data_age_seconds",
        "Time since the end of the newest device work.",
        |health| health.data_age_ns.map(seconds),
    ),
    (
        "cpu_seconds_total",
        "The daemon's own CPU time.",
        |health| Some(seconds(health.cpu_ns)),
    ),
    (
        "resident_memory_bytes",
        "The daemon's own memory.",
        |health| Some(health.memory_bytes as f64),
    ),
];

const SHIPPING: [Family<Shipping>; 4] = [
    (
        "shipped_bytes_total",
        "Files sent to the bucket.",
        |shipping| Some(shipping.shipped_bytes as f64),
    ),
    (
        "ship_failures_total",
        "Attempts to send a file that failed.",
        |shipping| Some(shipping.failures as f64),
    ),
    (
        "ship_waiting_bytes",
        "Files that are due for the bucket.",
        |shipping| Some(shipping.waiting_bytes as f64),
    ),
    (
        "ship_delay_seconds",
        "Age of the oldest of those, or 0.",
        |shipping| Some(seconds(shipping.oldest_waiting_ns)),
    ),
];

struct Page(String);

pub(super) fn render(snapshot: &Snapshot, kernels: usize) -> String {
    let mut page = Page(String::new());
    page.family(
        "build_info",
        "The daemon's version.",
        [(vec![("version", env!("CARGO_PKG_VERSION").to_owned())], 1.0)],
    );
    page.family(
        "paused",
        "1 after `monitor pause`.",
        [(vec![], snapshot.paused.into())],
    );
    page.families(&HEALTH, &[&snapshot.health], |_| vec![]);
    if let Some(shipping) = &snapshot.health.shipping {
        page.families(&SHIPPING, &[shipping], |_| vec![]);
    }
    let losses = || {
        snapshot.health.losses.iter().map(|loss| {
            (
                vec![
                    ("stage", loss.stage.clone()),
                    ("reason", loss.reason.clone()),
                ],
                loss,
            )
        })
    };
    page.family(
        "lost_records_total",
        "Records that are known to be lost.",
        losses().map(|(labels, loss)| (labels, loss.count as f64)),
    );
    page.family(
        "unknown_losses_total",
        "Times that an unknown number of records was lost.",
        losses().map(|(labels, loss)| (labels, loss.unknown as f64)),
    );
    // One series that is always there, so that an alert on its increase sees the first loss too.
    let all_losses = losses()
        .map(|(_, loss)| loss.count.saturating_add(loss.unknown) as f64)
        .fold(0.0, |sum, lost| sum + lost);
    page.family(
        "losses_total",
        "Lost records of all stages, with one for each unknown loss.",
        [(vec![], all_losses)],
    );
    devices(&mut page, &snapshot.devices);
    processes(&mut page, &snapshot.processes, kernels);
    page.0
}

fn devices(page: &mut Page, devices: &[Device]) {
    let labels = |device: &Device| {
        vec![
            ("vendor", device.vendor.clone()),
            ("device", device.device.to_string()),
        ]
    };
    let info = |device: &Device| {
        (
            with(
                with(labels(device), "uuid", device.uuid.as_ref()),
                "name",
                device.name.as_ref(),
            ),
            1.0,
        )
    };
    page.family(
        "device_info",
        "The device's identity.",
        devices.iter().map(info),
    );
    page.families(&DEVICE, &devices.iter().collect::<Vec<_>>(), labels);
    let work = |device: &Device| {
        let kinds = [
            ("compute", device.compute),
            ("collective", device.collective),
            ("copy", device.copy),
        ];
        kinds.map(|(category, busy)| {
            (
                with(labels(device), "category", Some(category)),
                seconds(busy.total_ns),
            )
        })
    };
    page.family(
        "device_work_seconds_total",
        "Union of one category of the device's work. Categories may overlap.",
        devices
            .iter()
            .filter(|device| !device.untraced)
            .flat_map(work),
    );
    for about in Measure::ALL.iter().map(|measure| measure.about()) {
        let (suffix, factor) = base_unit(about.unit);
        let samples = devices
            .iter()
            .flat_map(|device| device.samples.iter().map(move |sample| (device, sample)));
        let mut series = samples
            .filter(|(_, sample)| sample.metric == about.name)
            .map(|(device, sample)| {
                (
                    with(labels(device), "link", sample.link),
                    sample.value * factor.0 / factor.1,
                )
            })
            .peekable();
        if series.peek().is_some() {
            let name = format!(
                "device_{}{suffix}{}",
                about.name.trim_end_matches("_rate"),
                if about.is_counter { "_total" } else { "" }
            );
            page.family(
                &name,
                &format!("{}, as the device reports it.", about.title),
                series,
            );
        }
    }
}

/// The ending of a name and the factor, as a fraction, for the unit that Prometheus expects.
fn base_unit(unit: &str) -> (&'static str, (f64, f64)) {
    const SAME: (f64, f64) = (1.0, 1.0);
    match unit {
        "percent" => ("_ratio", (1.0, 100.0)),
        "celsius" => ("_celsius", SAME),
        "W" => ("_watts", SAME),
        "J" => ("_joules", SAME),
        "MHz" => ("_hertz", (1e6, 1.0)),
        "bytes" => ("_bytes", SAME),
        "bytes/s" => ("_bytes_per_second", SAME),
        "Gbit/s" => ("_bytes_per_second", (1e9, 8.0)),
        "GT/s" => ("_transfers_per_second", (1e9, 1.0)),
        "lanes" => ("_lanes", SAME),
        _ => ("", SAME),
    }
}

fn processes(page: &mut Page, all: &[Process], kernels: usize) {
    let count = |wanted: &dyn Fn(&Process) -> bool| {
        all.iter().filter(|process| wanted(process)).count() as f64
    };
    let by_coverage = ["full", "probes", "hook", "none"].map(|level| {
        (
            vec![("coverage", level.to_owned())],
            count(&|process| process.coverage == level),
        )
    });
    page.family("processes", "Watched processes.", by_coverage);
    page.family(
        "stalled_processes",
        "Processes that wait and finish nothing.",
        [(vec![], count(&|process| process.state == State::Stalled))],
    );
    page.family(
        "omitted_processes",
        "Processes without series of their own.",
        [(vec![], all.len().saturating_sub(MAX_PROCESSES) as f64)],
    );

    let mut listed: Vec<_> = all.iter().collect();
    listed.sort_by_key(|process| (process.state, process.pid));
    listed.truncate(MAX_PROCESSES);
    // Prometheus keeps the label `job` for itself. The command line is left out: it may hold secrets.
    let labels = |process: &Process| {
        let named = [
            ("container", &process.container),
            ("pod", &process.pod),
            ("workload", &process.job),
        ];
        let labels = named.into_iter().fold(
            vec![("pid", process.pid.to_string())],
            |labels, (name, value)| with(labels, name, value.as_ref()),
        );
        with(labels, "rank", process.rank)
    };
    page.family(
        "process_info",
        "The process's coverage.",
        listed.iter().map(|process| {
            (
                with(labels(process), "coverage", Some(&process.coverage)),
                1.0,
            )
        }),
    );
    page.families(&PROCESS, &listed, labels);

    let mut busiest = Vec::<(Labels, f64)>::new();
    for (process, detail) in listed
        .iter()
        .filter_map(|process| Some((process, process.detail.as_ref()?)))
    {
        let (first, all_ns) = (
            busiest.len(),
            detail
                .kernels
                .iter()
                .map(|kernel| kernel.total_ns as f64)
                .sum::<f64>()
                .max(1.0),
        );
        for kernel in detail.kernels.iter().take(kernels) {
            let (labels, share) = (
                with(labels(process), "kernel", kernel.name.as_ref()),
                kernel.total_ns as f64 / all_ns,
            );
            // Two long names may be cut to the same label.
            match busiest[first..]
                .iter_mut()
                .find(|(known, _)| *known == labels)
            {
                Some((_, sum)) => *sum += share,
                None => busiest.push((labels, share)),
            }
        }
    }
    page.family(
        "kernel_time_ratio",
        "A kernel's share of its process's recent kernel time.",
        busiest,
    );
}

fn with(mut labels: Labels, name: &'static str, value: Option<impl ToString>) -> Labels {
    labels.extend(value.map(|value| {
        (
            name,
            value.to_string().chars().take(MAX_LABEL_CHARS).collect(),
        )
    }));
    labels
}

fn seconds(ns: i64) -> f64 {
    ns as f64 / 1e9
}

impl Page {
    fn families<T>(
        &mut self,
        families: &[Family<T>],
        things: &[&T],
        labels: impl Fn(&T) -> Labels,
    ) {
        for (name, help, value) in families {
            self.family(
                name,
                help,
                things
                    .iter()
                    .filter_map(|thing| Some((labels(thing), value(thing)?))),
            );
        }
    }

    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            self.0,
            "# HELP monitor_{name} {help}\n# TYPE monitor_{name} {kind}"
        );
        for (labels, value) in series {
            let pair = |(name, text): &(&str, String)| {
                format!(
                    "{name}=\"{}\"",
                    printable(text).replace('\\', "\\\\").replace('"', "\\\"")
                )
            };
            let pairs = labels.iter().map(pair).collect::<Vec<_>>().join(",");
            let _ = if pairs.is_empty() {
                writeln!(self.0, "monitor_{name} {value}")
            } else {
                writeln!(self.0, "monitor_{name}{{{pairs}}} {value}")
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_and_a_stalled_process_keeps_its_own() {
        let process = |pid| Process {
            pid,
            state: if pid == 999 {
                State::Stalled
            } else {
                State::Running
            },
            ..Process::default()
        };
        let page = render(
            &Snapshot {
                processes: (0..1000).map(process).collect(),
                ..Snapshot::default()
            },
            0,
        );
        assert_eq!(
            page.lines()
                .filter(|line| line.starts_with("monitor_process_stalled{"))
                .count(),
            MAX_PROCESSES
        );
        assert!(
            page.contains("monitor_process_stalled{pid=\"999\"} 1\n")
                && page.contains("monitor_omitted_processes 744\n")
        );
    }
}
