//! Joins one process's calls, bindings and device work on equal ids. They may arrive in any order.
//!
//! Rows are held for a moment, so that their counterparts and the earlier work of their stream can arrive.
//! One whose counterpart stays away leaves all the same, with nulls.

mod held;
mod hip;
mod kernels;
mod ledger;
mod origins;
mod present;
mod progress;
mod recent;
mod stall;
mod stall_log;
mod streams;

use std::mem;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use monitor_wire::api::{Class, Library, Vendor};
use monitor_wire::record::{self, Binding, CAPTURED, UNLISTED};
use rustc_hash::FxHashMap;

use self::held::Held;
use self::hip::HipStreams;
use self::kernels::Kernels;
use self::ledger::Ledger;
use self::origins::{Lookup, Origins};
use self::progress::Progress;
use self::stall_log::OpenStall;
use self::streams::Streams;
use crate::decode::Hint;
use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::Name;
use crate::rows::{Activity, Call, CuptiRow, Metric, Rows, Source, Work};

/// How often [`Join::step`] is meant to be called. It is longer than the hook's flush period.
pub const STEP: Duration = Duration::from_millis(150);
/// How long a row waits for its counterpart. A launch can block for seconds on a full queue.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a call that makes no work waits to learn the id of its stream.
const STREAM_PATIENCE: Duration = Duration::from_secs(1);
/// Past this many overdue rows of one table, the oldest stop waiting.
const MAX_WAITING: usize = 1 << 17;
const MAX_DEVICES: usize = 256;

/// The join of one process, from one `exec` to the next.
#[derive(Debug)]
pub struct Join {
    process: ProcessId,
    /// Whether a hook reports bindings and device work. Without one there is nothing to wait for.
    traced: bool,
    origins: Origins,
    streams: Streams,
    hip: HipStreams,
    ledger: Ledger,
    devices: Devices,
    kernels: Kernels,
    progress: Progress,
    open_stall: Option<Box<OpenStall>>,
    /// In order of arrival, each with its time of arrival.
    calls: Vec<(BootTime, Call)>,
    /// Work that has not been given its place in its stream.
    unordered: Held,
    /// Work that waits for its call.
    unjoined: Vec<Activity>,
    /// Rows that wait only for the devices to be described: those of this step and of the last.
    others: [Rows; 2],
    last_step: BootTime,
}

/// The host's index for each of the process's ordinals.
#[derive(Debug, Default)]
struct Devices(FxHashMap<(Vendor, u32), u32>);

impl Devices {
    #[inline]
    fn index(&self, vendor: Vendor, ordinal: Option<u32>) -> Option<u32> {
        self.0.get(&(vendor, ordinal?)).copied()
    }
}

impl Join {
    /// An empty join.
    pub fn new(process: ProcessId, now: BootTime) -> Self {
        Self {
            process,
            traced: false,
            origins: Origins::default(),
            streams: Streams::default(),
            hip: HipStreams::default(),
            ledger: Ledger::default(),
            devices: Devices::default(),
            kernels: Kernels::default(),
            progress: Progress::default(),
            open_stall: None,
            calls: Vec::new(),
            unordered: Held::default(),
            unjoined: Vec::new(),
            others: Default::default(),
            last_step: now,
        }
    }

    /// Says whether a hook is tracing the process.
    pub fn set_traced(&mut self, traced: bool) {
        self.traced = traced;
    }

    /// Says which of the host's devices an ordinal stands for.
    pub fn set_device(&mut self, vendor: Vendor, ordinal: u32, index: u32) {
        if self.devices.0.len() < MAX_DEVICES {
            self.devices.0.insert((vendor, ordinal), index);
        }
    }

