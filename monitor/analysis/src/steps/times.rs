//! Reads `steps`: the distribution of each process's, and a sample of its slow and its other steps.

use std::collections::BTreeMap;

use monitor_core::rows::StepMethod;
use monitor_core::stats::histogram::Histogram;
use monitor_store::read::{ReadError, Reader};

use crate::report::{Stall, Steps};

const INTS: [&str; 9] = [
    "process",
    "step",
    "start_ns",
    "end_ns",
    "activity",
    "compute_ns",
    "exposed_collective_ns",
    "exposed_copy_ns",
    "idle_ns",
];
/// Warm-up takes in the spikes among so many first steps, and those that follow at once up to a limit.
const EARLY_STEPS: i64 = 3;
const MOST_WARM_UP: i64 = 32;
/// A median of fewer steps is not usual.
const LEAST_STEPS: u64 = 5;
/// A spike is longer than the median by this, by half of it, and by so many times the spread of the
/// middle half.
const LEAST_SPIKE_NS: i64 = 50_000_000;
const SPIKE_SPREADS: i64 = 5;
/// A sample has between half this and this many steps.
const SAMPLE: usize = 64;
const MOST_USUAL: usize = 8;

/// One step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub(super) process: i64,
    pub(super) number: i64,
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) activity: i64,
}

/// The steps of one process.
#[derive(Debug)]
pub(crate) struct ProcessSteps {
    pub(crate) summary: Steps,
    /// An even sample of those after warm-up, and one of the spikes among them.
    pub(super) sample: Vec<Window>,
    pub(super) slow: Vec<Window>,
    least_spike_ns: i64,
}

/// What the first pass learns of a process.
#[derive(Default)]
struct Outline {
    by_method: BTreeMap<StepMethod, Histogram>,
    /// The first steps' lengths, by number.
    first: BTreeMap<i64, i64>,
}

/// Keeps one in n of the steps that it is given, and doubles n when it is full.
#[derive(Default)]
struct EvenSample {
    kept: Vec<Window>,
    seen: u64,
    thinning: u32,
}

/// The second pass over a process's steps.
struct Pass {
    summary: Steps,
    method: StepMethod,
    median_ns: i64,
    least_spike_ns: i64,
    last_warm_up: i64,
    durations: Histogram,
    sample: EvenSample,
    slow: EvenSample,
}

impl Window {
    pub(super) fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

impl ProcessSteps {
    /// Steps to compare the slow ones with.
    pub(super) fn usual(&self) -> impl Iterator<Item = &Window> {
        let is_usual = |it: &&Window| it.duration_ns() < self.least_spike_ns;
        let every = self.sample.len().div_ceil(MOST_USUAL).max(1);
        self.sample.iter().filter(is_usual).step_by(every)
    }

