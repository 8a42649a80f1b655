//! Notices the processes that map a GPU library, whether or not a hook ever loads in them.

mod sideband;

use std::time::Duration;

use monitor_core::ids::BootTime;

pub(crate) use self::sideband::Sideband;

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

pub(crate) struct Discovery {
    sideband: Option<Sideband>,
    must_scan: bool,
    next_scan: BootTime,
}

impl Discovery {
    /// With `scan`, the processes that are already running are looked at too.
    pub(crate) fn start(now: BootTime, scan: bool) -> Self {
        let sideband = Sideband::open()
            .inspect_err(|error| {
                tracing::debug!("searching /proc for want of perf records: {error}")
            })
            .ok();
        Self {
            sideband,
            must_scan: scan,
            next_scan: now,
        }
    }

    /// What has happened on the host since the last call, in the order of [`Event`]'s variants.
    pub(crate) fn poll(&mut self, now: BootTime) -> Vec<Event> {
        let mut events = Vec::new();
        self.must_scan |= !self
            .sideband
            .as_ref()
            .is_some_and(|sideband| sideband.drain(&mut events));
        if self.must_scan && now >= self.next_scan {
            (self.must_scan, self.next_scan) = (false, now + SCAN_PERIOD);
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
