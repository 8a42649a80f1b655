//! One process under watch: its probes, its hook, its join and its row.

mod coverage;
mod identity;
mod messages;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use monitor_core::governor::Governor;
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::join::Join;
use monitor_core::rows::{Call, Loss, Metric, Presence, Process, Range, Source};
use monitor_core::telemetry::NPU_BUSY_TIME;
use monitor_ebpf::{CallEvent, StackEvent};
use monitor_wire::api::Library;
use rustix::process::{Pid, PidfdFlags};

use self::identity::Identity;
use crate::hook::{Hook, Lost};

use crate::listener::Arrival;
use crate::maps::Code;
use crate::probes::{Attachment, Group, Target};
use crate::shared::Shared;
use crate::stacks::{ProcessStacks, Symboliser};
use crate::threads::Threads;

/// A process maps its libraries a moment before its hook loads. That moment gets no row of its own.
const SETTLE: Duration = Duration::from_secs(2);
/// Each costs a ring and a mailbox. Past these, a process gets one more every ten seconds.
const FREE_CONNECTIONS: u64 = 8;
const NPU_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Watched {
    /// Its `time` is when the process was first seen.
    row: Process,
    written: Option<Process>,
    identity: Identity,
    /// Its parent, that one's parent and so on, when it was first seen.
    pub(crate) ancestors: Vec<i32>,
    /// It runs another program now, which has shown no interest in a GPU. Its row is still of the one that did.
    is_dormant: bool,
    pub(crate) uid: u32,
    pub(crate) pidfd: OwnedFd,
    attachment: Option<Attachment>,
    probe_failure: Option<String>,
    hook: Option<Hook>,
    /// The library that traces its device work, or why none does, once the hook has spoken.
    status: Option<Result<String, String>>,
    /// What the hook leaves untraced.
    gap: Option<String>,
    join: Join,
    stacks: ProcessStacks,
    threads: Threads,
    governor: Governor,
    /// When it was first seen, and how often its hook has connected since.
    connections: (BootTime, u64),
    records_this_step: u64,
    pub(crate) has_called: bool,
    /// When its NPU time was last read, if it uses XRT.
    npu_read: Option<BootTime>,
}

impl Watched {
    /// Starts to watch a process, unless it is gone.
    pub(crate) fn new(pid: i32, now: BootTime, shared: &Shared) -> Option<Self> {
        let pidfd = rustix::process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let (row, labels) = crate::identity::describe(pid, now)?;
        let join = Join::new(row.id, now);
        Some(Self {
            identity: Identity::new(labels, row.start < shared.watching_since, now),
            row,
            written: None,
            ancestors: Vec::new(),
            is_dormant: false,
            uid: crate::identity::user(pid)?,
            pidfd,
            attachment: None,
            probe_failure: None,
            hook: None,
            status: None,
            gap: None,
            join,
            stacks: ProcessStacks::default(),
            threads: Threads::default(),
            governor: Governor::new(now),
            connections: (now, 0),
            records_this_step: 0,
            has_called: false,
            npu_read: None,
        })
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.row.id
    }

    pub(crate) fn note_watched_child(&mut self) {
        self.identity.note_watched_child();
    }

    /// The number that the process's probe events carry.
    pub(crate) fn watch(&self) -> Option<u32> {
        self.attachment.as_ref().map(|attachment| attachment.watch)
    }

    /// Probes those of `libraries` that are not probed yet.
    pub(crate) fn probe(&mut self, libraries: &[(Code, Target)], shared: &mut Shared) {
        let Ok(probes) = &mut shared.probes else {
            return;
        };
        if let Some(symboliser) = &mut shared.symboliser {
            // Now, because a short program is gone by the time that its first stack is read.
            self.stacks
                .read_mappings(self.row.id.pid, symboliser, crate::now());
        }
        let attachment = self
            .attachment
            .take()
            .map_or_else(|| probes.admit(self.row.id.pid), Ok);
        let failure = match attachment {
            Ok(attachment) => {
                let attachment = self.attachment.insert(attachment);
                // Under HIP, a probe of HSA would cost a trap and wipe the id of the launch that it is nested in.
                let uses_hip = libraries
                    .iter()
                    .any(|(_, target)| *target == Target::Vendor(Library::Hip));
                if uses_hip {
                    probes.detach_group(attachment, Group::Hsa);
                }
                if libraries
                    .iter()
                    .any(|(_, target)| *target == Target::Vendor(Library::Xrt))
                {
                    self.npu_read.get_or_insert(crate::now());
                }
                let wanted = libraries
                    .iter()
                    .filter(|(_, target)| !uses_hip || *target != Target::Vendor(Library::Hsa));
                let attach = |(code, target): &(Code, Target)| {
                    probes.attach(attachment, code, *target).err()
                };
                wanted.filter_map(attach).reduce(|first, _| first)
            }
            Err(error) => Some(error),
        };
        // A process that ends while it is being probed is no failure of ours.
        if let Some(error) = failure.filter(|_| {
            !crate::maps::code_of(self.row.id.pid)
                .unwrap_or_default()
                .is_empty()
        }) {
            shared.warn(self.probe_failure.insert(error.to_string()));
        }
    }

