//! The parts of the report that speak of steps and of Python lines.

use monitor_core::rows::PythonFrame;
use serde::Serialize;

/// A line of Python.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// Such as `train.py:42 in step`.
    #[serde(skip)]
    pub short: String,
}

impl From<&PythonFrame> for SourceLine {
    fn from(frame: &PythonFrame) -> Self {
        Self {
            file: frame.file.to_string(),
            line: frame.line,
            function: frame.function.to_string(),
            short: frame.short(),
        }
    }
}

/// What one of the user's own lines launched, and how long it waited.
#[derive(Debug, Default, Serialize)]
pub struct LineTotals {
    #[serde(flatten)]
    pub line: SourceLine,
    pub device_ns: i64,
    pub work: u64,
    /// The time in synchronising calls and in copies' calls.
    pub waiting_ns: i64,
    pub syncs: u64,
}

/// The steps of one process. The percentiles and the parts leave warm-up out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Steps {
    pub process: i64,
    /// The one whose steps took most time. Steps of another count as warm-up.
    pub method: &'static str,
    pub count: u64,
    pub warm_up: u64,
    pub warm_up_ns: i64,
    pub p50_ns: Option<i64>,
    pub p90_ns: Option<i64>,
    pub p99_ns: Option<i64>,
    pub max_ns: Option<i64>,
    pub total_ns: i64,
    pub compute_ns: i64,
    pub exposed_collective_ns: i64,
    pub exposed_copy_ns: i64,
    pub idle_ns: i64,
    /// How many steps were far slower than the median, and by how much together.
    pub spikes: u64,
    pub spike_ns: i64,
}

/// What a slow step spent its extra time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepCause {
    Kernel,
    Copy,
    /// A collective, in which a rank waits for the others.
    OtherRank,
    Sync,
    Allocation,
    /// A load of code, or a kernel's first launch.
    Load,
    GarbageCollection,
    Host,
    Unknown,
}

/// What grew in some steps, compared with usual ones.
#[derive(Clone, Debug, Serialize)]
pub struct Growth {
    pub cause: StepCause,
    /// The label of the work, or the function that was called. For `host` it is the work that came next.
    pub name: Option<String>,
    /// The line that launched, called or ran then.
    pub line: Option<SourceLine>,
    /// For `host`: the range that it was in, and the line of the next launch.
    pub range: Option<String>,
    pub next_line: Option<SourceLine>,
    /// All that in words, such as "in garbage collection".
    pub text: String,
    /// Whether the time went to the call that launches a kernel or a copy.
    #[serde(skip)]
    pub(crate) is_in_launch: bool,
}

/// The slow steps of one process that have one cause.
#[derive(Debug, Serialize)]
pub struct Spike {
    pub process: i64,
    /// How many of the steps that were looked at have this cause.
    pub count: u64,
    /// The median of what they took beyond the median step.
    pub added_ns: i64,
    /// The number and the start of the slowest.
    pub step: i64,
    pub start_ns: i64,
    #[serde(flatten)]
    pub growth: Growth,
}
