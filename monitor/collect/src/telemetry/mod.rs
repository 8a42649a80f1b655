//! Samples the devices. Each has a thread of its own, so one that hangs holds up neither the rings nor the others.

mod amd;
mod nvidia;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::rows::{Device, Loss, Metric};
use monitor_core::telemetry::{Counter, Groups, Reading};
use monitor_wire::api::Vendor;
use rustc_hash::FxHashMap;

use crate::now;
use crate::shared::Shared;

/// Ten seconds of eight devices at 50 Hz.
const MAX_WAITING: usize = 4096;
/// A driver may be loaded after the daemon has started.
const SEARCH_AGAIN: Duration = Duration::from_mins(1);
/// How long the end of a recording waits for each device's last sample, which makes the counters' totals whole.
const LAST_SAMPLE_WAIT: Duration = Duration::from_millis(250);
/// How long a job's start waits for the first ones. NVML can take seconds to start.
const FIRST_SAMPLE_WAIT: Duration = Duration::from_secs(2);
/// A source that is this much overdue is reported.
const OVERDUE: Duration = Duration::from_secs(5);

/// What to sample, and how often.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The groups.
    pub groups: Groups,
    /// The time from one sample to the next.
    pub period: Duration,
}

/// Something that is read at each period. It may take any time.
struct Source {
    device: Device,
    /// The least time between two readings, for one that is costly.
    slowest: Duration,
    read: Box<Read>,
}

type Read = dyn FnMut(&mut Sample) -> Result<(), String> + Send;

struct Sample {
    time: BootTime,
    readings: Vec<Reading>,
}

enum Message {
    /// A source, which has the next number among its vendor's.
    Found(Device),
    Sampled((Vendor, usize), Sample),
    Failed(String),
}

/// What the threads share with the collector.
struct Bus {
    messages: SyncSender<Message>,
    dropped: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stop: bool,
    /// The threads, and those of them that have yet to search or sample once.
    running: usize,
    starting: usize,
}

/// What the collector knows of a source.
struct Known {
    device: Option<u32>,
    heard: BootTime,
}

pub(crate) struct Telemetry {
    bus: Arc<Bus>,
    messages: Receiver<Message>,
    period: Duration,
    sources: FxHashMap<Vendor, Vec<Known>>,
}

impl Bus {
    fn send(&self, message: Message) {
        if self.messages.try_send(message).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
    }

    /// Waits for the condition, at most for `limit`. Returns whether it holds.
    fn wait(&self, limit: Duration, until: impl Fn(&State) -> bool) -> bool {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed
            .wait_timeout_while(state, limit, |state| !until(state))
            .is_ok_and(|(state, _)| until(&state))
    }

    /// `work` must call what it is given once it has begun. All that it owns is dropped before it counts as ended.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>, &dyn Fn()) + Send + 'static) {
        let bus = self.clone();
        self.update(|state| {
            (state.running, state.starting) = (state.running + 1, state.starting + 1)
        });
        let run = move || {
            let once = std::sync::Once::new();
            work(&bus, &|| {
                once.call_once(|| bus.update(|state| state.starting -= 1))
            });
            bus.update(|state| state.running -= 1);
        };
        if let Err(error) = std::thread::Builder::new()
            .name("telemetry".to_owned())
            .spawn(run)
        {
            self.send(Message::Failed(format!("cannot start a thread: {error}")));
        }
    }

    /// Looks for a vendor's devices until there are some.
    fn search(
        self: &Arc<Self>,
        sampling: Sampling,
        begun: &dyn Fn(),
        find: impl Fn() -> Result<Vec<Source>, String>,
    ) {
        loop {
            let sources = find()
                .map_err(|error| self.send(Message::Failed(error)))
                .unwrap_or_default();
            let has_found = !sources.is_empty();
            for (number, source) in sources.into_iter().enumerate() {
                // This one must not be dropped, since the numbers rest on it.
                let _ = self.messages.send(Message::Found(source.device.clone()));
                self.spawn(move |bus, begun| bus.sample(sampling, begun, number, source));
            }
            begun();
            if has_found || self.wait(SEARCH_AGAIN, |state| state.stop) {
                return;
            }
        }
    }

    fn sample(&self, sampling: Sampling, begun: &dyn Fn(), number: usize, mut source: Source) {
        let (period, mut counters) = (
            sampling.period.max(source.slowest),
            FxHashMap::<_, Counter>::default(),
        );
        let (mut due, mut is_last, mut failure) = (Instant::now(), false, None);
        loop {
            let mut sample = Sample {
                time: now(),
                readings: Vec::new(),
            };
            if let Err(error) = (source.read)(&mut sample)
                && failure.as_ref() != Some(&error)
            {
                self.send(Message::Failed(failure.insert(error).clone()));
            }
            sample
                .readings
                .retain(|reading| sampling.groups.has(reading.measure.about().group));
            for reading in sample
                .readings
                .iter_mut()
                .filter(|reading| reading.measure.about().is_counter)
            {
                reading.raw = counters
                    .entry((reading.measure, reading.link))
                    .or_default()
                    .advance(reading.raw, reading.bits);
            }
            self.send(Message::Sampled((source.device.vendor, number), sample));
            begun();
            if is_last {
                break;
            }
            // A beat that was missed is not made up for.
            due = (due + period).max(Instant::now());
            is_last = self.wait(due.saturating_duration_since(Instant::now()), |state| {
                state.stop
            });
        }
    }
}

