//! One process's recent past, and the verdict on its present.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use monitor_core::history::History;
use monitor_core::ids::BootTime;
use monitor_core::name::Name;
use monitor_core::rows::{Activity, Call, Coverage, Presence, Stuck, Work};
use monitor_wire::api::{Class, Library, Vendor};
use rustc_hash::FxHashMap;

use super::detail::Recent;
use super::npu::Runs;
use super::{SECOND_NS, Window, age_ns, first_whole, rate_seconds};
use crate::snapshot::{self, Finished, HISTORY_SECONDS, OpenCall, RATE_SECONDS, State, Stream};

/// Past this many, the streams that have been quiet longest are forgotten.
const MAX_STREAMS: usize = 256;

struct LastKernel {
    name: Option<Arc<Name>>,
    duration_ns: i64,
    end: BootTime,
}

pub(super) struct LiveProcess {
    first_second: i64,
    second: i64,
    busy: History<HISTORY_SECONDS>,
    in_sync: History<HISTORY_SECONDS>,
    launches_by_second: BTreeMap<i64, u64>,
    launches: u64,
    failed_calls: u64,
    copied_bytes: u64,
    devices: BTreeSet<(Vendor, u32)>,
    /// By device and stream.
    streams: FxHashMap<(Option<u32>, Option<u32>), LastKernel>,
    last_work: Option<BootTime>,
    last_call: Option<BootTime>,
    pub(super) recent: Recent,
    pub(super) npu: Option<Runs>,
}

impl LiveProcess {
    pub(super) fn new(second: i64) -> Self {
        Self {
            first_second: first_whole(second),
            second,
            busy: History::new(second),
            in_sync: History::new(second),
            launches_by_second: BTreeMap::new(),
            launches: 0,
            failed_calls: 0,
            copied_bytes: 0,
            devices: BTreeSet::new(),
            streams: FxHashMap::default(),
            last_work: None,
            last_call: None,
            recent: Recent::default(),
            npu: None,
        }
    }

    pub(super) fn add_work(&mut self, rows: &[Activity]) {
        for run in rows.chunk_by(|a, b| (a.device, a.stream) == (b.device, b.stream)) {
            self.devices
                .extend(run[0].device.map(|device| (run[0].vendor, device)));
            let kernels = run
                .iter()
                .filter(|row| matches!(row.work, Work::Kernel { .. }));
            let Some((row, end)) = kernels
                .filter_map(|row| Some((row, row.end?)))
                .max_by_key(|(_, end)| *end)
            else {
                continue;
            };
            let key = (row.device, row.stream);
            if self.streams.get(&key).is_none_or(|last| last.end <= end) {
                self.streams.insert(
                    key,
                    LastKernel {
                        name: row.name.clone(),
                        duration_ns: row.duration_ns().unwrap_or(0),
                        end,
                    },
                );
            }
        }
        for row in rows {
            self.last_work = self
                .last_work
                .max(Some(row.end.unwrap_or(row.seen).min(row.seen)));
            if let Some((start, end)) = row.start.zip(row.end) {
                self.busy.add(start.ns(), end.ns());
            }
            if let Work::Copy {
                bytes: Some(bytes), ..
            } = row.work
            {
                self.copied_bytes = self.copied_bytes.saturating_add(bytes);
            }
        }
        if self.streams.len() > MAX_STREAMS {
            let mut ends: Vec<_> = self
                .streams
                .iter()
                .map(|(key, last)| (std::cmp::Reverse(last.end), *key))
                .collect();
            let cutoff = *ends.select_nth_unstable(MAX_STREAMS / 2).1;
            self.streams
                .retain(|key, last| (std::cmp::Reverse(last.end), *key) < cutoff);
        }
        self.recent.add_work(rows);
    }