    /// Serves a hook, in place of any earlier one.
    pub(crate) fn connect(&mut self, arrival: Arrival, now: BootTime, shared: &mut Shared) {
        if self.connections.1 >= FREE_CONNECTIONS + now.since(self.connections.0).as_secs() / 10 {
            return;
        }
        self.connections.1 += 1;
        if self.hook.is_some() {
            self.start_over(now, shared);
        }
        let hook = match Hook::accept(arrival, self.row.id, shared.receipts.clone()) {
            Ok(hook) => self.hook.insert(hook),
            Err(error) => return self.set_status(Err(error.to_string()), shared),
        };
        // Its first calls may be read before its status is.
        self.join.set_traced(true);
        let mailbox = match (&mut shared.probes, &mut self.attachment) {
            (Ok(probes), Some(attachment)) => probes.open_mailbox(attachment),
            _ => Ok(None),
        };
        hook.welcome(
            mailbox
                .inspect_err(|error| shared.warn(&error.to_string()))
                .ok()
                .flatten(),
        );
    }

    /// Notes that the process runs another program. The new one's hook may have come first.
    pub(crate) fn exec(&mut self, now: BootTime, shared: &mut Shared) {
        if self.hook.as_ref().is_none_or(Hook::has_hung_up) {
            self.start_over(now, shared);
        }
    }

    /// The vendor's ids start again in a new program, so nothing may be joined across.
    fn start_over(&mut self, now: BootTime, shared: &mut Shared) {
        self.release_hook(now, true, shared);
        self.join.end_stall(now, &mut shared.rows);
        self.join.finish(&mut shared.rows);
        if self.status.is_some() || self.has_called {
            self.write_row(now, shared);
        }
        self.is_dormant = self.written.is_some();
        (self.join, self.status, self.gap, self.has_called) =
            (Join::new(self.row.id, now), None, None, false);
        self.stacks.forget_program();
        let described = crate::identity::describe(self.row.id.pid, now);
        if let Some((row, labels)) = described.filter(|(row, _)| row.id == self.row.id) {
            self.row = row;
            self.identity = Identity::new(labels, false, now);
        }
    }

    #[inline]
    pub(crate) fn add_call(&mut self, event: &CallEvent, now: BootTime) {
        self.has_called = true;
        if let Some(mut call) = Call::new(self.row.id, Source::Probe, event) {
            call.caller.stack = self.stacks.take(event);
            self.governor.count(
                !call.caller.api.api().class.can_block(),
                1 + u64::from(call.returned.is_some()),
            );
            if call.caller.api.api().class.enqueues() {
                self.identity.note_work();
            }
            self.join.add_call(call, now);
        }
    }

    pub(crate) fn add_stack(
        &mut self,
        event: &StackEvent,
        symboliser: &mut Symboliser,
        now: BootTime,
    ) {
        self.stacks.add(self.row.id, event, symboliser, now);
    }

    /// The calls that it is in, of which `events` are the return-probed ones.
    pub(crate) fn open_calls(&mut self, events: &[CallEvent]) -> Vec<Call> {
        let own = events
            .iter()
            .filter(|event| Some(event.watch) == self.watch());
        let mut calls: Vec<_> = own
            .filter_map(|event| Call::new(self.row.id, Source::Probe, event))
            .collect();
        calls.iter_mut().for_each(|call| self.join.locate(call));
        calls.extend(self.join.open_launches());
        calls
    }

    pub(crate) fn log_stall(&mut self, open_calls: &[Call], now: BootTime, shared: &mut Shared) {
        self.join
            .log_stall(open_calls, now, shared.stall_after, &mut shared.rows);
    }

    pub(crate) fn presence(&mut self, events: &[CallEvent], shared: &Shared) -> Presence {
        let (coverage, coverage_reason) = self.coverage(shared);
        // It may have dropped its privileges since it was found.
        self.uid = crate::identity::user(self.row.id.pid).unwrap_or(self.uid);
        let now = crate::now();
        self.identity.describe(&mut self.row, self.has_called, now);
        let open_calls = self.open_calls(events);
        Presence {
            row: Process {
                coverage,
                coverage_reason,
                ..self.row.clone()
            },
            uid: self.uid,
            was_found_running: self.row.start < shared.watching_since,
            stall: self.join.stall(&open_calls, now, shared.stall_after),
            open_calls,
            outstanding: self.join.outstanding(),
            allocated_bytes: self.join.allocated_bytes(),
        }
    }

    /// Moves on the rows that are ready.
    pub(crate) fn step(&mut self, now: BootTime, shared: &mut Shared) {
        self.govern(now, shared);
        self.join.step(now, &mut shared.rows);
        self.count_losses(now, shared);
        self.sample_npu(now, shared);
        if self.status.is_some() || self.has_called || now.since(self.row.time) >= SETTLE {
            self.write_row(now, shared);
        }
    }

