//! Ties discovery, probes and hooks together. It is driven by a timer and never waits for a process.

use std::path::PathBuf;
use std::time::Duration;

use monitor_core::governor::Budget;
use monitor_core::ids::BootTime;
use monitor_core::join::STEP;
use monitor_core::rows::{Loss, Metric, Presence, Rows, Wait};
use monitor_ebpf::CallEvent;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::devices::Devices;
use crate::discovery::{Discovery, Event};
use crate::listener::{ListenError, Listener};
use crate::probes::{self, ProbeError, ProbeOptions, Probes, Target};
use crate::shared::Shared;
use crate::stacks::Symboliser;
use crate::telemetry::{Sampling, Telemetry};
use crate::watched::Watched;
use crate::{Receipts, Scope, identity, maps, now, usage};

/// The pause between ticks while records flow, while none do, and while there is no process to send any.
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const QUIET_PAUSE: Duration = Duration::from_millis(50);
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// Most forked children run another program at once, and are not worth probing before they have.
const FORK_WAIT: Duration = Duration::from_millis(200);

const DEFAULT_STALL_AFTER: Duration = Duration::from_secs(2);
const MAX_PROCESSES_PER_USER: usize = 1024;
/// Well over a million launches a second.
const MIN_RECORDS_PER_STEP: u32 = 1 << 19;

/// What to collect, and how.
#[derive(Debug)]
pub struct Options {
    /// The processes to watch.
    pub scope: Scope,
    /// Where hooks connect, if anywhere.
    pub socket: Option<PathBuf>,
    /// How to probe, or the reason to give for not probing.
    pub probes: Result<ProbeOptions, String>,
    /// The reason to give for a process whose hook does not load.
    pub no_hook: String,
    /// The size that a hook's ring is expected to have.
    pub ring_bytes: u32,
    /// The root of sysfs.
    pub sysfs: PathBuf,
    /// The devices' telemetry, if any is wanted.
    pub sampling: Option<Sampling>,
}