impl Telemetry {
    pub(crate) fn start(sampling: Sampling, sysfs: PathBuf) -> Self {
        let (sender, messages) = sync_channel(MAX_WAITING);
        let bus = Arc::new(Bus {
            messages: sender,
            dropped: AtomicU64::new(0),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        bus.spawn(move |bus, begun| bus.search(sampling, begun, || Ok(amd::find(&sysfs))));
        bus.spawn(move |bus, begun| bus.search(sampling, begun, || nvidia::find(sampling.groups)));
        Self {
            bus,
            messages,
            period: sampling.period,
            sources: FxHashMap::default(),
        }
    }

    pub(crate) fn await_first(&self) {
        self.bus
            .wait(FIRST_SAMPLE_WAIT, |state| state.starting == 0);
    }

    /// Has each source read once more, and end.
    pub(crate) fn stop(&self) {
        self.bus.update(|state| state.stop = true);
    }

    /// Waits a moment for the samples that [`Self::stop`] asks for.
    pub(crate) fn finish(&self) {
        self.stop();
        self.bus.wait(LAST_SAMPLE_WAIT, |state| state.running == 0);
    }

    /// Turns what has come into rows. A process's own samples are kept only if `watched` knows it.
    pub(crate) fn drain(
        &mut self,
        now: BootTime,
        shared: &mut Shared,
        watched: impl Fn(u32) -> Option<ProcessId>,
    ) {
        for message in self.messages.try_iter().take(MAX_WAITING) {
            match message {
                Message::Found(device) => {
                    self.sources.entry(device.vendor).or_default().push(Known {
                        device: shared.devices.index(device, &mut shared.rows.devices),
                        heard: now,
                    })
                }
                Message::Failed(error) => shared.warn(&format!("telemetry: {error}")),
                Message::Sampled((vendor, number), Sample { time, readings }) => {
                    let Some(known) = self
                        .sources
                        .get_mut(&vendor)
                        .and_then(|sources| sources.get_mut(number))
                    else {
                        continue;
                    };
                    known.heard = now;
                    shared
                        .rows
                        .metrics
                        .extend(readings.into_iter().filter_map(|reading| {
                            let (about, process) = (
                                reading.measure.about(),
                                reading
                                    .pid
                                    .map_or(Some(None), |pid| watched(pid).map(Some))?,
                            );
                            let (vendor, device, link) = (Some(vendor), known.device, reading.link);
                            Some(Metric {
                                time,
                                vendor,
                                device,
                                process,
                                metric: about.name,
                                link,
                                value: reading.value(),
                                unit: about.unit,
                            })
                        }));
                }
            }
        }
        for (vendor, known) in self
            .sources
            .iter_mut()
            .flat_map(|(vendor, all)| all.iter_mut().map(move |known| (vendor, known)))
        {
            if now.since(known.heard) > self.period + OVERDUE {
                known.heard = now;
                shared.warn(&format!(
                    "telemetry: {} device {} does not answer; its samples are missing until it does",
                    vendor.as_str(),
                    known.device.unwrap_or_default()
                ));
            }
        }
        let count = Some(self.bus.dropped.swap(0, Ordering::Relaxed)).filter(|count| *count > 0);
        shared.rows.losses.extend(count.map(|_| Loss {
            time: now,
            process: None,
            stage: "telemetry",
            reason: "monitor behind: samples",
            count,
        }));
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A device of which only the place is known yet.
fn device_at(vendor: Vendor, address: String) -> Device {
    Device {
        time: now(),
        vendor,
        device: 0,
        uuid: None,
        name: None,
        pci_bus_id: Some(address),
        memory_bytes: None,
        driver_version: None,
    }
}
