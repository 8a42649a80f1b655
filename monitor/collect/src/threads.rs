//! Translates thread ids. A hook reports those of the process's own pid namespace, and the probes
//! report the host's.

use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::rows::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::identity;

const MAX_THREADS: usize = 1 << 14;
/// A process with new threads all the time must not keep the monitor listing them.
const RELIST_AFTER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Threads {
    /// The host's id for each id in the namespace. A thread that ended before it was looked up
    /// maps to itself.
    on_host: FxHashMap<u32, u32>,
    /// The host's ids that have been looked up.
    seen: FxHashSet<u32>,
    listed_at: Option<BootTime>,
}

impl Threads {
    /// The host's id of a thread, or `tid` itself if that cannot be found.
    pub(crate) fn on_host(&mut self, process: &Process, tid: u32, now: BootTime) -> u32 {
        let pid = process.id.pid;
        if process.ns_pid.is_none_or(|own| own == pid) {
            return tid;
        }
        if let Some(known) = self.on_host.get(&tid) {
            return *known;
        }
        if self
            .listed_at
            .is_some_and(|then| now.since(then) < RELIST_AFTER)
        {
            return tid;
        }
        if self.on_host.len() >= MAX_THREADS {
            *self = Self::default();
        }
        self.listed_at = Some(now);
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten();
        for outer in tasks.filter_map(|task| task.file_name().to_str()?.parse::<u32>().ok()) {
            if !self.seen.contains(&outer)
                && let Some(inner) = identity::innermost_id(outer as i32)
            {
                self.seen.insert(outer);
                self.on_host.insert(inner as u32, outer);
            }
        }
        *self.on_host.entry(tid).or_insert(tid)
    }
}
