//! The recent past, in bounded memory, from which a [`Snapshot`] is taken.

mod detail;
mod npu;
mod process;
mod samples;

use std::collections::BTreeMap;
use std::time::Duration;

use monitor_core::history::History;
use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::name::Category;
use monitor_core::rows::{self, Presence, Rows};
use monitor_core::telemetry::NPU_BUSY_TIME;
use monitor_wire::api::Vendor;
use rustc_hash::FxHashMap;

pub use self::detail::Recent;
use self::process::LiveProcess;
use self::samples::Samples;
use crate::snapshot::{self, Busy, HISTORY_SECONDS, Health, RATE_SECONDS, Snapshot};

/// How long after its end a second's rows have all arrived, as a rule.
const SETTLE_NS: i64 = 750_000_000;
const PIECE_ROWS: usize = 512;
const SECOND_NS: i64 = 1_000_000_000;

struct LiveDevice {
    row: rows::Device,
    /// All work, compute, collectives, and copies with memsets.
    busy: [History<HISTORY_SECONDS>; 4],
    first_second: i64,
    has_worked: bool,
}

/// What the rows so far say of the present.
pub struct Live {
    stall_after: Duration,
    /// The first second that is not complete.
    second: i64,
    devices: BTreeMap<(Vendor, u32), LiveDevice>,
    processes: FxHashMap<ProcessId, LiveProcess>,
    losses: BTreeMap<(&'static str, &'static str), (u64, u64)>,
    samples: Samples,
    newest_work: Option<BootTime>,
    health: Health,
}

impl Live {
    /// A process that has waited for `stall_after` is called stalled.
    pub fn new(stall_after: Duration, now: BootTime) -> Self {
        Self {
            stall_after,
            second: second_of(now),
            devices: BTreeMap::new(),
            processes: FxHashMap::default(),
            losses: BTreeMap::new(),
            samples: Samples::default(),
            newest_work: None,
            health: Health::default(),
        }
    }

    /// Takes note of rows on their way to the store.
    pub fn add(&mut self, rows: &Rows, now: BootTime) {
        if second_of(now) > self.second {
            self.advance(now);
        }
        let second = self.second;
        for row in &rows.devices {
            let device = LiveDevice {
                row: row.clone(),
                busy: std::array::from_fn(|_| History::new(second)),
                first_second: first_whole(second),
                has_worked: false,
            };
            self.devices
                .entry((row.vendor, row.device))
                .or_insert(device)
                .row = row.clone();
        }
        for row in &rows.metrics {
            self.samples.add(row);
            if let Some(process) = row.process.filter(|_| row.metric == NPU_BUSY_TIME) {
                let live = self
                    .processes
                    .entry(process)
                    .or_insert_with(|| LiveProcess::new(second));
                live.npu
                    .get_or_insert_default()
                    .add_busy_time(row.time, row.value);
            }
        }
        // In pieces that stay in the cache, since each is gone over several times.
        for piece in rows.activity.chunks(PIECE_ROWS) {
            for run in piece.chunk_by(|a, b| a.process == b.process) {
                self.processes
                    .entry(run[0].process)
                    .or_insert_with(|| LiveProcess::new(second))
                    .add_work(run);
            }
            for run in piece.chunk_by(|a, b| (a.vendor, a.device) == (b.vendor, b.device)) {
                self.add_device_work(run, now);
            }
        }
        for run in rows
            .calls
            .chunks(PIECE_ROWS)
            .flat_map(|piece| piece.chunk_by(|a, b| a.process == b.process))
        {
            self.processes
                .entry(run[0].process)
                .or_insert_with(|| LiveProcess::new(second))
                .add_calls(run);
        }
        for row in rows.processes.iter().filter(|row| row.end.is_some()) {
            self.processes.remove(&row.id);
        }
        self.add_losses(&rows.losses);
    }

    /// Takes note of losses.
    pub fn add_losses(&mut self, losses: &[rows::Loss]) {
        for loss in losses {
            let (count, unknown) = self.losses.entry((loss.stage, loss.reason)).or_default();
            *count = count.saturating_add(loss.count.unwrap_or(0));
            *unknown += u64::from(loss.count.is_none());
        }
    }

    /// Forgets the processes and the samples, since nothing is watched any more.
    pub fn forget_processes(&mut self) {
        (self.processes, self.samples) = Default::default();
    }

    fn add_device_work(&mut self, run: &[rows::Activity], now: BootTime) {
        let mut device = run[0]
            .device
            .and_then(|index| self.devices.get_mut(&(run[0].vendor, index)));
        self.health.activity_rows += run.len() as u64;
        for row in run {
            self.health.joined_rows += u64::from(row.caller.is_some());
            let Some((start, end)) = row.start.zip(row.end) else {
                self.health.untimed_rows += 1;
                continue;
            };
            self.newest_work = self.newest_work.max(Some(end.min(now)));
            let kind = match row.category() {
                Category::Compute => 1,
                Category::Collective => 2,
                Category::Copy | Category::Memset => 3,
            };
            if let Some(device) = &mut device {
                device.has_worked = true;
                device.busy[0].add(start.ns(), end.ns());
                device.busy[kind].add(start.ns(), end.ns());
            }
        }
    }

