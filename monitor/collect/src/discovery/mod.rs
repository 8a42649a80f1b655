//! Notices the processes that map a GPU library, whether or not a hook ever loads in them.

mod perf_events;

use std::time::Duration;

use monitor_core::ids::BootTime;

pub(crate) use self::perf_events::PerfMmapEvents;

/// How often `/proc` is searched where there are no perf records, or while they are being lost.
const SCAN_PERIOD: Duration = Duration::from_millis(400);

/// Something that a process did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    /// It runs another program now.
    Exec(i32),
    /// It may have mapped a library of interest.
    Mapped(i32),
    /// It was forked, and has its parent's libraries.
    Fork { child: i32, parent: i32 },
}

/// Follows the kernel's perf records, and searches `/proc` where those fall short.
pub(crate) struct Discovery {
    perf_events: Option<PerfMmapEvents>,
    must_scan: bool,
    next_scan: BootTime,
}

impl Discovery {
    /// With `scan`, the processes that are already running are looked at too.
    pub(crate) fn start(now: BootTime, scan: bool) -> Self {
        let perf_events = PerfMmapEvents::open()
            .inspect_err(|error| {
                tracing::debug!("searching /proc for want of perf records: {error}");
            })
            .ok();
        Self {
            perf_events,
            must_scan: scan,
            next_scan: now,
        }
    }

    /// What has happened on the host since the last call, in the order of [`Event`]'s variants.
    pub(crate) fn poll(&mut self, now: BootTime) -> Vec<Event> {
        let mut events = Vec::new();
        let is_complete = match &self.perf_events {
            Some(perf_events) => perf_events.drain(&mut events),
            None => false,
        };
        self.must_scan |= !is_complete;
        if self.must_scan && now >= self.next_scan {
            self.must_scan = false;
            self.next_scan = now + SCAN_PERIOD;
            let processes = procfs::process::all_processes()
                .into_iter()
                .flatten()
                .flatten();
            events.extend(processes.map(|process| Event::Mapped(process.pid)));
        }
        events.sort_unstable();
        events.dedup();
        events
    }
}
