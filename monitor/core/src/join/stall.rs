//! The verdict on whether a process is stalled, and on which kernel.
//!
//! It is stalled if a device has work and has finished nothing for too long. That the device has work shows in
//! launches without a record, or in a call that waits for it. What the host does meanwhile does not matter.

use std::sync::Arc;
use std::time::Duration;

use monitor_wire::api::{Class, Vendor};

use super::origins::Origin;
use super::progress::Ordinal;
use super::{Join, STEP};
use crate::ids::{BootTime, CallId};
use crate::name::{Category, Name};
use crate::rows::{Call, Stall, Stuck};

/// How long a record may take to get here. Until then, its kernel may have ended for all that is known.
pub(super) const DELIVERY: Duration = Duration::from_millis(300);
/// A record's launch is outstanding until the join has released the record.
const RELEASE: Duration = STEP.saturating_mul(3);

/// A launch without a record, on a device that has been silent since.
struct Silent {
    since: BootTime,
    launched: BootTime,
    id: Option<CallId>,
    vendor: Vendor,
    device: Option<Ordinal>,
    /// The key of the kernel, if the hook has said that this very one is running.
    running: Option<u64>,
}

/// A kernel that may be the stuck one.
struct Candidate<'a> {
    launch: &'a Silent,
    name: Option<Arc<Name>>,
}

impl Join {
    /// The stall that the process is in, if any. `open_calls` are the calls that it is in.
    pub fn stall(&mut self, open_calls: &[Call], now: BootTime, limit: Duration) -> Option<Stall> {
        self.verdict(open_calls, now, limit).map(|(stall, _)| stall)
    }

    /// The same, with the stuck device as the process numbers it.
    pub(super) fn verdict(
        &mut self,
        open_calls: &[Call],
        now: BootTime,
        limit: Duration,
    ) -> Option<(Stall, Option<Ordinal>)> {
        let call = open_calls
            .iter()
            .min_by_key(|call| call.caller.start)
            .copied();
        let silent = if self.traced {
            self.silent_launches(now, limit)
        } else {
            Vec::new()
        };
        let Some(first) = silent.first() else {
            let start = self.blocked_since(open_calls, now, limit)?;
            let stall = Stall {
                time: now,
                process: self.process,
                start,
                ending: None,
                stuck: None,
                outstanding: 0,
                call,
            };
            return Some((stall, None));
        };
        let unreported_end = self.progress.last_unreported_end(first.vendor);
        let candidates = self.candidates(&silent);
        let since = unreported_end.map_or(first.since, |end| end.max(first.since));
        if now.since(since) < self.allowance(&candidates, limit) + DELIVERY {
            return None;
        }
        let suspect = self.likeliest(&candidates)?;
        let stall = Stall {
            time: now,
            process: self.process,
            start: since,
            ending: None,
            stuck: Some(self.describe(suspect, candidates.len())),
            outstanding: self.unreported().count().max(1) as u64,
            call,
        };
        Some((stall, suspect.launch.device))
    }

    /// The work of the devices that have been silent for `limit`, the likeliest to hold up the rest first.
    fn silent_launches(&self, now: BootTime, limit: Duration) -> Vec<Silent> {
        let silent_since = |launched: BootTime, device| match self.progress.last_work(device) {
            Some(last) if now.since(last.end) < limit || now.since(last.seen) < RELEASE => None,
            last => Some(last.map_or(launched, |last| last.end.max(launched))),
        };
        let mut silent = Vec::new();
        // A job at work is spared the search of its launches.
        if !self.progress.has_silent_device(now, limit) {
            return silent;
        }
        for running in &self.progress.running {
            let launched = BootTime::clamped(running.since_ns);
            let device = Some((Vendor::Amd, running.ordinal as u32));
            let id = (running.id != 0).then_some(CallId(running.id));
            if let Some(since) = silent_since(launched, device) {
                silent.push(Silent {
                    since,
                    launched,
                    id,
                    vendor: Vendor::Amd,
                    device,
                    running: Some(running.symbol),
                });
            }
        }
        for (id, origin, caller) in self.unreported() {
            let vendor = caller.api.api().library.vendor();
            let device = self.ordinal_of(origin).map(|ordinal| (vendor, ordinal));
            if let Some(since) = silent_since(caller.start, device) {
                silent.push(Silent {
                    since,
                    launched: caller.start,
                    id: Some(id),
                    vendor,
                    device,
                    running: None,
                });
            }
        }
        // Work can wait only for work that was launched before it.
        silent
            .sort_unstable_by_key(|launch| (launch.running.is_none(), launch.launched, launch.id));
        silent
    }

