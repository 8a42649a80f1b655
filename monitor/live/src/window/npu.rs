//! A process's runs on an NPU.

use std::collections::VecDeque;

use monitor_core::ids::BootTime;

use rustc_hash::FxHashMap;

use crate::snapshot::Npu;

/// A program that polls never waits for its runs, so they would pile up.
const MAX_STARTED: usize = 4096;
const RECENT_RUNS: usize = 100;

#[derive(Default)]
pub(super) struct Runs {
    /// By the run's address. A run that `xrtKernelRun` creates has no known address yet.
    started: FxHashMap<Option<u64>, BootTime>,
    recent: VecDeque<i64>,
    busy: Option<(BootTime, f64)>,
    totals: Npu,
}

impl Runs {
    pub(super) fn start(&mut self, address: Option<u64>, time: BootTime) {
        if self.started.len() >= MAX_STARTED {
            self.started.clear();
        }
        self.started.insert(address, time);
    }

    /// A run lasts until a wait for it succeeds.
    pub(super) fn finish(&mut self, address: Option<u64>, end: BootTime) {
        let Some(start) = self
            .started
            .remove(&address)
            .or_else(|| self.started.remove(&None))
        else {
            return;
        };
        self.recent.truncate(RECENT_RUNS - 1);
        self.recent.push_front(end.ns() - start.ns());
        self.totals.runs += 1;
        self.totals.run_total_ns += end.ns() - start.ns();
    }

    pub(super) fn add_busy_time(&mut self, time: BootTime, seconds: f64) {
        let last = self
            .busy
            .replace((time, seconds))
            .filter(|(then, _)| *then < time);
        self.totals.busy_share = last.map(|(then, before)| {
            ((seconds - before) / time.since(then).as_secs_f64()).clamp(0.0, 1.0)
        });
        self.totals.busy_ns = Some((seconds * 1e9) as i64);
    }

    pub(super) fn describe(&self) -> Npu {
        Npu {
            run_latency_ns: self
                .recent
                .iter()
                .sum::<i64>()
                .checked_div(self.recent.len() as i64),
            ..self.totals.clone()
        }
    }
}
