//! Traces NVIDIA GPUs through CUPTI. Its callbacks tie each call to an id (`callbacks`, `calls`),
//! and its activity buffers give the device's work (`buffers`, `activity`).

mod activity;
mod batch;
mod buffers;
mod callbacks;
mod calls;
mod capture;
mod clock;
mod cupti;
mod devices;
mod graphs;
mod layout;
mod nodes;
mod sender;
mod subscription;
mod text;
mod watchdog;

use std::time::Duration;

use monitor_vendor::locate;
use monitor_wire::cupti::{Selection, version_name};
use monitor_wire::env;
use monitor_wire::loss::Loss;

use self::cupti::Cupti;
pub(crate) use self::cupti::serialize;
use self::devices::Driver;
use self::subscription::{CUPTI, set_tracing, tracing_cupti};
use crate::worker::Source;
use crate::{link, notices, unfinished};

/// How often finished records are fetched. It bounds their age, and what a killed process loses.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// The devices cannot be asked for until `cuInit` returns, and a short program exits soon after.
const DEVICE_RETRY: Duration = Duration::from_millis(10);
const DEVICE_QUICK_RETRIES: u32 = 1000;
/// How many polls a record may be overdue. That is ten seconds, because a kernel that runs on
/// another device can hold finished ones back for a while.
const MAX_OVERDUE_POLLS: u64 = 100;

struct Nvidia {
    /// Kept until the devices have been described.
    driver: Option<Driver>,
    polls: u32,
    overdue_polls: u64,
    has_unknown_loss: bool,
    rate: batch::Rate,
    unfinished: unfinished::Reporter,
}

/// Starts tracing, or posts the reason why not.
pub(crate) fn start() -> impl Source {
    let driver = Driver::mapped();
    match trace(driver.as_ref().and_then(Driver::version)) {
        Ok(version) => {
            set_tracing(true);
            notices::tracing(&format!("CUPTI {}", version_name(version)));
        }
        Err(reason) => notices::staying_out(&reason),
    }
    Nvidia {
        driver,
        polls: 0,
        overdue_polls: 0,
        has_unknown_loss: false,
        rate: batch::Rate::new(),
        unfinished: unfinished::Reporter::default(),
    }
}

/// Subscribes to CUPTI and turns its records and callbacks on. Returns its version.
fn trace(driver_version: Option<u32>) -> Result<u32, String> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let selection = Selection::parse(&variable(env::KINDS), &variable(env::FIELDS))
        .map_err(|error| error.to_string())?;
    let layer = variable(env::LAUNCH_LAYER).parse().unwrap_or_default();

    let subscribed = Cupti::subscribe(locate::libcupti(driver_version)?, callbacks::on_callback)?;
    let cupti = CUPTI.get_or_init(|| subscribed);
    let started = activity::start(cupti, &selection).and_then(|()| callbacks::follow(cupti, layer));
    if started.is_err() {
        // Leave CUPTI to other profilers.
        cupti.unsubscribe(selection.kinds());
    }
    started.map(|()| cupti.version)
}

impl Nvidia {
    fn collect(&mut self, exiting: bool) {
        if self.driver.as_ref().is_some_and(Driver::describe_devices) {
            self.driver = None;
            notices::deliver();
        }
        let Some(cupti) = tracing_cupti() else { return };
        // A forced flush would give a running kernel's record away without its end, for good.
        if let Err(error) = cupti.flush(exiting) {
            self.record_unknown_loss(&error);
        }
        self.rate.update();
        self.unfinished.report(buffers::oldest());
        match cupti.dropped() {
            Ok(0) => {}
            Ok(records) => link::count(Loss::Vendor, records),
            Err(error) => self.record_unknown_loss(&error),
        }
        if watchdog::is_record_overdue(exiting) {
            self.overdue_polls += 1;
        } else {
            self.overdue_polls = 0;
        }
        let allowed = if exiting { 0 } else { MAX_OVERDUE_POLLS };
        if self.overdue_polls > allowed {
            self.record_unknown_loss("kernels ran but CUPTI delivered no record of them; another tool may have taken over its buffers");
        }
    }

    fn record_unknown_loss(&mut self, cause: &str) {
        notices::warn(cause);
        if !self.has_unknown_loss {
            self.has_unknown_loss = true;
            link::count(Loss::VendorUnknown, 1);
        }
    }
}

impl Source for Nvidia {
    fn poll(&mut self) -> Duration {
        self.collect(false);
        self.polls = self.polls.saturating_add(1);
        if self.driver.is_some() && self.polls < DEVICE_QUICK_RETRIES {
            DEVICE_RETRY
        } else {
            FLUSH_PERIOD
        }
    }

    fn finish(&mut self) {
        self.collect(true);
    }
}
