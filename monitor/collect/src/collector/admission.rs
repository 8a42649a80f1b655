//! Decides which processes to watch, from what discovery reports and from the hooks that connect.
//!
//! Any look at a process may block, so the looks are taken on other threads.

use std::os::fd::AsFd;
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_wire::loss::Reason;
use rustc_hash::FxHashMap;

use super::{BUSY_FOR, Collector};
use crate::discovery::Event;
use crate::found::Found;
use crate::listener::{Arrival, Connection, Peer};
use crate::pool::{Pool, Task};
use crate::scope::Scope;
use crate::target::{self, Target};
use crate::watched::{ANSWER_WAIT, WARN_AFTER, Watched};
use crate::{clock, identity, peer};

/// Most forked children run another program at once, and are not worth probing before they have.
const FORK_WAIT: Duration = Duration::from_millis(200);
const MAX_PROCESSES_PER_USER: usize = 1024;
/// Further hooks of that user are hung up on, and connect again later.
const MAX_UNIDENTIFIED_PER_USER: usize = 256;

/// The processes that are being looked at, to decide whether to watch them.
pub(super) struct Candidates {
    /// A search of all processes takes a while, and a hook's program must not wait for that. So
    /// each kind of look has its own threads.
    search_pool: Pool,
    peer_pool: Pool,
    searches: FxHashMap<i32, Search>,
    /// In the order in which they came.
    hooks: Vec<(Peer, Task<Identified>)>,
}

/// A look for GPU libraries in a process.
struct Search {
    task: Task<Option<Found>>,
    /// Whether it has mapped something since, which this look may miss.
    must_repeat: bool,
    /// The age of the task at which to check that its process is still there.
    next_check: Duration,
}

/// Who made a connection.
enum Identified {
    Process(Box<Found>, Arrival),
    Gone,
    /// It is out of the scope, or has not said hello.
    Unwelcome,
}

impl Candidates {
    pub(super) fn new() -> Self {
        Self {
            search_pool: Pool::new("search"),
            peer_pool: Pool::new("peers"),
            searches: FxHashMap::default(),
            hooks: Vec::new(),
        }
    }

    /// Whether a hook's program is waiting for a look that should soon be over.
    pub(super) fn has_waiting_hook(&self) -> bool {
        self.hooks.iter().any(|(_, task)| task.age() < ANSWER_WAIT)
    }

    /// Whether a search should soon be over.
    pub(super) fn is_searching(&self) -> bool {
        self.searches
            .values()
            .any(|search| search.task.age() < ANSWER_WAIT)
    }