/// Watches the processes of its scope.
pub struct Collector {
    scope: Scope,
    socket: Option<PathBuf>,
    listener: Option<Listener>,
    is_paused: bool,
    discovery: Option<Discovery>,
    sampling: Option<(Sampling, PathBuf)>,
    telemetry: Option<Telemetry>,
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
        let probes = options
            .probes
            .and_then(|options| Probes::load(options).map_err(|error| error.to_string()));
        let symboliser = probes
            .as_ref()
            .is_ok_and(|probes| probes.options.stacks)
            .then(Symboliser::start);
        let symboliser = symboliser.transpose().unwrap_or_else(|error| {
            tracing::warn!("no stacks are recorded, because a thread cannot be started: {error}");
            None
        });
        let mut collector = Self {
            scope: options.scope,
            socket: options.socket,
            listener: None,
            is_paused: true,
            discovery: None,
            sampling: options
                .sampling
                .map(|sampling| (sampling, options.sysfs.clone())),
            telemetry: None,
            shared: Shared {
                probes,
                no_hook: options.no_hook,
                records_per_step: (options.ring_bytes / 32).max(MIN_RECORDS_PER_STEP),
                budget: None,
                watching_since: now,
                stall_after: DEFAULT_STALL_AFTER,
                devices: Devices::new(options.sysfs),
                receipts: Receipts::default(),
                symboliser,
                rows: Rows::default(),
                warned: FxHashSet::default(),
            },
            processes: FxHashMap::default(),
            pid_of_watch: FxHashMap::default(),
            forks: FxHashMap::default(),
            next_step: now + STEP,
            busy_until: now + Duration::from_secs(1),
        };
        collector.resume()?;
        Ok(collector)
    }

    /// Holds each process's probes to a share of one thread, and returns the cost of a trap that it reckons with.
    /// It must be called before the first tick.
    pub fn limit_overhead(&mut self, share: f64) -> Result<Option<f64>, ProbeError> {
        let trap_ns = self
            .shared
            .probes
            .as_mut()
            .ok()
            .map(Probes::measure_trap)
            .transpose()?
            .map(|(ns, _)| ns);
        self.shared.budget = trap_ns.map(|trap_ns| Budget { share, trap_ns });
        Ok(trap_ns)
    }

    /// Sets for how long a device with work may finish nothing before its process counts as stalled.
    pub fn set_stall_after(&mut self, limit: Duration) {
        self.shared.stall_after = limit;
    }

    /// Takes all probes off, hangs up on all hooks, and lets go of the devices.
    pub fn pause(&mut self) {
        if !std::mem::replace(&mut self.is_paused, true) {
            (self.listener, self.discovery, self.telemetry) = (None, None, None);
            self.forget_all();
            self.admit_loss("monitor", "paused", None);
        }
    }

    /// Finds the processes again. Their hooks call back within a second.
    pub fn resume(&mut self) -> Result<(), ListenError> {
        if self.is_paused {
            self.listener = self.socket.as_deref().map(Listener::bind).transpose()?;
            // Without probes, nothing can be learnt of a process whose hook does not call.
            self.discovery = self
                .shared
                .probes
                .is_ok()
                .then(|| Discovery::start(now(), !matches!(self.scope, Scope::Descendants(_))));
            self.telemetry = self
                .sampling
                .clone()
                .map(|(sampling, sysfs)| Telemetry::start(sampling, sysfs));
            (self.is_paused, self.shared.watching_since) = (false, now());
        }
        Ok(())
    }

    /// Whether [`Self::pause`] is in force.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Where to say that rows are stored.
    pub fn receipts(&self) -> Receipts {
        self.shared.receipts.clone()
    }

    /// Counts a loss that is no one process's.
    pub fn admit_loss(&mut self, stage: &'static str, reason: &'static str, count: Option<u64>) {
        self.shared.rows.losses.push(Loss {
            time: now(),
            process: None,
            stage,
            reason,
            count,
        });
    }

    /// Marks the recording with whether kernels now run one at a time.
    pub fn mark_serialized(&mut self, is_on: bool) {
        let (metric, value) = (monitor_core::telemetry::SERIALIZED, is_on.into());
        self.shared.rows.metrics.push(Metric {
            time: now(),
            vendor: None,
            device: None,
            process: None,
            metric,
            link: None,
            value,
            unit: "flag",
        });
    }

    /// Waits a moment for each device's first sample, so that counters cover a job from its start.
    pub fn await_first_samples(&self) {
        self.telemetry.iter().for_each(Telemetry::await_first);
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
        if let Some(telemetry) = &mut self.telemetry {
            telemetry.drain(now, &mut self.shared, |pid| {
                self.processes.get(&(pid as i32)).map(Watched::id)
            });
        }
        if now >= self.next_step {
            // After a long attach, the rings hold the counterparts of rows that would now seem overdue.
            self.drain(now);
            self.next_step = now + STEP;
            self.processes
                .values_mut()
                .for_each(|process| process.step(now, &mut self.shared));
            self.shared
                .rows
                .stacks
                .extend(self.shared.symboliser.iter_mut().flat_map(Symboliser::take));
        }
        match self.processes.len() + self.forks.len() {
            _ if now < self.busy_until => BUSY_PAUSE,
            0 => IDLE_PAUSE,
            _ => QUIET_PAUSE,
        }
    }

    /// Adds a row for each call that is open now, and the monitor's own cost.
    pub fn sample(&mut self) {
        let waits = self.waits();
        self.shared.rows.waits.extend(waits);
        self.shared.rows.metrics.extend(usage::sample(now()));
    }

    /// The calls that are open now.
    pub fn waits(&mut self) -> Vec<Wait> {
        let (events, time) = (self.open_events(), now());
        self.processes
            .values_mut()
            .flat_map(|process| process.open_calls(&events))
            .map(|call| Wait { time, call })
            .collect()
    }

    /// Like [`Self::waits`], and also adds the rows of stalls that have begun or ended.
    pub fn check_stalls(&mut self) -> Vec<Wait> {
        let events = self.open_events();
        // A call that has returned meanwhile, and the records that came with that, must be known.
        let time = now();
        self.drain(time);
        let mut waits = Vec::new();
        for process in self.processes.values_mut() {
            let calls = process.open_calls(&events);
            process.log_stall(&calls, time, &mut self.shared);
            waits.extend(calls.into_iter().map(|call| Wait { time, call }));
        }
        waits
    }

    /// The watched processes as they are now.
    pub fn presences(&mut self) -> Vec<Presence> {
        let events = self.open_events();
        let present: Vec<_> = self
            .processes
            .values_mut()
            .map(|process| process.presence(&events, &self.shared))
            .collect();
        // Whoever is shown a stall may kill the job at once, so it must have its row.
        if present.iter().any(|presence| presence.stall.is_some()) {
            self.check_stalls();
        }
        present
    }

    fn open_events(&self) -> Vec<CallEvent> {
        self.shared
            .probes
            .iter()
            .filter(|_| !self.processes.is_empty())
            .flat_map(Probes::open_calls)
            .collect()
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
        self.telemetry.iter().for_each(Telemetry::finish);
        self.tick();
        self.sample();
        self.forget_all();
        self.shared.rows.stacks.extend(
            self.shared
                .symboliser
                .take()
                .into_iter()
                .flat_map(Symboliser::finish),
        );
        self.take_rows()
    }

    fn forget_all(&mut self) {
        self.forks.clear();
        self.drain(now());
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.forget(pid, false);
        }
    }

    fn ended(&self) -> Vec<i32> {
        let mut polls: Vec<_> = self
            .processes
            .values()
            .map(|process| PollFd::new(&process.pidfd, PollFlags::IN))
            .collect();
        if polls.is_empty()
            || rustix::event::poll(&mut polls, Some(&Timespec::default())).unwrap_or(0) == 0
        {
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
                let watch = match event {
                    probes::Event::Call(call) => call.watch,
                    probes::Event::Stack(stack) => stack.watch,
                };
                let process = self
                    .pid_of_watch
                    .get(&watch)
                    .and_then(|pid| self.processes.get_mut(pid));
                match (event, process, &mut self.shared.symboliser) {
                    (probes::Event::Call(call), Some(process), _) => process.add_call(call, now),
                    (probes::Event::Call(_), None, _) => strays += 1,
                    (probes::Event::Stack(stack), Some(process), Some(symboliser)) => {
                        process.add_stack(stack, symboliser, now)
                    }
                    (probes::Event::Stack(_), ..) => {}
                }
            });
        }
        // Probes take a moment to come off, and a pause is on record already.
        if strays > 0 && !self.is_paused {
            self.admit_loss("probes", "read after the process had ended", Some(strays));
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
        for event in self
            .discovery
            .as_mut()
            .map(|discovery| discovery.poll(now))
            .unwrap_or_default()
        {
            match event {
                Event::Exec(pid) => self
                    .processes
                    .get_mut(&pid)
                    .into_iter()
                    .for_each(|process| process.exec(now, &mut self.shared)),
                Event::Mapped(pid)
                    if self.processes.contains_key(&pid) || self.scope.covers(pid) =>
                {
                    self.inspect(pid, false, now)
                }
                Event::Mapped(_) => {}
                // A driver that is in use does not survive a fork, which spares a data loader's workers.
                Event::Fork { child, parent } => {
                    let is_unused = self.forks.contains_key(&parent)
                        || self
                            .processes
                            .get(&parent)
                            .is_some_and(|parent| !parent.has_called);
                    if is_unused && self.scope.covers(child) {
                        self.forks.insert(child, now + FORK_WAIT);
                    }
                }
            }
        }
        for (pid, _) in self
            .forks
            .extract_if(|_, due| *due <= now)
            .collect::<Vec<_>>()
        {
            self.inspect(pid, false, now);
        }
    }

    /// Watches `pid` if it has a hook or maps a vendor's library, and probes what is new in it.
    fn inspect(&mut self, pid: i32, has_hook: bool, now: BootTime) {
        let code = if self.shared.probes.is_ok() {
            maps::code_of(pid).unwrap_or_default()
        } else {
            Vec::new()
        };
        let libraries: Vec<_> = code
            .into_iter()
            .filter_map(|code| Target::of(&code.path).map(|target| (code, target)))
            .collect();
        if !self.processes.contains_key(&pid)
            && (has_hook || libraries.iter().any(|(_, target)| *target != Target::Hook))
        {
            let Some(process) = Watched::new(pid, now, &self.shared) else {
                return;
            };
            if process.uid != 0
                && self
                    .processes
                    .values()
                    .filter(|other| other.uid == process.uid)
                    .count()
                    >= MAX_PROCESSES_PER_USER
            {
                return self.shared.warn(&format!("user {} has {MAX_PROCESSES_PER_USER} GPU processes already, so further ones are not watched", process.uid));
            }
            self.processes.insert(pid, process);
            self.link_relatives(pid);
        }
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        process.probe(&libraries, &mut self.shared);
        self.pid_of_watch
            .extend(process.watch().map(|watch| (watch, pid)));
        self.busy_until = now + Duration::from_secs(1);
    }

    /// Tells the watched ancestors of a new process of it, and it of its children that were found first.
    fn link_relatives(&mut self, pid: i32) {
        let ancestors: Vec<_> = identity::ancestors(pid).collect();
        let is_ancestor = self
            .processes
            .values()
            .any(|other| other.ancestors.contains(&pid));
        for parent in ancestors.iter().chain(is_ancestor.then_some(&pid)) {
            if let Some(parent) = self.processes.get_mut(parent) {
                parent.note_watched_child();
            }
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            process.ancestors = ancestors;
        }
    }

    fn welcome_hooks(&mut self, now: BootTime) {
        let arrivals = self
            .listener
            .as_mut()
            .map(|listener| listener.poll(now, |peer| self.scope.welcomes(peer)));
        for arrival in arrivals.unwrap_or_default() {
            let peer = arrival.peer;
            self.inspect(peer.pid, true, now);
            if let Some(process) = self.processes.get_mut(&peer.pid) {
                process.connect(arrival, now, &mut self.shared);
            } else {
                self.shared.warn("a hook's process had ended, is over its user's quota or is outside the monitor's pid namespace, so it is not recorded");
                self.admit_loss("hook", "process not found", None);
            }
        }
    }
}
