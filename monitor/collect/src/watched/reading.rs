//! Has other threads read what a job can hold up, and takes in what they bring.
//!
//! A process has at most three such tasks: one probes its libraries, one reads its mappings for the
//! stacks, and one reads its command line, its variables and its NPU time.

use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::rows::Metric;
use monitor_core::telemetry::NPU_BUSY_TIME;

use super::Watched;
use crate::identity::{self, Labels};
use crate::pool::{self, Task};
use crate::shared::Shared;
use crate::{clock, npu};

/// How long a program's first row and the answer to its hook wait for its files. A hook waits 3 s.
pub(crate) const ANSWER_WAIT: Duration = Duration::from_secs(2);
/// After how long the log says that a process's files do not answer.
pub(crate) const WARN_AFTER: Duration = Duration::from_secs(5);
/// How often a process's title and NPU time are read.
const PERIOD: Duration = Duration::from_secs(1);

/// What has been read from `/proc/PID`.
pub(super) struct Facts {
    command: Option<String>,
    labels: Option<Labels>,
    /// The nanoseconds of NPU time, and when they were read.
    npu: Option<(u64, BootTime)>,
}

impl Facts {
    fn read(pid: i32, with_labels: bool, with_npu: bool) -> Self {
        let mut facts = Self {
            command: identity::command(pid),
            labels: None,
            npu: None,
        };
        // A process without a command line is ending, or has not finished its `exec`.
        if with_labels && let Some(command) = &facts.command {
            facts.labels = Some(Labels::read(pid, command));
        }
        if with_npu && let Some(ns) = npu::busy_ns(format!("/proc/{pid}").as_ref()) {
            facts.npu = Some((ns, clock::now()));
        }
        facts
    }
}

impl Watched {
    /// Has all of the process read again. Its rows and its hook wait a moment for that.
    pub(super) fn read_afresh(&mut self, now: BootTime) {
        self.starting_until = Some(now + ANSWER_WAIT);
        self.ask_for_probes();
        self.wants_facts = true;
    }

    /// Whether its rows and its hook are waiting for what is being read.
    pub(crate) fn is_starting(&self) -> bool {
        self.starting_until.is_some()
    }

    /// Takes in what other threads have read, and asks them for what is due.
    pub(crate) fn advance(&mut self, now: BootTime, shared: &mut Shared) {
        self.take_outcome(now, shared);
        self.probe_if_asked(shared);
        self.advance_stacks(now, shared);
        self.take_facts(shared);
        self.ask_for_facts(now, shared);
        let longest_wait = self.longest_wait();
        if let Some(until) = self.starting_until
            && (longest_wait.is_none() || now >= until)
        {
            self.starting_until = None;
            self.is_described = true;
        }
        self.advance_welcome(now, shared);
        if !self.has_warned_of_files && longest_wait.is_some_and(|wait| wait >= WARN_AFTER) {
            self.has_warned_of_files = true;
            shared.warn(&format!(
                "the files of process {} do not answer, so it may lack probes, stacks or labels \
                 until they do; look for a file server that is down",
                self.row.id.pid
            ));
        }
    }

    /// The age of its oldest task.
    fn longest_wait(&self) -> Option<Duration> {
        let probing = self.probing.as_ref().map(Task::age);
        let facts = self.facts.as_ref().map(Task::age);
        probing.max(facts).max(self.stacks.reading_age())
    }

    pub(super) fn take_facts(&mut self, shared: &mut Shared) {
        let Some(facts) = pool::finished(&mut self.facts) else {
            return;
        };
        // What was read before an `exec` may be of the program before.
        if !self.wants_facts
            && let Some(command) = facts.command
        {
            self.identity
                .set_command(&mut self.row, command, facts.labels);
        }
        if let Some((ns, time)) = facts.npu {
            shared.rows.metrics.push(Metric {
                time,
                vendor: None,
                device: None,
                process: Some(self.row.id),
                metric: NPU_BUSY_TIME,
                link: None,
                value: ns as f64 / 1e9,
                unit: "s",
            });
        }
    }

    fn ask_for_facts(&mut self, now: BootTime, shared: &Shared) {
        let is_periodic = self.uses_xrt || self.identity.follows_title();
        let is_due = self.wants_facts || (is_periodic && now >= self.next_facts);
        if !is_due || self.facts.is_some() {
            return;
        }
        self.wants_facts = false;
        self.next_facts = now + PERIOD;
        let pid = self.row.id.pid;
        let with_labels = self.identity.lacks_labels();
        let with_npu = self.uses_xrt;
        let read = move || Facts::read(pid, with_labels, with_npu);
        self.facts = Some(shared.pool.spawn(self.uid, read));
    }
}
