//! Notices the processes that map a GPU library, whether or not a hook ever loads in them.

mod sideband;

use std::time::Duration;

use monitor_core::ids::BootTime;
use rustc_hash::FxHashMap;

use self::sideband::Sideband;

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
    /// Covers the programs that the calling thread starts from now on.
    pub(crate) fn of_children(now: BootTime) -> Self {
        let sideband = Sideband::of_children()
            .inspect_err(|error| tracing::debug!("searching /proc for want of perf records: {error}"))
            .ok();
        Self { sideband, must_scan: false, next_scan: now }
    }

    /// What has happened since the last call, in the order of [`Event`]'s variants.
    pub(crate) fn poll(&mut self, now: BootTime) -> Vec<Event> {
        let mut events = Vec::new();
        self.must_scan |= !self.sideband.as_ref().is_some_and(|sideband| sideband.drain(&mut events));
        if self.must_scan && now >= self.next_scan {
            (self.must_scan, self.next_scan) = (false, now + SCAN_PERIOD);
            events.extend(descendants().into_iter().map(Event::Mapped));
        }
        events.sort_unstable();
        events.dedup();
        events
    }
}

/// Whether the monitor started `pid`, directly or not.
pub(crate) fn is_descendant(pid: i32) -> bool {
    descends(pid, |pid| Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.ppid))
}

fn descendants() -> Vec<i32> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let parents: FxHashMap<_, _> =
        processes.filter_map(|process| Some((process.pid, process.stat().ok()?.ppid))).collect();
    parents.keys().copied().filter(|pid| descends(*pid, |pid| parents.get(&pid).copied())).collect()
}

fn descends(pid: i32, parent: impl Fn(i32) -> Option<i32>) -> bool {
    // Bounded, because pid reuse during the walk could make a cycle.
    std::iter::successors(parent(pid), |pid| parent(*pid))
        .take(1024)
        .any(|ancestor| ancestor == std::process::id() as i32)
}
