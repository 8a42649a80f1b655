//! Ties discovery, probes and hooks together. It is driven by a timer and never waits for a process.

use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::join::STEP;
use monitor_core::rows::{Loss, Rows};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::devices::Devices;
use crate::discovery::{Discovery, Event};
use crate::listener::{ListenError, Listener, Peer};
use crate::probes::{ProbeOptions, Probes, Target};
use crate::watched::{Shared, Watched};
use crate::{identity, maps, now, usage};

/// The pause between ticks while records flow, and while none do.
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const IDLE_PAUSE: Duration = Duration::from_millis(50);
/// Most forked children run another program at once, and are not worth probing before they have.
const FORK_WAIT: Duration = Duration::from_millis(200);

/// A million launches a second.
const MIN_RECORDS_PER_STEP: u32 = 1 << 19;

/// What to collect, and how.
#[derive(Debug)]
pub struct Options {
    /// Where hooks connect.
    pub socket: PathBuf,
    /// How to probe, or the reason to give for not probing.
    pub probes: Result<ProbeOptions, String>,
    /// The reason to give for a process whose hook does not load.
    pub no_hook: String,
    /// The size that a hook's ring is expected to have.
    pub ring_bytes: u32,
    /// The root of sysfs.
    pub sysfs: PathBuf,
}

/// Watches the programs that this process starts, and their descendants.
pub struct Collector {
    socket: PathBuf,
    listener: Listener,
    discovery: Option<Discovery>,
    shared: Shared,
    processes: FxHashMap<i32, Watched>,
    pid_of_watch: FxHashMap<u32, i32>,
    /// Forked children that may use their parent's libraries, and when to look at them.
    forks: FxHashMap<i32, BootTime>,
    next_step: BootTime,
    busy_until: BootTime,
}

impl Collector {
    /// Starts listening, and loads the probes if it may.
    pub fn new(options: Options) -> Result<Self, ListenError> {
        let now = now();
        let listener = Listener::bind(&options.socket)?;
        let probes =
            options.probes.and_then(|options| Probes::load(options).map_err(|error| error.to_string()));
        Ok(Self {
            socket: options.socket,
            listener,
            // Without probes, nothing can be learnt of a process whose hook does not call.
            discovery: probes.is_ok().then(|| Discovery::start(now)),
            shared: Shared {
                probes,
                no_hook: options.no_hook,
                records_per_step: (options.ring_bytes / 32).max(MIN_RECORDS_PER_STEP),
                devices: Devices::new(options.sysfs),
                rows: Rows::default(),
                warned: FxHashSet::default(),
            },
            processes: FxHashMap::default(),
            pid_of_watch: FxHashMap::default(),
            forks: FxHashMap::default(),
            next_step: now + STEP,
            busy_until: now + Duration::from_secs(1),
        })
    }

    /// Why there are no probes, if there are none.
    pub fn probe_failure(&self) -> Option<&str> {
        self.shared.probes.as_ref().err().map(String::as_str)
    }

    /// Does what is due, and returns how long to pause before the next tick.
    pub fn tick(&mut self) -> Duration {
        // Looked at before the rings, so that all of a dead process's records are read first.
        let ended = self.ended();
        self.drain(now());
        for pid in ended {
            self.forget(pid, true);
        }
        self.discover(now());
        self.welcome_hooks(now());

        let now = now();
        if now >= self.next_step {
            // After a long attach, the rings hold the counterparts of rows that would now seem overdue.
            self.drain(now);
            self.next_step = now + STEP;
            self.processes.values_mut().for_each(|process| process.step(now, &mut self.shared));
        }
        if now < self.busy_until { BUSY_PAUSE } else { IDLE_PAUSE }
    }

    /// Adds a row for each call that is open now, and the monitor's own cost.
    pub fn sample(&mut self) {
        let now = now();
        if let Ok(probes) = &self.shared.probes {
            let wait = |event: monitor_ebpf::CallEvent| {
                self.processes.get(self.pid_of_watch.get(&event.watch)?)?.wait(&event, now)
            };
            self.shared.rows.waits.extend(probes.open_calls().filter_map(wait));
        }
        self.shared.rows.metrics.extend(usage::sample(now));
    }

    /// The rows that are ready.
    pub fn take_rows(&mut self) -> Rows {
        std::mem::take(&mut self.shared.rows)
    }

