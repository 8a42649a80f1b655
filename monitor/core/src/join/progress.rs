//! Keeps the signs that a process's work is moving, and what the hook says is unfinished.

use std::time::Duration;

use monitor_wire::api::{Class, Vendor};
use monitor_wire::record::Unfinished;

use super::MAX_DEVICES;
use crate::decode::RunningKernel;
use crate::ids::BootTime;
use crate::rows::{Activity, Call};

/// A vendor and the process's ordinal.
pub(super) type Ordinal = (Vendor, u32);

/// As many queues as a process may have at work.
const MAX_RUNNING: usize = 1024;

/// A synchronising call that returns sooner than this did not have to wait.
const LEAST_WAIT: Duration = Duration::from_millis(10);

/// The last finished work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LastWork {
    pub(super) end: BootTime,
    /// When the monitor read it.
    pub(super) seen: BootTime,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    devices: Vec<(Ordinal, LastWork)>,
    /// The latest entry or return of any call.
    pub(super) last_call: Option<BootTime>,
    /// The start and the end of the last call that had to wait for the device.
    last_wait: Option<(BootTime, BootTime)>,
    /// By vendor. A hook of protocol 1 says nothing.
    unfinished: [Option<Unfinished>; Vendor::ALL.len()],
    /// The kernels that the hook has seen at the head of a hardware queue.
    pub(super) running: Vec<RunningKernel>,
    /// Records of work have been lost, so a launch without one may well have finished.
    pub(super) has_lost_work: bool,
}

impl Progress {
    #[inline]
    pub(super) fn add_work(&mut self, row: &Activity) {
        let ordinal = (row.vendor, row.device.unwrap_or(0));
        let last = LastWork {
            end: row.end.unwrap_or(row.seen).min(row.seen),
            seen: row.seen,
        };
        match self.devices.iter().position(|(known, _)| *known == ordinal) {
            Some(index) => self.devices[index].1 = self.devices[index].1.later(last),
            None if self.devices.len() < MAX_DEVICES => self.devices.push((ordinal, last)),
            None => {}
        }
        // The hook says again which are still running.
        self.running
            .retain(|running| (running.vendor, running.ordinal) != ordinal);
    }

    #[inline]
    pub(super) fn add_call(&mut self, call: &Call) {
        self.last_call = self.last_call.max(Some(
            call.returned.map_or(call.caller.start, |(end, _)| end),
        ));
        if let Some((end, 0)) = call.returned
            && call.caller.api.api().class == Class::Sync
            && end.since(call.caller.start) >= LEAST_WAIT
        {
            self.last_wait = Some((call.caller.start, end));
        }
    }

    /// When a wait ended for work whose record has not come. Such work shares a buffer with
    /// unfinished work.
    pub(super) fn last_unreported_end(&self, vendor: Vendor) -> Option<BootTime> {
        let (start, end) = self.last_wait.filter(|_| self.held_together(vendor) > 1)?;
        self.last_work(None)
            .is_none_or(|last| last.end < start)
            .then_some(end)
    }

    pub(super) fn set_unfinished(&mut self, record: Unfinished) {
        if let Some(known) = self.unfinished.get_mut(record.vendor as usize) {
            *known = Some(record);
        }
        if record.since_ns == 0 {
            self.running
                .retain(|running| running.vendor as u32 != record.vendor);
        }
    }

    pub(super) fn add_running(&mut self, kernel: RunningKernel) {
        if self.running.len() < MAX_RUNNING && !self.running.contains(&kernel) {
            self.running.push(kernel);
        }
    }

    /// The last work of a device, or of any if it is not known which.
    pub(super) fn last_work(&self, device: Option<Ordinal>) -> Option<LastWork> {
        let finished = self
            .devices
            .iter()
            .filter(|(known, _)| device.is_none_or(|device| device == *known));
        finished.map(|(_, last)| *last).reduce(LastWork::later)
    }

    /// Whether any device may have finished nothing for `limit`.
    pub(super) fn has_silent_device(&self, now: BootTime, limit: Duration) -> bool {
        let is_silent = |(_, last): &(Ordinal, LastWork)| now.since(last.end) >= limit;
        self.devices.is_empty() || !self.running.is_empty() || self.devices.iter().any(is_silent)
    }

    /// Whether the hook knows of unfinished work that was submitted by `time`. None if it does not
    /// say.
    pub(super) fn is_unfinished_since(
        &self,
        vendor: Vendor,
        time: Option<BootTime>,
    ) -> Option<bool> {
        let since = BootTime::new(self.unfinished[vendor as usize]?.since_ns);
        Some(since.is_some_and(|since| time.is_none_or(|time| since <= time)))
    }

    /// How many records the oldest unfinished one may hold back, itself included.
    pub(super) fn held_together(&self, vendor: Vendor) -> usize {
        self.unfinished[vendor as usize]
            .map_or(1, |unfinished| unfinished.records.clamp(1, 1024) as usize)
    }
}

impl LastWork {
    fn later(self, other: Self) -> Self {
        Self {
            end: self.end.max(other.end),
            seen: self.seen.max(other.seen),
        }
    }
}