    /// Takes a call that a probe reported.
    #[inline]
    pub fn add_call(&mut self, mut call: Call, now: BootTime) {
        self.progress.add_call(&call);
        if let Some(stall) = &mut self.open_stall {
            stall.add_call(&call);
        }
        // No hook follows an NPU, so there is nothing to join.
        if call.caller.api.api().library == Library::Xrt {
            return self.calls.push((now, call));
        }
        let may_be_captured = call.vendor() == Vendor::Amd && self.hip.describe(&mut call);
        self.ledger.add(&call);
        if self.traced {
            let origin = self.origins.entry(call.id, now);
            origin.caller = Some(call.caller);
            origin.unwritten = true;
            origin.stream_handle = call.stream_handle.filter(|_| names_one_stream(&call));
            origin.stream = call.stream;
            origin.captured |= may_be_captured;
            origin.returned = origin.returned.or(call.returned);
        }
        self.calls.push((now, call));
    }

    /// Takes the hook's word on a probed call.
    #[inline]
    pub fn add_binding(&mut self, binding: &Binding, now: BootTime) {
        let id = CallId(binding.id);
        let vendor_id = NonZeroU32::new(binding.vendor_id);
        let origin = self.origins.entry(id, now);
        origin.returned = BootTime::new(binding.end_ns).map(|end| (end, binding.result));
        origin.captured = binding.flags & CAPTURED != 0;
        origin.vendor_id = vendor_id;
        // Under one runtime call, a module load shares the vendor's id with the launch that follows it.
        let api = u16::try_from(binding.api)
            .ok()
            .and_then(monitor_wire::api::by_number);
        if let Some(vendor_id) = vendor_id.filter(|_| api.is_some_and(|api| api.class.enqueues())) {
            self.origins.alias(vendor_id, id, now);
        }
    }

    /// Takes a call that only the hook saw. Returns false if it names no known function.
    #[must_use]
    pub fn add_hook_call(&mut self, record: &record::Call, now: BootTime) -> bool {
        let event = &record.event;
        let Some(call) = Call::new(self.process, Source::Hook, event) else {
            return false;
        };
        if record.flags & UNLISTED == 0 {
            self.add_call(call, now);
        } else {
            self.origins.entry(call.id, now).caller = Some(call.caller);
        }
        let (vendor_id, flags) = (record.vendor_id, record.flags & CAPTURED);
        let binding = Binding {
            id: event.id,
            end_ns: event.end_ns,
            vendor_id,
            result: event.result,
            api: event.api.into(),
            flags,
        };
        self.add_binding(&binding, now);
        true
    }

    /// Takes the key of the kernel, or the number of the graph, that a call launched.
    #[inline]
    pub fn add_subject(&mut self, id: CallId, subject: NonZeroU64, now: BootTime) {
        let origin = self.origins.entry(id, now);
        origin.subject = Some(subject);
        if origin.class() != Some(Class::Launch) {
            self.kernels.note_replay(subject);
        }
    }

    /// Takes what the hook knows of work that has no record yet.
    pub fn add_hint(&mut self, hint: Hint) {
        match hint {
            Hint::Symbol(key, symbol) => self.kernels.define(key, symbol),
            Hint::Nodes(record, keys) => self.kernels.add_nodes(record.graph, record.first, &keys),
            Hint::Unfinished(record) => self.progress.set_unfinished(record),
            Hint::Running(record) => self.progress.add_running(record),
        }
    }

    /// Notes that records have been lost, so that a launch without one may have finished.
    pub fn note_loss(&mut self) {
        self.progress.has_lost_work = true;
    }

    /// Takes the innermost range of a call.
    #[inline]
    pub fn add_range(&mut self, id: CallId, range: Arc<Name>, now: BootTime) {
        self.origins.entry(id, now).range = Some(range);
    }

    /// Takes a piece of device work.
    #[inline]
    pub fn add_activity(&mut self, activity: Activity) {
        self.progress.add_work(&activity);
        if let Some((name, duration_ns)) = activity.name.as_deref().zip(activity.duration_ns()) {
            self.kernels.note_duration(name, duration_ns);
        }
        if let Some(stall) = &mut self.open_stall {
            stall.add_work(&activity);
        }
        self.unordered.push(activity);
    }