    /// The median, if there are enough steps after warm-up to compare it.
    pub(crate) fn median_ns(&self) -> Option<i64> {
        let Steps {
            count,
            warm_up,
            p50_ns,
            ..
        } = self.summary;
        p50_ns.filter(|_| count - warm_up >= LEAST_STEPS)
    }
}

impl EvenSample {
    fn add(&mut self, window: Window) {
        // By a hash, since what a job does every nth step must not always be in or out.
        let is_kept = |it: &Window, thinning| {
            (it.number as u64)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .leading_zeros()
                >= thinning
        };
        self.seen += 1;
        if is_kept(&window, self.thinning) {
            self.kept.push(window);
        }
        if self.kept.len() > SAMPLE {
            self.thinning += 1;
            self.kept.retain(|it| is_kept(it, self.thinning));
        }
    }
}

fn scan(
    reader: &Reader<'_>,
    host: &str,
    mut each: impl FnMut(Window, StepMethod, [i64; 4]),
) -> Result<(), ReadError> {
    reader.scan(
        ("steps", host, &reader.selection),
        INTS,
        ["method"],
        |chunk| {
            let method = chunk.texts[0].map(StepMethod::parse);
            for row in 0..chunk.rows {
                let [
                    Some(process),
                    Some(number),
                    Some(start_ns),
                    Some(end_ns),
                    activity,
                    parts @ ..,
                ] = chunk.ints.each_ref().map(|column| column.get(row))
                else {
                    continue;
                };
                if let Some(method) = method
                    .get(row)
                    .flatten()
                    .filter(|_| 0 <= start_ns && start_ns <= end_ns)
                {
                    let activity = activity.unwrap_or(0);
                    let window = Window {
                        process,
                        number,
                        start_ns,
                        end_ns,
                        activity,
                    };
                    each(window, method, parts.map(|part| part.unwrap_or(0)));
                }
            }
            Ok(())
        },
    )
}

/// The steps of each of a host's processes. A step that has a stall in it is a hang's, and no spike.
pub(crate) fn read(
    reader: &Reader<'_>,
    host: &str,
    stalls: &[Stall],
) -> Result<Vec<ProcessSteps>, ReadError> {
    let mut outlines = BTreeMap::<i64, Outline>::new();
    scan(reader, host, |window, method, _| {
        let outline = outlines.entry(window.process).or_default();
        outline
            .by_method
            .entry(method)
            .or_default()
            .add(window.duration_ns());
        if window.number <= MOST_WARM_UP {
            outline.first.insert(window.number, window.duration_ns());
        }
    })?;
    let mut passes: BTreeMap<_, _> = outlines
        .iter()
        .filter_map(|(process, outline)| Some((*process, Pass::new(*process, outline)?)))
        .collect();
    if passes.is_empty() {
        return Ok(Vec::new());
    }
    scan(reader, host, |window, method, parts| {
        if let Some(pass) = passes.get_mut(&window.process) {
            pass.add(window, method, parts, stalls);
        }
    })?;
    Ok(passes.into_values().map(Pass::finish).collect())
}

impl Pass {
    fn new(process: i64, outline: &Outline) -> Option<Self> {
        let methods = outline.by_method.iter();
        let (&method, durations) =
            methods.max_by_key(|(_, it)| (it.count().min(LEAST_STEPS), it.total()))?;
        let median_ns = durations.percentile(50)?;
        let spread_ns = durations.percentile(75)? - durations.percentile(25)?;
        let margin_ns = LEAST_SPIKE_NS
            .max(median_ns / 2)
            .max(spread_ns.saturating_mul(SPIKE_SPREADS));
        let mut last_warm_up = i64::from(outline.first.contains_key(&1) && durations.count() > 1);
        for (number, duration_ns) in &outline.first {
            let is_early = last_warm_up > 0 && *number <= EARLY_STEPS.max(last_warm_up + 1);
            if is_early && *duration_ns - median_ns >= margin_ns {
                last_warm_up = *number;
            }
        }
        Some(Self {
            summary: Steps {
                process,
                method: method.as_str(),
                ..Steps::default()
            },
            method,
            median_ns,
            least_spike_ns: match durations.count() {
                LEAST_STEPS.. => median_ns.saturating_add(margin_ns),
                _ => i64::MAX,
            },
            last_warm_up,
            durations: Histogram::default(),
            sample: EvenSample::default(),
            slow: EvenSample::default(),
        })
    }

    fn add(&mut self, window: Window, method: StepMethod, parts: [i64; 4], stalls: &[Stall]) {
        let summary = &mut self.summary;
        let duration_ns = window.duration_ns();
        // A period that came before a better method was start-up, such as the tuning of kernels.
        if method == StepMethod::Period && self.method != method {
            return;
        }
        summary.count += 1;
        if window.number <= self.last_warm_up || method != self.method {
            summary.warm_up += 1;
            summary.warm_up_ns = summary.warm_up_ns.saturating_add(duration_ns);
            return;
        }
        self.durations.add(duration_ns);
        let sums = [
            &mut summary.compute_ns,
            &mut summary.exposed_collective_ns,
            &mut summary.exposed_copy_ns,
            &mut summary.idle_ns,
        ];
        for (sum, part) in sums.into_iter().zip(parts) {
            *sum = sum.saturating_add(part);
        }
        self.sample.add(window);
        let is_within = |it: &Stall| {
            it.process == window.process
                && (window.start_ns..window.end_ns).contains(&(it.start_ns + it.duration_ns / 2))
        };
        if duration_ns >= self.least_spike_ns && !stalls.iter().any(is_within) {
            summary.spike_ns = summary
                .spike_ns
                .saturating_add(duration_ns - self.median_ns);
            self.slow.add(window);
        }
    }

    fn finish(self) -> ProcessSteps {
        let [p50_ns, p90_ns, p99_ns] = [50, 90, 99].map(|it| self.durations.percentile(it));
        ProcessSteps {
            summary: Steps {
                p50_ns,
                p90_ns,
                p99_ns,
                max_ns: self.durations.max(),
                total_ns: self.durations.total(),
                spikes: self.slow.seen,
                ..self.summary
            },
            sample: self.sample.kept,
            slow: self.slow.kept,
            least_spike_ns: self.least_spike_ns,
        }
    }
}
