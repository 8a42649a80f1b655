//! Decides which processes to watch, from what discovery reports and from the hooks that connect.

use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_wire::loss::Reason;

use super::{BUSY_FOR, Collector};
use crate::discovery::Event;
use crate::maps::{self, Code};
use crate::target::Target;
use crate::watched::Watched;

/// Most forked children run another program at once, and are not worth probing before they have.
const FORK_WAIT: Duration = Duration::from_millis(200);
const MAX_PROCESSES_PER_USER: usize = 1024;

impl Collector {
    /// Acts on the execs, mappings and forks since the last call.
    pub(super) fn discover(&mut self, now: BootTime) {
        let events = match &mut self.discovery {
            Some(discovery) => discovery.poll(now),
            None => Vec::new(),
        };
        for event in events {
            match event {
                Event::Exec(pid) => {
                    if let Some(process) = self.processes.get_mut(pid) {
                        process.exec(now, &mut self.shared);
                    }
                }
                Event::Mapped(pid) => {
                    if self.processes.get(pid).is_some() || self.scope.covers(pid) {
                        self.inspect(pid, false, now);
                    }
                }
                Event::Fork { child, parent } => {
                    if self.has_unused_driver(parent) && self.scope.covers(child) {
                        self.forks.insert(child, now + FORK_WAIT);
                    }
                }
            }
        }
        let due: Vec<_> = self.forks.extract_if(|_, due| *due <= now).collect();
        for (pid, _) in due {
            self.inspect(pid, false, now);
        }
    }

    /// Whether a child of `pid` could use the GPU libraries that it inherits. A driver that is in
    /// use does not survive a fork, so a data loader's workers need no probes.
    fn has_unused_driver(&self, pid: i32) -> bool {
        self.forks.contains_key(&pid)
            || self
                .processes
                .get(pid)
                .is_some_and(|process| !process.has_called)
    }

    /// Serves the hooks that have connected since the last call.
    pub(super) fn welcome_hooks(&mut self, now: BootTime) {
        let Some(listener) = &mut self.listener else {
            return;
        };
        let arrivals = listener.poll(now, |peer| self.scope.welcomes(peer));
        for arrival in arrivals {
            let pid = arrival.peer.pid;
            self.inspect(pid, true, now);
            if let Some(process) = self.processes.get_mut(pid) {
                process.connect(arrival, now, &mut self.shared);
            } else {
                self.shared.warn(
                    "a hook's process had ended, is over its user's quota or is outside the \
                     monitor's pid namespace, so it is not recorded",
                );
                self.record_loss(Reason::ProcessNotFound, None);
            }
        }
    }

    /// Watches `pid` if it has a hook or maps a vendor's library, and probes what is new in it.
    fn inspect(&mut self, pid: i32, has_hook: bool, now: BootTime) {
        let libraries = if self.shared.probes.is_ok() {
            libraries_of(pid)
        } else {
            Vec::new()
        };
        let uses_gpu = has_hook || libraries.iter().any(|(_, target)| *target != Target::Hook);
        if uses_gpu && self.processes.get(pid).is_none() {
            self.watch(pid, now);
        }
        let Some(process) = self.processes.get_mut(pid) else {
            return;
        };
        process.probe(&libraries, &mut self.shared);
        if let Some(watch) = process.watch() {
            self.processes.set_watch(pid, watch);
        }
        self.busy_until = now + BUSY_FOR;
    }

    /// Starts to watch a process, unless it is gone or its user has too many.
    fn watch(&mut self, pid: i32, now: BootTime) {
        let Some(process) = Watched::new(pid, now, &self.shared) else {
            return;
        };
        let uid = process.uid;
        if uid != 0 && self.processes.count_of_user(uid) >= MAX_PROCESSES_PER_USER {
            self.shared.warn(&format!(
                "user {uid} has {MAX_PROCESSES_PER_USER} GPU processes already, so further ones \
                 are not watched"
            ));
            return;
        }
        self.processes.insert(pid, process);
    }
}

/// The mappings of a process that the probes are interested in.
fn libraries_of(pid: i32) -> Vec<(Code, Target)> {
    let mut libraries = Vec::new();
    for code in maps::code_of(pid).unwrap_or_default() {
        if let Some(target) = Target::of(&code.path) {
            libraries.push((code, target));
        }
    }
    libraries
}
