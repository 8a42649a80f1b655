//! A process that is about to be watched, as far as it is known without its memory or its files.

use std::os::fd::{AsFd, OwnedFd};

use monitor_core::rows::Process;
use rustix::process::{Pid, PidfdFlags};

use crate::clock;
use crate::identity::{self, Labels};

/// Enough of a process to record it.
pub(crate) struct Found {
    pub(crate) pidfd: OwnedFd,
    pub(crate) row: Process,
    pub(crate) labels: Labels,
    /// Its real user.
    pub(crate) uid: u32,
    /// Its parent, that one's parent and so on.
    pub(crate) ancestors: Vec<i32>,
}

impl Found {
    /// The process that has `pid` now. It blocks while that is stuck in `exec`.
    pub(crate) fn of(pid: i32) -> Option<Self> {
        let pidfd = rustix::process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        Self::with_pidfd(pid, pidfd)
    }

    /// Like [`Self::of`], but only if the process of `pidfd` still has `pid`.
    pub(crate) fn with_pidfd(pid: i32, pidfd: OwnedFd) -> Option<Self> {
        let (row, labels) = identity::outline(pid, clock::now())?;
        let found = Self {
            pidfd,
            row,
            labels,
            uid: identity::user(pid)?,
            ancestors: identity::ancestors(pid).collect(),
        };
        // Asked last: a process that has its pid now had it while all of that was read.
        identity::holds_its_pid(found.pidfd.as_fd()).then_some(found)
    }
}