    pub(super) fn add_calls(&mut self, calls: &[Call]) {
        let second = |call: &Call| call.caller.start.ns() / SECOND_NS;
        for run in calls.chunk_by(|a, b| second(a) == second(b)) {
            let launches = run
                .iter()
                .filter(|call| call.caller.api.api().class.is_launch())
                .count() as u64;
            self.launches += launches;
            if second(&run[0]).abs_diff(self.second) <= 2 * RATE_SECONDS as u64 {
                *self.launches_by_second.entry(second(&run[0])).or_default() += launches;
            }
        }
        for call in calls {
            let end = call.returned.map_or(call.caller.start, |(end, _)| end);
            self.last_call = self.last_call.max(Some(end));
            self.failed_calls += u64::from(call.returned.is_some_and(|(_, result)| result != 0));
            let api = call.caller.api.api();
            if api.library == Library::Xrt {
                self.npu.get_or_insert_default().add(call);
            }
            if api.class == Class::Sync {
                self.in_sync.add(call.caller.start.ns(), end.ns());
            }
        }
        self.recent.add_calls(calls);
    }

    pub(super) fn advance(&mut self, second: i64) {
        self.second = second;
        self.busy.advance(second);
        self.in_sync.advance(second);
        self.launches_by_second
            .retain(|index, _| *index >= second - RATE_SECONDS as i64);
    }

    /// Whether the process is stalled on this device, or may be.
    pub(super) fn is_stalled_on(
        &self,
        presence: &Presence,
        (vendor, device): (Vendor, u32),
    ) -> bool {
        let Some(stall) = &presence.stall else {
            return false;
        };
        match &stall.stuck {
            Some(Stuck {
                vendor: its_vendor,
                device: Some(its_device),
                ..
            }) => (*its_vendor, *its_device) == (vendor, device),
            _ => self.devices.contains(&(vendor, device)),
        }
    }

    /// Since when a device, or any, has had work of the process that is not reported. A stall is not pending.
    pub(super) fn pending_since(
        &self,
        presence: &Presence,
        device: Option<(Vendor, u32)>,
    ) -> Option<BootTime> {
        if presence.stall.is_some() || device.is_some_and(|device| !self.devices.contains(&device))
        {
            return None;
        }
        let is_on_it = |other: Option<u32>| {
            device
                .zip(other)
                .is_none_or(|((_, index), other)| index == other)
        };
        let outstanding = presence
            .outstanding
            .iter()
            .filter(|stream| is_on_it(stream.device));
        let launched = outstanding.map(|stream| stream.oldest).min()?;
        let streams = self
            .streams
            .iter()
            .filter(|((other, _), _)| is_on_it(*other));
        Some(
            streams
                .map(|(_, last)| last.end)
                .fold(launched, BootTime::max),
        )
    }

    pub(super) fn describe(
        &self,
        presence: &Presence,
        now: BootTime,
        stall_after: Duration,
    ) -> snapshot::Process {
        let row = &presence.row;
        let has_device_times = matches!(row.coverage, Coverage::Full | Coverage::Hook);
        let (state, waited) = self.state(presence, now, stall_after);
        let pending_since = self.pending_since(presence, None);
        let window = Window::new(self.first_second, self.second);
        let age = self.second - self.first_second;
        let open_syncs = presence
            .open_calls
            .iter()
            .filter(|call| call.caller.api.api().class == Class::Sync);
        let recent_launches: u64 = self
            .launches_by_second
            .range(self.second - rate_seconds(age) as i64..self.second)
            .map(|(_, count)| count)
            .sum();
        let open = |call: &Call| OpenCall {
            tid: call.caller.tid,
            api: call.caller.api.api().name.clone(),
            stream: call.stream,
            age_ns: age_ns(now, call.caller.start),
        };
        let mut open_calls: Vec<_> = presence.open_calls.iter().map(open).collect();
        open_calls.sort_by_key(|call| -call.age_ns);
        snapshot::Process {
            process: row.id.key,
            pid: row.id.pid,
            ns_pid: row.ns_pid,
            uid: presence.uid,
            command: row.command.clone(),
            container: row.container.clone(),
            pod: row.pod.clone(),
            job: row.job.clone(),
            rank: row.rank,
            world_size: row.world_size,
            coverage: row.coverage.as_str().to_owned(),
            coverage_reason: row.coverage_reason.clone(),
            state,
            waited_ns: waited.map(|since| age_ns(now, since)),
            stuck: presence
                .stall
                .as_ref()
                .and_then(|stall| stall.stuck.as_ref())
                .map(|stuck| describe_stuck(stuck, now)),
            pending_ns: pending_since.map(|since| age_ns(now, since)),
            devices: self.devices.iter().map(|(_, device)| *device).collect(),
            busy: has_device_times.then(|| window.before(pending_since).busy(&self.busy, None)),
            in_sync: window.busy(
                &self.in_sync,
                open_syncs.map(|call| call.caller.start).min(),
            ),
            launches_per_second: recent_launches as f64 / rate_seconds(age) as f64,
            launches: self.launches,
            failed_calls: self.failed_calls,
            copied_bytes: self.copied_bytes,
            allocated_bytes: presence.allocated_bytes,
            device_memory_bytes: None,
            npu: self.npu.as_ref().map(Runs::describe),
            open_calls,
            streams: self.streams(presence, now),
            last_kernel: self
                .streams
                .values()
                .max_by_key(|last| last.end)
                .map(|last| last.describe(now)),
            detail: None,
        }
    }

