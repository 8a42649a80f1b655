//! The report. Its fields are the keys of `monitor report --json`, which `docs/report.md` explains.
#![expect(missing_docs, reason = "see above")]

use monitor_core::spread::Spread;
use serde::Serialize;

use crate::read::Process;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The first and last time of any call or work, or else of any sample.
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
    /// Whether kernels were made to run one at a time.
    pub serialized: bool,
    pub rows: RowCounts,
    pub devices: Vec<Device>,
    /// The length of each step of a device's `timeline`, and the start of the first.
    pub timeline_step_ns: i64,
    pub timeline_start_ns: i64,
    /// Of all kernels, not only those that are listed.
    pub kernel_ns: i64,
    pub kernels: Vec<Kernel>,
    pub ranges: Vec<Range>,
    pub gaps: Vec<Gap>,
    pub launch_delay: Durations,
    pub queue_delay: Durations,
    pub copies: Vec<Copies>,
    pub calls: Vec<Api>,
    /// Outside start-up.
    #[serde(skip)]
    pub longest_sync: Option<LongCall>,
    pub allocations: Vec<Unfreed>,
    pub first_failure: Option<Failure>,
    pub waits: Vec<Wait>,
    pub stalls: Vec<Stall>,
    pub start_up: Vec<StartUp>,
    pub ranks: Vec<Rank>,
    pub processes: Vec<ProcessTotals>,
    pub telemetry: Vec<Series>,
    pub aie_events: Vec<TileEvent>,
    #[serde(skip)]
    pub(super) samples_span: Option<(i64, i64)>,
    pub losses: Vec<Loss>,
    pub skipped_files: Vec<SkippedFile>,
}