    /// Since when the process has been in a call that waits for the device, if nothing else has moved for too long.
    fn blocked_since(
        &self,
        open_calls: &[Call],
        now: BootTime,
        limit: Duration,
    ) -> Option<BootTime> {
        // Without device times, another call is the only sign of life.
        let progress = if self.traced {
            self.progress.last_work(None).map(|last| last.end)
        } else {
            self.progress.last_call
        };
        let stalled_since = |call: &Call| {
            let since = progress.map_or(call.caller.start, |progress| {
                progress.max(call.caller.start)
            });
            let allowance = match call.caller.api.api().class {
                // Loading code and pinning memory are the host's own work, however long they take.
                Class::Load | Class::Alloc => return None,
                Class::Launch
                    if self.progress.is_unfinished_since(call.vendor(), None) == Some(false) =>
                {
                    return None;
                }
                // No link is slower than a gigabyte a second.
                Class::Copy | Class::Memset => Duration::from_nanos(call.bytes.unwrap_or(0)),
                _ => Duration::ZERO,
            };
            (now.since(since) >= limit + allowance + DELIVERY).then_some(since)
        };
        open_calls.iter().filter_map(stalled_since).min()
    }

    /// The first kernels without a record, as many as are held back together. One of them is the stuck one.
    fn candidates<'a>(&mut self, silent: &'a [Silent]) -> Vec<Candidate<'a>> {
        let wanted = self.progress.held_together(silent[0].vendor);
        let mut keys = Vec::new();
        for launch in silent.iter().take(wanted) {
            let origin = launch.id.and_then(|id| self.origins.peek(id));
            let nodes = origin.and_then(|origin| self.missing_nodes(origin));
            match (launch.running, nodes) {
                (Some(key), _) => keys.push((launch, key)),
                (None, Some(nodes)) => {
                    keys.extend(nodes.iter().take(wanted).map(|key| (launch, *key)))
                }
                (None, None) => keys.push((launch, origin.and_then(Origin::kernel).unwrap_or(0))),
            }
        }
        keys.truncate(wanted);
        keys.into_iter()
            .map(|(launch, key)| Candidate {
                launch,
                name: self.kernels.name(key),
            })
            .collect()
    }

    /// How long a healthy device may take over the candidates, none of whose records come until all have run.
    fn allowance(&self, candidates: &[Candidate<'_>], limit: Duration) -> Duration {
        let names = || {
            candidates
                .iter()
                .filter_map(|candidate| candidate.name.as_deref())
        };
        let usual = names()
            .map(|name| self.kernels.usual_duration(name))
            .fold(Duration::ZERO, Duration::saturating_add);
        let untried = names()
            .filter(|name| !self.kernels.has_finished(name))
            .count() as u32;
        (limit + limit / 8 * untried.saturating_sub(1)).max(usual.min(Duration::from_hours(24)) * 2)
    }

    /// A kernel that has never finished is likelier to hang than one that has, and a collective than any other.
    fn likeliest<'a, 'b>(&self, candidates: &'a [Candidate<'b>]) -> Option<&'a Candidate<'b>> {
        candidates
            .iter()
            .min_by_key(|candidate| match &candidate.name {
                Some(name) => (
                    self.kernels.has_finished(name),
                    name.category != Category::Collective,
                ),
                None => (true, true),
            })
    }

    fn describe(&self, suspect: &Candidate<'_>, candidates: usize) -> Stuck {
        let launch = suspect.launch;
        let origin = launch.id.and_then(|id| self.origins.peek(id));
        Stuck {
            name: suspect.name.clone(),
            candidates: candidates as u32,
            hides_others: self.progress.held_together(launch.vendor) > 1,
            vendor: launch.vendor,
            device: self
                .devices
                .index(launch.vendor, launch.device.map(|(_, ordinal)| ordinal)),
            stream: origin.and_then(|origin| self.stream_of(origin)),
            launch: launch.id.zip(origin.and_then(|origin| origin.caller)),
            range: origin.and_then(|origin| origin.range.clone()),
        }
    }
}
