//! The threads that search for devices and read them, and their channel to the collector.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use monitor_core::rows::Device;
use monitor_core::telemetry::Counter;
use monitor_wire::api::Vendor;
use rustc_hash::FxHashMap;

use super::Sampling;
use super::source::{Sample, Source};
use crate::clock::now;

/// A driver may be loaded after the daemon has started.
const SEARCH_AGAIN: Duration = Duration::from_mins(1);

/// What a thread tells the collector.
pub(super) enum Message {
    /// A source, which has the next number among its vendor's.
    Found(Device),
    /// A sample of the vendor's source of this number.
    Sampled(Vendor, usize, Sample),
    Failed(String),
}

/// What the threads share with the collector.
pub(super) struct Samplers {
    sampling: Sampling,
    messages: SyncSender<Message>,
    dropped: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stop: bool,
    /// The threads that have not ended.
    running: usize,
    /// Those of them that have yet to search or sample once.
    starting: usize,
}

impl Samplers {
    pub(super) fn new(sampling: Sampling, messages: SyncSender<Message>) -> Arc<Self> {
        Arc::new(Self {
            sampling,
            messages,
            dropped: AtomicU64::new(0),
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Starts a thread that calls `find` until it gives sources, and then a thread for each source.
    pub(super) fn start_search(
        self: &Arc<Self>,
        find: impl Fn() -> Result<Vec<Source>, String> + Send + 'static,
    ) {
        self.spawn(move |samplers| {
            let mut has_found = samplers.start_sources(find());
            samplers.note_started();
            while !has_found && !samplers.wait(SEARCH_AGAIN, |state| state.stop) {
                has_found = samplers.start_sources(find());
            }
        });
    }

    /// Waits until every thread has searched or sampled once, for at most `limit`.
    pub(super) fn await_started(&self, limit: Duration) {
        self.wait(limit, |state| state.starting == 0);
    }

    /// Asks each thread to read its source once more, and end.
    pub(super) fn stop(&self) {
        self.update(|state| state.stop = true);
    }

    /// Waits until every thread has ended, for at most `limit`.
    pub(super) fn await_stopped(&self, limit: Duration) {
        self.wait(limit, |state| state.running == 0);
    }

    /// How many messages have found the channel full since the last call.
    pub(super) fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Ordering::Relaxed)
    }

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

    /// `work` must call [`Self::note_started`] once. All that it owns is dropped before its thread
    /// counts as ended.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        self.update(|state| {
            state.running += 1;
            state.starting += 1;
        });
        let samplers = self.clone();
        let thread = std::thread::Builder::new().name("telemetry".to_owned());
        let spawned = thread.spawn(move || {
            work(&samplers);
            samplers.update(|state| state.running -= 1);
        });
        if let Err(error) = spawned {
            self.send(Message::Failed(format!("cannot start a thread: {error}")));
        }
    }

    fn note_started(&self) {
        self.update(|state| state.starting -= 1);
    }

    /// Starts a thread for each source that a search has found. Returns whether there were any.
    fn start_sources(self: &Arc<Self>, found: Result<Vec<Source>, String>) -> bool {
        let sources = match found {
            Ok(sources) => sources,
            Err(error) => {
                self.send(Message::Failed(error));
                return false;
            }
        };
        let has_found = !sources.is_empty();
        for (number, source) in sources.into_iter().enumerate() {
            // This message waits for room, since the collector numbers the sources by counting.
            let _ = self.messages.send(Message::Found(source.device.clone()));
            self.spawn(move |samplers| samplers.sample(number, source));
        }
        has_found
    }

    /// Reads a source at each period, and once more after it is told to stop.
    fn sample(&self, number: usize, mut source: Source) {
        let period = self.sampling.period.max(source.min_period);
        let mut counters = FxHashMap::<_, Counter>::default();
        let mut due = Instant::now();
        let mut last_failure = None;
        let mut is_first = true;
        let mut is_last = false;
        loop {
            let mut sample = Sample {
                time: now(),
                readings: Vec::new(),
            };
            if let Err(error) = (source.read)(&mut sample)
                && last_failure.as_ref() != Some(&error)
            {
                last_failure = Some(error.clone());
                self.send(Message::Failed(error));
            }
            let groups = self.sampling.groups;
            sample
                .readings
                .retain(|reading| groups.has(reading.measure.about().group));
            for reading in &mut sample.readings {
                if reading.measure.about().is_counter {
                    let counter = counters.entry((reading.measure, reading.link)).or_default();
                    reading.raw = counter.advance(reading.raw, reading.bits);
                }
            }
            self.send(Message::Sampled(source.device.vendor, number, sample));
            if is_first {
                self.note_started();
                is_first = false;
            }
            if is_last {
                break;
            }
            // A period that was missed is not made up for.
            due = (due + period).max(Instant::now());
            let pause = due.saturating_duration_since(Instant::now());
            is_last = self.wait(pause, |state| state.stop);
        }
    }
}
