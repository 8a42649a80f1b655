//! Samples the devices' sensors and counters. Each device has a thread of its own, so one that
//! hangs holds up neither the rings nor the other devices.

mod amd;
mod nvidia;
mod samplers;
mod source;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::rows::Metric;
use monitor_core::telemetry::Groups;
use monitor_wire::api::Vendor;
use monitor_wire::loss::Reason;
use rustc_hash::FxHashMap;

use self::samplers::{Message, Samplers};
use self::source::Sample;
use crate::shared::Shared;

/// Ten seconds of eight devices at 50 Hz.
const MAX_WAITING: usize = 4096;
/// How long the end of a recording waits for the last samples, which complete the counters' totals.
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

/// What the collector knows of a source.
struct Known {
    device: Option<u32>,
    heard: BootTime,
}

/// The collector's end of the sampling threads.
pub(crate) struct Telemetry {
    samplers: Arc<Samplers>,
    messages: Receiver<Message>,
    period: Duration,
    sources: FxHashMap<Vendor, Vec<Known>>,
}

impl Telemetry {
    pub(crate) fn start(sampling: Sampling, sysfs: PathBuf) -> Self {
        let (sender, messages) = sync_channel(MAX_WAITING);
        let samplers = Samplers::new(sampling, sender);
        samplers.start_search(move || Ok(amd::find(&sysfs)));
        samplers.start_search(move || nvidia::find(sampling.groups));
        Self {
            samplers,
            messages,
            period: sampling.period,
            sources: FxHashMap::default(),
        }
    }

    /// Waits a moment for each source's first sample.
    pub(crate) fn await_first(&self) {
        self.samplers.await_started(FIRST_SAMPLE_WAIT);
    }

    /// Has each source read once more, and waits a moment for those samples.
    pub(crate) fn finish(&self) {
        self.samplers.stop();
        self.samplers.await_stopped(LAST_SAMPLE_WAIT);
    }

    /// Turns the waiting samples into rows. Those of a process are kept only if `watched` knows it.
    pub(crate) fn drain(
        &mut self,
        now: BootTime,
        shared: &mut Shared,
        watched: impl Fn(u32) -> Option<ProcessId>,
    ) {
        for message in self.messages.try_iter().take(MAX_WAITING) {
            match message {
                Message::Found(device) => {
                    let sources = self.sources.entry(device.vendor).or_default();
                    let device = shared.devices.index(device, &mut shared.rows.devices);
                    sources.push(Known { device, heard: now });
                }
                Message::Failed(error) => shared.warn(&format!("telemetry: {error}")),
                Message::Sampled(vendor, number, sample) => {
                    if let Some(sources) = self.sources.get_mut(&vendor)
                        && let Some(known) = sources.get_mut(number)
                    {
                        known.heard = now;
                        add_rows(
                            sample,
                            vendor,
                            known.device,
                            &watched,
                            &mut shared.rows.metrics,
                        );
                    }
                }
            }
        }
        self.warn_of_overdue(now, shared);
        let dropped = self.samplers.take_dropped();
        if dropped > 0 {
            shared.record_loss(now, None, Reason::SamplesNotTaken, Some(dropped));
        }
    }

    fn warn_of_overdue(&mut self, now: BootTime, shared: &mut Shared) {
        for (vendor, sources) in &mut self.sources {
            for known in sources {
                if now.since(known.heard) > self.period + OVERDUE {
                    known.heard = now;
                    shared.warn(&format!(
                    "telemetry: {} device {} does not answer; its samples are missing until it does",
                    vendor.as_str(),
                    known.device.unwrap_or_default()
                ));
                }
            }
        }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.samplers.stop();
    }
}

fn add_rows(
    sample: Sample,
    vendor: Vendor,
    device: Option<u32>,
    watched: impl Fn(u32) -> Option<ProcessId>,
    rows: &mut Vec<Metric>,
) {
    for reading in sample.readings {
        let process = reading.pid.and_then(&watched);
        if reading.pid.is_some() && process.is_none() {
            continue;
        }
        let about = reading.measure.about();
        rows.push(Metric {
            time: sample.time,
            vendor: Some(vendor),
            device,
            process,
            metric: about.name,
            link: reading.link,
            value: reading.value(),
            unit: about.unit,
        });
    }
}