    fn sample_npu(&mut self, time: BootTime, shared: &mut Shared) {
        let Some(read) = self
            .npu_read
            .as_mut()
            .filter(|read| time.since(**read) >= NPU_PERIOD)
        else {
            return;
        };
        *read = time;
        shared.rows.metrics.extend(
            crate::npu::busy_ns(format!("/proc/{}", self.row.id.pid).as_ref()).map(|ns| Metric {
                time,
                vendor: None,
                device: None,
                process: Some(self.row.id),
                metric: NPU_BUSY_TIME,
                link: None,
                value: ns as f64 / 1e9,
                unit: "s",
            }),
        );
    }

    /// Whether its launch probes are off for costing too much.
    fn is_governed(&self) -> bool {
        self.attachment
            .as_ref()
            .is_some_and(|attachment| !attachment.launches_are_on)
    }

    fn govern(&mut self, now: BootTime, shared: &mut Shared) {
        let (Some(budget), Ok(probes), Some(attachment)) =
            (shared.budget, &mut shared.probes, &mut self.attachment)
        else {
            return;
        };
        let is_traced = matches!(self.status, Some(Ok(_)));
        let on = self.governor.decide(budget, is_traced, now);
        if on == attachment.launches_are_on {
            return;
        }
        self.join.excuse_launches(now + Duration::from_secs(1));
        match probes.switch_launches(attachment, on) {
            Err(error) => shared.warn(&error.to_string()),
            Ok(()) if !on && !is_traced => self.lose(
                ("probes", "launches over the overhead budget", None),
                now,
                shared,
            ),
            Ok(()) => {}
        }
    }

    /// Moves on all rows, and takes the probes off.
    pub(crate) fn finish(mut self, now: BootTime, has_ended: bool, shared: &mut Shared) {
        self.release_hook(now, has_ended, shared);
        self.join.end_stall(now, &mut shared.rows);
        self.join.finish(&mut shared.rows);
        if has_ended {
            let status = crate::identity::exit_status(self.row.id, self.pidfd.as_fd());
            self.row.end = Some(now);
            self.row.exit_code = status.and_then(|status| status.code());
            self.row.signal = status.and_then(|status| status.signal());
        }
        self.write_row(now, shared);
        if let (Ok(probes), Some(attachment)) = (&mut shared.probes, self.attachment) {
            probes.detach(attachment);
        }
    }

    fn release_hook(&mut self, now: BootTime, writers_dead: bool, shared: &mut Shared) {
        self.drain(now, writers_dead, shared);
        self.count_losses(now, shared);
        let Some(mut hook) = self.hook.take() else {
            return;
        };
        shared
            .rows
            .ranges
            .extend(hook.take_open_ranges().map(|row| Range {
                tid: self.threads.on_host(&self.row, row.tid, now),
                ..row
            }));
        self.join.finish(&mut shared.rows);
        if !hook.has_finished()
            && matches!(self.status, Some(Ok(_)))
            && self.join.has_work_in_flight()
        {
            let reason = if writers_dead {
                "process ended with work unreported"
            } else {
                "recording ended with work unreported"
            };
            self.lose(("vendor", reason, None), now, shared);
        }
    }

    fn count_losses(&mut self, now: BootTime, shared: &mut Shared) {
        let mut lost: Vec<_> = self.hook.iter_mut().flat_map(Hook::take_losses).collect();
        let excess = std::mem::take(&mut self.records_this_step)
            .saturating_sub(shared.records_per_step.into());
        lost.extend((excess > 0).then_some(("join", "too many records at once", Some(excess))));
        let stacks = std::mem::take(&mut self.stacks.lost);
        lost.extend((stacks > 0).then_some(("probes", "too many distinct stacks", Some(stacks))));
        if let (Ok(probes), Some(attachment)) = (&shared.probes, &mut self.attachment) {
            lost.extend(
                probes
                    .take_losses(attachment)
                    .into_iter()
                    .filter(|(_, count)| *count > 0)
                    .map(|(reason, count)| ("probes", reason, Some(count))),
            );
        }
        if lost.iter().any(|(stage, ..)| *stage != "probes") {
            self.join.note_loss();
        }
        for lost in lost {
            self.lose(lost, now, shared);
        }
    }

    fn lose(&self, (stage, reason, count): Lost, now: BootTime, shared: &mut Shared) {
        shared.rows.losses.push(Loss {
            time: now,
            process: Some(self.row.id),
            stage,
            reason,
            count,
        });
    }

    fn write_row(&mut self, now: BootTime, shared: &mut Shared) {
        self.is_dormant &= self.status.is_none() && !self.has_called;
        (self.row.coverage, self.row.coverage_reason) = self.coverage(shared);
        // So that all rows of a process have one rank, as a rule.
        if !self.identity.describe(&mut self.row, self.has_called, now) {
            return;
        }
        let row = match self.written.clone().filter(|_| self.is_dormant) {
            Some(last) => Process {
                end: self.row.end,
                exit_code: self.row.exit_code,
                signal: self.row.signal,
                ..last
            },
            None => self.row.clone(),
        };
        if self.written.as_ref() != Some(&row) {
            shared.rows.processes.push(Process {
                time: now,
                ..row.clone()
            });
            self.written = Some(row);
        }
    }
}