    fn advance(&mut self, now: BootTime) {
        self.second = second_of(now);
        self.samples.expire(now);
        self.devices
            .values_mut()
            .flat_map(|device| &mut device.busy)
            .for_each(|busy| busy.advance(self.second));
        self.processes
            .values_mut()
            .for_each(|process| process.advance(self.second));
    }

    /// The state now, without details and without the monitor's own cost.
    pub fn snapshot(
        &mut self,
        present: &[Presence],
        now: BootTime,
        offset: UnixOffset,
    ) -> Snapshot {
        self.advance(now);
        let unknown = LiveProcess::new(self.second);
        let live = |presence: &Presence| self.processes.get(&presence.row.id).unwrap_or(&unknown);
        let mut processes: Vec<_> = present
            .iter()
            .map(|presence| snapshot::Process {
                device_memory_bytes: self.samples.memory_of(presence.row.id),
                ..live(presence).describe(presence, now, self.stall_after)
            })
            .collect();
        processes.sort_by_key(|process| process.pid);

        let describe = |(key, device): (&(Vendor, u32), &LiveDevice)| {
            let pending_since = present
                .iter()
                .filter_map(|presence| live(presence).pending_since(presence, Some(*key)))
                .min();
            let window = Window::new(device.first_second, self.second).before(pending_since);
            let [busy, compute, collective, copy] = device
                .busy
                .each_ref()
                .map(|history| window.busy(history, None));
            let samples = self.samples.of_device(*key);
            snapshot::Device {
                vendor: key.0.as_str().to_owned(),
                device: key.1,
                name: device.row.name.clone(),
                uuid: device.row.uuid.clone(),
                memory_bytes: device.row.memory_bytes,
                busy,
                compute,
                collective,
                copy,
                history: device.busy[0]
                    .shares(HISTORY_SECONDS, None)
                    .map(|share| share as f32)
                    .collect(),
                pending_ns: pending_since.map(|since| age_ns(now, since)),
                stalled: present
                    .iter()
                    .any(|presence| live(presence).is_stalled_on(presence, *key)),
                untraced: !device.has_worked && !samples.is_empty(),
                samples,
            }
        };
        let loss = |(&(stage, reason), &(count, unknown)): (&(&str, &str), _)| snapshot::Loss {
            stage: stage.to_owned(),
            reason: reason.to_owned(),
            count,
            unknown,
        };
        Snapshot {
            time_ns: now.unix(offset),
            devices: self.devices.iter().map(describe).collect(),
            health: Health {
                losses: self.losses.iter().map(loss).collect(),
                data_age_ns: self.newest_work.map(|end| age_ns(now, end)),
                ..self.health.clone()
            },
            processes,
            ..Snapshot::default()
        }
    }

    /// A copy of a process's recent rows, to be summed on another thread.
    pub fn recent(&self, process: ProcessId) -> Recent {
        self.processes
            .get(&process)
            .map(|process| process.recent.clone())
            .unwrap_or_default()
    }
}

fn second_of(now: BootTime) -> i64 {
    (now.ns() - SETTLE_NS).div_euclid(SECOND_NS)
}

/// The first second to be seen whole, of something that is first seen while `second` is incomplete.
fn first_whole(second: i64) -> i64 {
    second + 2
}

fn age_ns(now: BootTime, then: BootTime) -> i64 {
    now.since(then).as_nanos() as i64
}

/// The seconds to take a rate over, of something that has been watched for `age` seconds.
fn rate_seconds(age: i64) -> usize {
    age.clamp(1, RATE_SECONDS as i64) as usize
}

/// The whole seconds in which something has been watched.
#[derive(Clone, Copy)]
struct Window {
    first: i64,
    end: i64,
}

impl Window {
    fn new(first: i64, end: i64) -> Self {
        Self { first, end }
    }

    /// Without the time whose records are pending, which is unknown and not idle.
    fn before(self, pending_since: Option<BootTime>) -> Self {
        let oldest = self.end - (HISTORY_SECONDS - RATE_SECONDS) as i64;
        let known_until = pending_since.map_or(self.end, |since| since.ns().div_euclid(SECOND_NS));
        Self {
            end: known_until.clamp(oldest, self.end),
            ..self
        }
    }

    fn busy(self, history: &History<HISTORY_SECONDS>, open_since: Option<BootTime>) -> Busy {
        let seconds = rate_seconds(self.end - self.first);
        let shares = history.shares_until(self.end, seconds, open_since.map(BootTime::ns));
        Busy {
            share: shares.sum::<f64>() / seconds as f64,
            total_ns: history.total_ns(),
        }
    }
}