    /// Stops watching, and returns the last rows. The process is expected to exit soon after.
    pub fn finish(mut self) -> Rows {
        if let Ok(probes) = &self.shared.probes {
            probes.prepare_exit();
        }
        self.tick();
        self.sample();
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.forget(pid, false);
        }
        self.take_rows()
    }

    fn ended(&self) -> Vec<i32> {
        let mut polls: Vec<_> =
            self.processes.values().map(|process| PollFd::new(&process.pidfd, PollFlags::IN)).collect();
        if polls.is_empty() || rustix::event::poll(&mut polls, Some(&Timespec::default())).unwrap_or(0) == 0 {
            return Vec::new();
        }
        self.processes
            .keys()
            .zip(&polls)
            .filter(|(_, poll)| !poll.revents().is_empty())
            .map(|(pid, _)| *pid)
            .collect()
    }

    fn drain(&mut self, now: BootTime) {
        let (mut any, mut strays) = (false, 0);
        if let Ok(probes) = &mut self.shared.probes {
            probes.drain(|event| {
                any = true;
                match self.pid_of_watch.get(&event.watch).and_then(|pid| self.processes.get_mut(pid)) {
                    Some(process) => process.add_call(event, now),
                    None => strays += 1,
                }
            });
        }
        if strays > 0 {
            let reason = "read after the process had ended";
            self.shared.rows.losses.push(Loss {
                time: now,
                process: None,
                stage: "probes",
                reason,
                count: Some(strays),
            });
        }
        for process in self.processes.values_mut() {
            any |= process.drain(now, false, &mut self.shared);
        }
        if any {
            self.busy_until = now + Duration::from_secs(1);
        }
    }

    fn forget(&mut self, pid: i32, has_ended: bool) {
        if let Some(process) = self.processes.remove(&pid) {
            if let Some(watch) = process.watch() {
                self.pid_of_watch.remove(&watch);
            }
            process.finish(now(), has_ended, &mut self.shared);
        }
    }

    fn discover(&mut self, now: BootTime) {
        for event in self.discovery.as_mut().map(|discovery| discovery.poll(now)).unwrap_or_default() {
            match event {
                Event::Exec(pid) => self
                    .processes
                    .get_mut(&pid)
                    .into_iter()
                    .for_each(|process| process.exec(now, &mut self.shared)),
                Event::Mapped(pid)
                    if self.processes.contains_key(&pid) || identity::is_ours(pid, &self.socket) =>
                {
                    self.inspect(pid, false, now)
                }
                Event::Mapped(_) => {}
                // A driver that is in use does not survive a fork, which spares a data loader's workers.
                Event::Fork { child, parent } => {
                    if self.forks.contains_key(&parent)
                        || self.processes.get(&parent).is_some_and(|parent| !parent.has_called)
                    {
                        self.forks.insert(child, now + FORK_WAIT);
                    }
                }
            }
        }
        for (pid, _) in self.forks.extract_if(|_, due| *due <= now).collect::<Vec<_>>() {
            self.inspect(pid, false, now);
        }
    }

    /// Watches `pid` if it has a hook or maps a vendor's library, and probes what is new in it.
    fn inspect(&mut self, pid: i32, has_hook: bool, now: BootTime) {
        let code =
            if self.shared.probes.is_ok() { maps::code_of(pid).unwrap_or_default() } else { Vec::new() };
        let libraries: Vec<_> =
            code.into_iter().filter_map(|code| Target::of(&code.path).map(|target| (code, target))).collect();
        let process = match self.processes.entry(pid) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if !has_hook && libraries.iter().all(|(_, target)| *target == Target::Hook) => {
                return;
            }
            Entry::Vacant(entry) => match Watched::new(pid, now) {
                Some(process) => entry.insert(process),
                None => return,
            },
        };
        process.probe(&libraries, &mut self.shared);
        self.pid_of_watch.extend(process.watch().map(|watch| (watch, pid)));
        self.busy_until = now + Duration::from_secs(1);
    }

    fn welcome_hooks(&mut self, now: BootTime) {
        let is_welcome = |peer: Peer| {
            peer.uid == rustix::process::geteuid().as_raw() || identity::is_ours(peer.pid, &self.socket)
        };
        for arrival in self.listener.poll(now, is_welcome) {
            let peer = arrival.peer;
            self.inspect(peer.pid, true, now);
            if let Some(process) = self.processes.get_mut(&peer.pid) {
                process.connect(arrival, now, &mut self.shared);
            } else {
                self.shared.warn("a hook's process had ended, or is outside the monitor's pid namespace, so it is not recorded");
                self.shared.rows.losses.push(Loss {
                    time: now,
                    process: None,
                    stage: "hook",
                    reason: "process not found",
                    count: None,
                });
            }
        }
    }
}