    /// Takes another CUPTI record.
    pub fn add_cupti(&mut self, row: CuptiRow) {
        self.others[0].cupti.push(row);
    }

    /// Takes samples of a device.
    pub fn add_metrics(&mut self, metrics: Vec<Metric>) {
        self.others[0].metrics.extend(metrics);
    }

    /// Fills in the device and stream of a call from what its stream handle has shown so far.
    pub fn locate(&self, call: &mut Call) {
        let behind = call
            .stream_handle
            .filter(|_| names_one_stream(call))
            .and_then(|handle| self.streams.behind(handle));
        call.device = call
            .device
            .or_else(|| self.devices.index(call.vendor(), Some(behind?.0)));
        call.stream = call.stream.or(behind.map(|(_, stream)| stream));
    }

    /// Whether any call has made work that may not all have been reported.
    pub fn has_work_in_flight(&self) -> bool {
        self.origins.iter().any(|(_, origin)| origin.in_flight())
    }

    /// Moves the rows that are complete, or have waited long enough, to `rows`.
    pub fn step(&mut self, now: BootTime, rows: &mut Rows) {
        let settled = mem::replace(&mut self.last_step, now);
        self.release_work(Some(now), rows);
        self.release_calls(Some((settled, now)), rows);
        self.release_others(rows);
        self.origins.expire(now);
    }

    /// Moves all rows to `rows`. No more will come.
    pub fn finish(&mut self, rows: &mut Rows) {
        self.release_work(None, rows);
        self.release_calls(None, rows);
        self.release_others(rows);
        self.release_others(rows);
    }

    /// Orders the work that has had its wait, and joins it. Without `now`, none of it may wait any longer.
    fn release_work(&mut self, now: Option<BootTime>, rows: &mut Rows) {
        let mut excess = self.unjoined.len().saturating_sub(MAX_WAITING);
        let (mut unordered, mut waiting) = (mem::take(&mut self.unordered), Vec::new());
        rows.activity.reserve(unordered.due() + unordered.due() / 8);
        for mut row in mem::take(&mut self.unjoined) {
            let is_done = self.join(&mut row, now, excess > 0);
            excess = excess.saturating_sub(1);
            if is_done {
                &mut rows.activity
            } else {
                &mut waiting
            }
            .push(row);
        }
        // A row is large, so it is worked on where it lies and moved once.
        unordered.release(now.is_none(), |place| {
            let Some(row) = place else { return };
            row.stream = row.stream.or_else(|| self.origins.get(row.id?)?.stream);
            row.predecessor = self.streams.append(row);
            if self.join(row, now, false) {
                &mut rows.activity
            } else {
                &mut waiting
            }
            .extend(place.take());
        });
        (self.unordered, self.unjoined) = (unordered, waiting);
    }

    /// Gives a row its call. Returns false if it should wait for that.
    #[inline]
    fn join(&mut self, row: &mut Activity, now: Option<BootTime>, is_excess: bool) -> bool {
        let may_wait = !is_excess && now.is_some_and(|now| now.since(row.seen) < PATIENCE);
        match self.origins.lookup(row) {
            Lookup::Found(id, origin) if origin.caller.is_some() || !may_wait => {
                (row.id, row.caller) = (Some(id), origin.caller);
                row.stream = row.stream.or(origin.stream);
                row.range = row.range.take().or_else(|| origin.range.clone());
                origin.note_work(row, now);
                if let (Some(handle), Some(device), Some(stream)) =
                    (origin.stream_handle, origin.device, origin.stream)
                {
                    self.streams.learn(handle, device, stream);
                    origin
                        .caller
                        .into_iter()
                        .for_each(|caller| self.ledger.pass(handle, caller.start));
                }
            }
            Lookup::Found(..) | Lookup::NotYet if may_wait => return false,
            _ => {}
        }
        row.device = self.devices.index(row.vendor, row.device);
        if let Work::Copy { peer, .. } = &mut row.work {
            *peer = self.devices.index(row.vendor, *peer);
        }
        true
    }

