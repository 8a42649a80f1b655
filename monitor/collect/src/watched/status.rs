//! Describes a watched process: its row of `processes`, its open calls and its stall.

use monitor_core::ids::BootTime;
use monitor_core::ranks::Standing;
use monitor_core::rows::{Call, Process, ProcessStatus, Source};
use monitor_ebpf::CallEvent;

use super::Watched;
use crate::shared::Shared;
use crate::{clock, demangler, identity};

impl Watched {
    /// The calls that it is in. `events` are the open return-probed calls of all processes.
    pub(crate) fn open_calls(&mut self, events: &[CallEvent]) -> Vec<Call> {
        let mut calls = Vec::new();
        for event in events {
            if Some(event.watch) == self.watch()
                && !self.welcome.lacks_mailbox()
                && let Some(mut call) = Call::new(self.row.id, Source::Probe, event)
            {
                self.join.locate(&mut call);
                calls.push(call);
            }
        }
        calls.extend(self.join.open_launches());
        calls
    }

    /// Adds a row if a stall has begun or ended, and a rank's standing if that is due.
    pub(crate) fn log_stall(&mut self, open_calls: &[Call], now: BootTime, shared: &mut Shared) {
        // The records that would show progress may be among those that are unread.
        if self.limits.is_behind {
            return;
        }
        demangler::set_owner(self.limits.account.owner());
        self.join
            .log_stall(open_calls, now, shared.stall_after, &mut shared.rows);
        if self.is_rank() {
            self.join
                .log_standing(now, shared.stall_after, &mut shared.rows);
        }
    }

    /// Whether other processes may wait for it.
    fn is_rank(&self) -> bool {
        self.join.communicates() || self.row.rank.is_some() && self.row.world_size != Some(1)
    }

    /// Hands on the last rows of the program that it runs. Returns its last standing as a rank.
    pub(super) fn end_join(&mut self, now: BootTime, shared: &mut Shared) -> Option<Standing> {
        demangler::set_owner(self.limits.account.owner());
        self.join.finish(&mut shared.rows);
        let mut standing = None;
        if self.is_rank() {
            standing = self.join.end_standing(now, &mut shared.rows);
        }
        self.join.end_stall(now, &mut shared.rows);
        self.join.end_collectives(&mut shared.rows);
        standing
    }

    /// What it is doing at this moment.
    pub(crate) fn process_status(
        &mut self,
        events: &[CallEvent],
        shared: &Shared,
    ) -> ProcessStatus {
        let (coverage, coverage_reason) = self.coverage(shared);
        // It may have dropped its privileges since it was found.
        self.uid = identity::user(self.row.id.pid).unwrap_or(self.uid);
        let now = clock::now();
        self.identity.describe(&mut self.row, self.has_called, now);
        let open_calls = self.open_calls(events);
        demangler::set_owner(self.limits.account.owner());
        let stall = self.join.stall(&open_calls, now, shared.stall_after);
        let stall = stall.filter(|_| !self.limits.is_behind);
        let standing = self
            .is_rank()
            .then(|| self.join.standing(stall.as_ref(), now));
        ProcessStatus {
            row: Process {
                coverage,
                coverage_reason,
                ..self.row.clone()
            },
            uid: self.uid,
            was_found_running: self.row.start < shared.watching_since,
            stall,
            standing,
            open_calls,
            outstanding: self.join.outstanding(),
            allocated_bytes: self.join.allocated_bytes(),
            unshared_reason: self.unshared_reason.clone(),
            python: self.python.clone(),
            python_threads: self.join.python_threads().to_vec(),
            steps: self.join.step_times(),
        }
    }

    /// Adds a row of `processes` if anything has changed since the last.
    pub(super) fn write_row(&mut self, now: BootTime, shared: &mut Shared) {
        self.is_dormant &= self.status.is_none() && !self.has_called;
        (self.row.coverage, self.row.coverage_reason) = self.coverage(shared);
        // Wait until its rank is known, so that its rows agree on that.
        if !self.identity.describe(&mut self.row, self.has_called, now) {
            return;
        }
        let row = match self.written.clone().filter(|_| self.is_dormant) {
            Some(last) => Process {
                end: self.row.end,
                exit_code: self.row.exit_code,
                signal: self.row.signal,
                ..last
            },
            None => self.row.clone(),
        };
        if self.written.as_ref() != Some(&row) {
            shared.rows.processes.push(Process {
                time: now,
                ..row.clone()
            });
            self.written = Some(row);
        }
    }
}
