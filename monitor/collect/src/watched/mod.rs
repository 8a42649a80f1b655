//! One process under watch. It owns the process's probes, hook and join, and each child module
//! looks after one side of it.

mod connection;
mod coverage;
mod identity;
mod limits;
mod losses;
mod messages;
mod probing;
mod status;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use monitor_core::governor::Governor;
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::join::Join;
use monitor_core::rows::{Metric, Process};
use monitor_core::telemetry::NPU_BUSY_TIME;
use rustix::process::{Pid, PidfdFlags};

use self::identity::Identity;
use self::limits::Limits;
use crate::hook::Hook;
use crate::npu;
use crate::probes::Attachment;
use crate::shared::Shared;
use crate::stacks::ProcessStacks;
use crate::threads::Threads;

/// A process maps its libraries a moment before its hook loads. Its first row waits this long for
/// the hook, so that it does not report coverage that is about to improve.
const HOOK_WAIT: Duration = Duration::from_secs(2);
const NPU_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Watched {
    /// Its `time` is when the process was first seen.
    row: Process,
    /// The last row that was handed on.
    written: Option<Process>,
    identity: Identity,
    /// Its parent, that one's parent and so on, when it was first seen.
    pub(crate) ancestors: Vec<i32>,
    /// It has gone on to another program, which has not used a GPU. Its rows still describe the
    /// program that did.
    is_dormant: bool,
    pub(crate) uid: u32,
    pub(crate) pidfd: OwnedFd,
    attachment: Option<Attachment>,
    probe_failure: Option<String>,
    hook: Option<Hook>,
    /// The library that traces its device work, or why none does, once the hook has said.
    status: Option<Result<String, String>>,
    /// What the hook leaves untraced.
    gap: Option<String>,
    join: Join,
    stacks: ProcessStacks,
    threads: Threads,
    governor: Governor,
    /// Unlike the row's `time`, this stays the same across `exec`.
    first_seen: BootTime,
    /// How often its hook has connected.
    connections: u64,
    limits: Limits,
    /// Whether a probe has reported a call of the program that it runs.
    pub(crate) has_called: bool,
    /// When its NPU time was last read, if it uses XRT.
    npu_read: Option<BootTime>,
}

impl Watched {
    /// Starts to watch a process, unless it is gone.
    pub(crate) fn new(pid: i32, now: BootTime, shared: &Shared) -> Option<Self> {
        let pidfd = rustix::process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let (row, labels) = crate::identity::describe(pid, now)?;
        let join = Join::new(row.id, now);
        let uid = crate::identity::user(pid)?;
        let limits = Limits::new(&row, uid, shared);
        Some(Self {
            identity: Identity::new(labels, row.start < shared.watching_since, now),
            row,
            written: None,
            ancestors: Vec::new(),
            is_dormant: false,
            uid,
            pidfd,
            attachment: None,
            probe_failure: None,
            hook: None,
            status: None,
            gap: None,
            join,
            stacks: ProcessStacks::default(),
            threads: Threads::default(),
            governor: Governor::new(now),
            first_seen: now,
            connections: 0,
            limits,
            has_called: false,
            npu_read: None,
        })
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.row.id
    }

    pub(crate) fn note_watched_child(&mut self) {
        self.identity.note_watched_child();
    }

    /// The number that the process's probe events carry.
    pub(crate) fn watch(&self) -> Option<u32> {
        self.attachment.as_ref().map(|attachment| attachment.watch)
    }

    /// Hands on the rows that are ready.
    pub(crate) fn step(&mut self, now: BootTime, shared: &mut Shared) {
        self.govern(now, shared);
        self.step_join(now, shared);
        self.count_losses(now, shared);
        self.sample_npu(now, shared);
        if self.status.is_some() || self.has_called || now.since(self.row.time) >= HOOK_WAIT {
            self.write_row(now, shared);
        }
    }

    fn sample_npu(&mut self, time: BootTime, shared: &mut Shared) {
        if self
            .npu_read
            .is_none_or(|read| time.since(read) < NPU_PERIOD)
        {
            return;
        }
        self.npu_read = Some(time);
        if let Some(ns) = npu::busy_ns(format!("/proc/{}", self.row.id.pid).as_ref()) {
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

    /// Whether its launch probes are off for costing too much.
    fn is_governed(&self) -> bool {
        self.attachment
            .as_ref()
            .is_some_and(|attachment| !attachment.launches_are_on)
    }

    /// Hands on all rows, and takes the probes off.
    pub(crate) fn finish(mut self, now: BootTime, has_ended: bool, shared: &mut Shared) {
        self.release_hook(now, has_ended, shared);
        self.join.end_stall(now, &mut shared.rows);
        self.join.finish(&mut shared.rows);
        self.release_limits(now, shared);
        if has_ended {
            let status = crate::identity::exit_status(self.row.id, self.pidfd.as_fd());
            self.row.end = Some(now);
            self.row.exit_code = status.and_then(|status| status.code());
            self.row.signal = status.and_then(|status| status.signal());
        }
        self.write_row(now, shared);
        if let Ok(probes) = &mut shared.probes
            && let Some(attachment) = self.attachment
        {
            probes.detach(attachment);
        }
    }
}
