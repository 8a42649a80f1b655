//! NVIDIA: CUPTI's callbacks tie calls to ids, and its activity buffers give the device's work.

mod activity;
mod batch;
mod buffers;
mod calls;
mod clock;
mod cupti;
mod devices;
mod graphs;
mod nodes;
mod watchdog;

use std::ffi::c_char;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use monitor_vendor::{cupti as ffi, locate};
use monitor_wire::cupti::{Selection, version_name};
use monitor_wire::env;
use monitor_wire::loss::Loss;
use monitor_wire::record::MAX_NAME_BYTES;

use self::cupti::Cupti;
pub(crate) use self::cupti::serialize;
use self::devices::Driver;
use crate::worker::Source;
use crate::{link, notices, unfinished};

/// How often finished records are fetched. It bounds their age, and what a killed process loses.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// The devices cannot be asked for until `cuInit` returns, and a short program exits soon after.
const DEVICE_RETRY: Duration = Duration::from_millis(10);
const DEVICE_QUICK_RETRIES: u32 = 1000;
/// Ten seconds: a kernel that runs on another device can hold finished ones back for a while.
const MAX_POLLS_OWED: u64 = 100;

static CUPTI: OnceLock<Cupti> = OnceLock::new();
/// Whether CUPTI may be called. It finalises itself after a fatal error.
static TRACING: AtomicBool = AtomicBool::new(false);

struct Nvidia {
    /// Kept until the devices have been described.
    driver: Option<Driver>,
    polls: u32,
    polls_owed: u64,
    has_unknown_loss: bool,
    rate: batch::Rate,
    unfinished: unfinished::Reporter,
}

/// Starts tracing, or posts the reason why not.
pub(crate) fn start() -> impl Source {
    let driver = Driver::mapped();
    match trace(driver.as_ref().and_then(Driver::version)) {
        Ok(version) => {
            TRACING.store(true, Ordering::Release);
            notices::tracing(&format!("CUPTI {}", version_name(version)));
        }
        Err(reason) => notices::staying_out(&reason),
    }
    Nvidia {
        driver,
        polls: 0,
        polls_owed: 0,
        has_unknown_loss: false,
        rate: batch::Rate::new(),
        unfinished: unfinished::Reporter::default(),
    }
}

fn trace(driver_version: Option<u32>) -> Result<u32, String> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let selection = Selection::parse(&variable(env::KINDS), &variable(env::FIELDS))
        .map_err(|error| error.to_string())?;
    let layer = variable(env::LAUNCH_LAYER).parse().unwrap_or_default();

    let subscribed = Cupti::subscribe(locate::libcupti(driver_version)?, calls::on_callback)?;
    let cupti = CUPTI.get_or_init(|| subscribed);
    let started = activity::start(cupti, &selection).and_then(|()| calls::follow(cupti, layer));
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
            self.admit_unknown_loss(&error);
        }
        self.rate.update();
        self.unfinished.report(buffers::oldest());
        match cupti.dropped() {
            Ok(0) => {}
            Ok(records) => link::count(Loss::Vendor, records),
            Err(error) => self.admit_unknown_loss(&error),
        }
        self.polls_owed = if watchdog::is_owed(exiting) {
            self.polls_owed + 1
        } else {
            0
        };
        if self.polls_owed > if exiting { 0 } else { MAX_POLLS_OWED } {
            self.admit_unknown_loss("kernels ran but CUPTI delivered no record of them; another tool may have taken over its buffers");
        }
    }

    fn admit_unknown_loss(&mut self, cause: &str) {
        notices::warn(cause);
        if !std::mem::replace(&mut self.has_unknown_loss, true) {
            link::count(Loss::VendorUnknown, 1);
        }
    }
}

/// A name of CUPTI's, cut to the longest that is sent.
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
#[inline]
unsafe fn symbol_at<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe {
        std::slice::from_raw_parts(text.cast(), libc::strnlen(text, MAX_NAME_BYTES))
    })
}

fn tracing_cupti() -> Option<&'static Cupti> {
    CUPTI.get().filter(|_| TRACING.load(Ordering::Acquire))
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