    pub(super) fn clear(&mut self) {
        self.searches.clear();
        self.hooks.clear();
    }
}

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
                Event::Mapped(pid) => self.inspect(pid, now),
                Event::Fork { child, parent } => {
                    if self.may_have_unused_driver(parent) && self.scope.may_cover(child) {
                        self.forks.insert(child, now + FORK_WAIT);
                    }
                }
            }
        }
        let due: Vec<_> = self.forks.extract_if(|_, due| *due <= now).collect();
        for (pid, _) in due {
            self.inspect(pid, now);
        }
        self.finish_searches(now);
        self.candidates.search_pool.maintain();
    }

    /// Whether a child of `pid` could use GPU libraries that it inherits. A driver that is in use
    /// does not survive a fork, so a data loader's workers need no probes.
    fn may_have_unused_driver(&self, pid: i32) -> bool {
        match self.processes.get(pid) {
            Some(process) if !process.has_called => true,
            _ => self.forks.contains_key(&pid) || self.candidates.searches.contains_key(&pid),
        }
    }

    /// Has what is new in `pid` probed if it is watched, and otherwise has it searched.
    fn inspect(&mut self, pid: i32, now: BootTime) {
        if let Some(process) = self.processes.get_mut(pid) {
            process.ask_for_probes();
            self.busy_until = now + BUSY_FOR;
        } else if let Some(search) = self.candidates.searches.get_mut(&pid) {
            search.must_repeat = true;
        } else if self.scope.may_cover(pid)
            && let Some(user) = identity::owner(pid)
        {
            let scope = self.scope.clone();
            let pool = &self.candidates.search_pool;
            let search = Search {
                task: pool.spawn(user, move || find_gpu_user(pid, &scope)),
                must_repeat: false,
                next_check: WARN_AFTER,
            };
            self.candidates.searches.insert(pid, search);
        }
    }

    /// Watches the processes in which a search has found a GPU library.
    fn finish_searches(&mut self, now: BootTime) {
        let mut finished = Vec::new();
        self.candidates.searches.retain(|&pid, search| {
            if let Some(found) = search.task.take() {
                finished.push((pid, found, search.must_repeat));
                return false;
            }
            if search.task.age() < search.next_check {
                return true;
            }
            search.next_check += WARN_AFTER;
            let is_there = identity::owner(pid).is_some();
            if is_there {
                self.shared.warn(
                    "a process's files in /proc do not answer, so it is recorded only if it has \
                     the hook; look for a file server that is down",
                );
            }
            is_there
        });
        for (pid, found, must_repeat) in finished {
            let is_watched = found.is_some_and(|found| self.watch(found, now));
            if is_watched || must_repeat {
                self.inspect(pid, now);
            }
        }
    }

    /// Serves the hooks that have connected, once it is known whose they are.
    pub(super) fn welcome_hooks(&mut self, now: BootTime) {
        let Some(listener) = &mut self.listener else {
            return;
        };
        for connection in listener.poll(now, |peer| self.scope.may_cover(peer.pid)) {
            self.identify(connection);
        }
        for (peer, task) in std::mem::take(&mut self.candidates.hooks) {
            // A process's later connection replaces its earlier one, so their order must be kept.
            let mut earlier = self.candidates.hooks.iter();
            let process = self.processes.get(peer.pid);
            let is_next = earlier.all(|(other, _)| other.pid != peer.pid)
                && !process.is_some_and(Watched::owes_welcome);
            match is_next.then(|| task.take()).flatten() {
                Some(Identified::Process(found, arrival)) => self.serve(*found, arrival, now),
                Some(Identified::Unwelcome) => {}
                None if task.age() < WARN_AFTER => self.candidates.hooks.push((peer, task)),
                Some(Identified::Gone) | None => self.record_unserved_hook(),
            }
        }
        self.candidates.peer_pool.maintain();
    }

    fn identify(&mut self, connection: Connection) {
        let peer = connection.peer;
        let hooks = &mut self.candidates.hooks;
        let of_user = hooks.iter().filter(|(other, _)| other.uid == peer.uid);
        if of_user.count() >= MAX_UNIDENTIFIED_PER_USER {
            return;
        }
        let scope = self.scope.clone();
        let accepted = clock::now();
        let task = self.candidates.peer_pool.spawn(peer.uid, move || {
            let Some(arrival) = connection.read_hello().filter(|_| scope.welcomes(peer)) else {
                return Identified::Unwelcome;
            };
            match peer::identify(arrival.socket.as_fd(), peer, accepted) {
                Some(found) => Identified::Process(Box::new(found), arrival),
                None => Identified::Gone,
            }
        });
        hooks.push((peer, task));
    }

    fn serve(&mut self, found: Found, arrival: Arrival, now: BootTime) {
        let pid = found.row.id.pid;
        if self.watch(found, now)
            && let Some(process) = self.processes.get_mut(pid)
        {
            process.connect(arrival, now, &mut self.shared);
            self.busy_until = now + BUSY_FOR;
        } else {
            self.record_unserved_hook();
        }
    }

    fn record_unserved_hook(&mut self) {
        self.shared.warn(
            "a hook's process had ended, is over its user's quota or is outside the monitor's pid \
             namespace, so it is not recorded",
        );
        self.record_loss(Reason::ProcessNotFound, None);
    }

    /// Starts to watch a process, unless its user has too many. Returns whether it is watched.
    fn watch(&mut self, found: Found, now: BootTime) -> bool {
        let pid = found.row.id.pid;
        if let Some(known) = self.processes.get(pid) {
            if known.id() == found.row.id {
                return true;
            }
            // The pid has gone from one of the two to the other since the start of this tick.
            if identity::holds_its_pid(known.pidfd.as_fd()) {
                return false;
            }
            self.drain(now);
            self.forget(pid, true);
        }
        let uid = found.uid;
        if uid != 0 && self.processes.count_of_user(uid) >= MAX_PROCESSES_PER_USER {
            self.shared.warn(&format!(
                "user {uid} has {MAX_PROCESSES_PER_USER} GPU processes already, so further ones \
                 are not watched"
            ));
            return false;
        }
        let process = Watched::new(found, now, &mut self.shared);
        self.processes.insert(pid, process);
        true
    }
}

/// The process `pid`, if it is in the scope and maps a vendor's library. It may block.
fn find_gpu_user(pid: i32, scope: &Scope) -> Option<Found> {
    if !scope.covers(pid) {
        return None;
    }
    let libraries = target::libraries_of(pid);
    if libraries.iter().all(|(_, target)| *target == Target::Hook) {
        return None;
    }
    Found::of(pid)
}