#[derive(Debug, Default, Serialize)]
pub struct RowCounts {
    pub activity: u64,
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub unjoined: u64,
    pub untimed: u64,
    pub from_graphs: u64,
    pub calls: u64,
    pub failed_calls: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Durations {
    pub count: u64,
    pub total_ns: i64,
    pub p50_ns: Option<i64>,
    pub p99_ns: Option<i64>,
    pub max_ns: Option<i64>,
}

impl From<&Spread> for Durations {
    fn from(spread: &Spread) -> Self {
        let (p50_ns, p99_ns) = (spread.percentile(50), spread.percentile(99));
        Self {
            count: spread.count(),
            total_ns: spread.total(),
            p50_ns,
            p99_ns,
            max_ns: spread.max(),
        }
    }
}

#[derive(Clone, Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceId {
    pub host: String,
    pub vendor: Option<String>,
    pub device: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct Device {
    #[serde(flatten)]
    pub id: DeviceId,
    pub name: Option<String>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub busy_ns: i64,
    pub idle_ns: i64,
    /// The idle time but for that before a process's first work.
    pub starved_ns: i64,
    /// The part of that in start-up.
    pub start_up_idle_ns: i64,
    pub compute_ns: i64,
    pub collective_ns: i64,
    pub copy_ns: i64,
    pub collective_overlap_ns: i64,
    pub copy_overlap_ns: i64,
    /// For each step: compute, collectives without compute, and copies without either.
    pub timeline: Vec<[i64; 3]>,
}

#[derive(Debug, Serialize)]
pub struct Kernel {
    /// The label.
    pub name: String,
    pub category: String,
    pub class: Option<String>,
    #[serde(flatten)]
    pub durations: Durations,
}

#[derive(Debug, Serialize)]
pub struct Range {
    pub name: String,
    /// The work whose innermost range it is.
    pub work: Durations,
    /// Its own instances, on the host.
    pub instances: Durations,
}

#[derive(Clone, Copy, Debug, Serialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NothingSubmitted,
    BlockedInSync,
    Copy,
    Allocation,
    ModuleLoad,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Gap {
    #[serde(flatten)]
    pub device: DeviceId,
    pub start_ns: i64,
    pub duration_ns: i64,
    pub previous: String,
    pub next: String,
    /// That of the next work.
    pub process: i64,
    pub cause: Cause,
    pub cause_ns: i64,
    pub api: Option<String>,
    /// Whether it is within that process's start-up.
    pub start_up: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Copies {
    pub direction: Option<String>,
    pub host_memory: Option<&'static str>,
    pub count: u64,
    pub bytes: i64,
    pub total_ns: i64,
    /// The part of that in the last three quarters of the window.
    pub after_first_quarter_ns: i64,
}

#[derive(Debug, Serialize)]
pub struct Api {
    pub api: String,
    pub category: String,
    /// `count` is of those whose end is known.
    pub calls: u64,
    #[serde(flatten)]
    pub durations: Durations,
    pub slowest_start_ns: Option<i64>,
    pub slowest_process: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct LongCall {
    pub process: i64,
    pub api: String,
    pub start_ns: i64,
    pub duration_ns: i64,
}

#[derive(Debug, Serialize)]
pub struct StartUp {
    pub process: i64,
    /// Of the process.
    pub start_ns: i64,
    pub first_work_ns: i64,
    pub end_ns: i64,
    pub activity: u64,
    /// The time for which its devices waited, from its first work on.
    pub idle_ns: i64,
    pub module_load_ns: i64,
    pub allocation_ns: i64,
    #[serde(skip)]
    pub(super) totals: Totals,
}

#[derive(Debug, Serialize)]
pub struct Stall {
    pub process: i64,
    #[serde(flatten)]
    pub device: DeviceId,
    pub stream: Option<i64>,
    pub start_ns: i64,
    /// Until it ended, or else until it was last seen.
    pub duration_ns: i64,
    pub outcome: Option<&'static str>,
    /// The label of the stuck kernel.
    pub kernel: Option<String>,
    pub class: Option<String>,
    pub candidates: Option<i64>,
    pub outstanding: i64,
    pub launch_start_ns: Option<i64>,
    pub range: Option<String>,
    /// The call that the process was in.
    pub api: Option<String>,
    pub tid: Option<i64>,
    pub call_start_ns: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct Unfreed {
    pub process: i64,
    pub memory: &'static str,
    pub count: u64,
    pub bytes: i64,
    /// By the quarter of the process's calling time in which they were allocated.
    pub bytes_by_quarter: [i64; 4],
    pub count_by_quarter: [u64; 4],
    /// False if there were too many allocations to follow them all.
    pub complete: bool,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub time_ns: i64,
    pub process: i64,
    pub api: Option<String>,
    pub error: String,
}

#[derive(Debug, Serialize)]
pub struct Wait {
    pub process: i64,
    pub tid: Option<i64>,
    pub api: Option<String>,
    pub start_ns: i64,
    /// Until it returned, or else until it was last seen.
    pub open_ns: i64,
    /// Unknown if the calls of that time are no longer there.
    pub returned: Option<bool>,
    /// The process's last work in the window.
    pub last_work: Option<String>,
    /// When that ended.
    pub work_ended_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub activity: u64,
    pub compute_ns: i64,
    pub collective_ns: i64,
    pub collectives: u64,
    pub copy_ns: i64,
    pub launches: u64,
    pub syncs: u64,
    pub sync_ns: i64,
}

#[derive(Debug, Serialize)]
pub struct Rank {
    pub job: Option<String>,
    pub rank: i64,
    pub host: String,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(skip)]
    pub(super) after_start_up: Totals,
    pub straggler: bool,
}

#[derive(Debug, Serialize)]
pub struct ProcessTotals {
    #[serde(flatten)]
    pub process: Process,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Serialize)]
pub struct Series {
    #[serde(flatten)]
    pub device: DeviceId,
    pub metric: &'static str,
    pub link: Option<i64>,
    pub unit: &'static str,
    pub samples: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    /// What a counter has counted in the window, and its highest rate.
    pub total: Option<f64>,
    pub peak_per_second: Option<f64>,
    /// The samples of `throttle_reasons` that show heat or a hardware slowdown.
    pub slowed_down: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct TileEvent {
    pub host: String,
    pub tile_column: i64,
    pub tile_row: i64,
    pub module: String,
    pub event: String,
    pub count: i64,
    pub cycles: i64,
}

#[derive(Debug, Serialize)]
pub struct Loss {
    pub stage: Option<String>,
    pub reason: Option<String>,
    /// Of the losses whose size is known.
    pub count: i64,
    pub of_unknown_size: u64,
}

#[derive(Debug, Serialize)]
pub struct SkippedFile {
    pub path: String,
    pub reason: String,
}

impl Report {
    /// Whether the window has no work, call, wait or sample.
    pub fn is_empty(&self) -> bool {
        self.rows.activity == 0
            && self.rows.calls == 0
            && self.waits.is_empty()
            && self.stalls.is_empty()
            && self.telemetry.is_empty()
            && self.aie_events.is_empty()
    }

    /// Whether a process was still starting up at that time.
    pub fn is_starting_up(&self, process: i64, time_ns: i64) -> bool {
        self.start_up
            .iter()
            .any(|start_up| start_up.process == process && time_ns < start_up.end_ns)
    }

    /// The process with this key.
    pub fn process(&self, key: i64) -> Option<&Process> {
        self.processes
            .iter()
            .map(|totals| &totals.process)
            .find(|process| process.process == key)
    }
}