    /// The state, and since when the process has waited if that is what it does.
    fn state(
        &self,
        presence: &Presence,
        now: BootTime,
        limit: Duration,
    ) -> (State, Option<BootTime>) {
        if let Some(stall) = &presence.stall {
            return (State::Stalled, Some(stall.start));
        }
        let in_call = presence
            .open_calls
            .iter()
            .map(|call| call.caller.start)
            .min();
        if in_call.is_some_and(|since| now.since(since) >= limit) {
            return (State::Waiting, in_call);
        }
        let last_sign = self.last_work.max(self.last_call);
        let is_recent =
            last_sign.is_some_and(|time| now.since(time).as_secs() < RATE_SECONDS as u64);
        if in_call.is_some() || !presence.outstanding.is_empty() || is_recent {
            (State::Running, None)
        } else if presence.was_found_running && last_sign.is_none() {
            (State::Unknown, None)
        } else {
            (State::Idle, None)
        }
    }

    fn streams(&self, presence: &Presence, now: BootTime) -> Vec<Stream> {
        let finished = |(&(device, stream), last): (_, &LastKernel)| Stream {
            device,
            stream,
            last_kernel: Some(last.describe(now)),
            ..Stream::default()
        };
        let mut streams: Vec<_> = self.streams.iter().map(finished).collect();
        for waiting in presence.outstanding.iter().take(MAX_STREAMS) {
            let is_same = |known: &Stream| {
                waiting.stream.is_some()
                    && (known.device, known.stream) == (waiting.device, waiting.stream)
            };
            let index = streams.iter().position(is_same).unwrap_or_else(|| {
                streams.push(Stream {
                    device: waiting.device,
                    stream: waiting.stream,
                    ..Stream::default()
                });
                streams.len() - 1
            });
            streams[index].outstanding += waiting.count;
            streams[index].oldest_outstanding_ns = streams[index]
                .oldest_outstanding_ns
                .max(Some(age_ns(now, waiting.oldest)));
        }
        streams.sort_by_key(|stream| (stream.outstanding == 0, stream.device, stream.stream));
        streams
    }
}

fn describe_stuck(stuck: &Stuck, now: BootTime) -> snapshot::Stuck {
    snapshot::Stuck {
        name: stuck.name.as_ref().map(|name| name.label.to_string()),
        class: stuck
            .name
            .as_ref()
            .map(|name| name.class.as_str().to_owned()),
        candidates: stuck.candidates,
        hides_others: stuck.hides_others,
        device: stuck.device,
        stream: stuck.stream,
        age_ns: stuck.launch.map(|(_, caller)| age_ns(now, caller.start)),
        range: stuck.range.as_ref().map(|range| range.full.to_string()),
    }
}

impl LastKernel {
    fn describe(&self, now: BootTime) -> Finished {
        Finished {
            name: self.name.as_ref().map(|name| name.label.to_string()),
            duration_ns: self.duration_ns,
            age_ns: age_ns(now, self.end),
        }
    }
}