    /// Completes the calls that arrived by the first of `times`. Without times, none may wait.
    fn release_calls(&mut self, times: Option<(BootTime, BootTime)>, rows: &mut Rows) {
        let mut calls = mem::take(&mut self.calls);
        let due = times.map_or(calls.len(), |(settled, _)| {
            calls.partition_point(|(arrival, _)| *arrival <= settled)
        });
        let mut excess = calls[..due]
            .partition_point(|(arrival, _)| {
                times.is_some_and(|(_, now)| now.since(*arrival) > 4 * STEP)
            })
            .saturating_sub(MAX_WAITING);
        rows.calls.reserve(due);
        let released = calls.extract_if(..due, |(arrival, call)| {
            let waited = times
                .filter(|_| excess == 0 && self.traced)
                .map_or(Duration::MAX, |(_, now)| now.since(*arrival));
            excess = excess.saturating_sub(1);
            self.complete(call, waited)
        });
        rows.calls.extend(released.map(|(_, call)| call));
        calls.shrink_to(4 * due);
        self.calls = calls;
    }

    /// Adds what the hook knows to `call`. Returns false if more is likely to come.
    fn complete(&mut self, call: &mut Call, waited: Duration) -> bool {
        let Some(origin) = self.origins.get(call.id) else {
            return true;
        };
        let returned = call.returned.or(origin
            .returned
            .map(|(end, result)| (end.max(call.caller.start), result)));
        let makes_work = call.caller.api.api().class.enqueues();
        let awaits_work = makes_work
            && !origin.has_work()
            && !origin.captured
            && returned.is_none_or(|(_, result)| result == 0);
        // Only CUPTI tells the hook of a call's end.
        let has_binding = call.vendor() == Vendor::Nvidia;
        if waited < PATIENCE && (awaits_work || has_binding && returned.is_none()) {
            return false;
        }
        call.returned = returned;
        call.vendor_id = origin.vendor_id;
        if has_binding && makes_work && origin.vendor_id.is_some() {
            call.captured = Some(origin.captured);
        }
        (call.device, call.stream) = (
            self.devices.index(call.vendor(), origin.device),
            origin.stream,
        );
        let is_placed = |call: &Call| {
            call.stream_handle.is_none() || call.stream.is_some() && call.device.is_some()
        };
        origin.unwritten = !is_placed(call) && waited < STREAM_PATIENCE;
        if !is_placed(call) {
            self.locate(call);
            if !is_placed(call) && waited < STREAM_PATIENCE {
                return false;
            }
            self.origins
                .get(call.id)
                .into_iter()
                .for_each(|origin| origin.unwritten = false);
        }
        true
    }

    fn release_others(&mut self, rows: &mut Rows) {
        self.others.swap(0, 1);
        let host_index = |ordinal| self.devices.index(Vendor::Nvidia, ordinal);
        let old = &mut self.others[0];
        rows.cupti.extend(old.cupti.drain(..).map(|row| CuptiRow {
            device: host_index(row.device),
            ..row
        }));
        rows.metrics.extend(old.metrics.drain(..).map(|row| Metric {
            device: host_index(row.device),
            ..row
        }));
    }
}

/// Whether the call's stream handle means the same stream on every thread.
fn names_one_stream(call: &Call) -> bool {
    const PER_THREAD: u64 = 2;
    match call.stream_handle {
        Some(0) => !call.caller.api.api().per_thread_stream,
        handle => handle != Some(PER_THREAD),
    }
}

/// Whether the work of such a call runs on the stream that it names. A graph's nodes need not.
fn runs_on_its_stream(class: Class) -> bool {
    class != Class::GraphLaunch
}

#[cfg(test)]
mod tests;
