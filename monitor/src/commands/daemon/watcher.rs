//! The daemon's state, and its answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use monitor_collect::{Collector, Scope, now, unix_offset, usage};
use monitor_live::snapshot::Snapshot;
use monitor_live::{Live, Recent};
use monitor_store::{Outbox, Store};
use monitor_wire::cupti::Selection;

use super::heap::Heap;
use crate::runtime::control::{Detail, Request};
use crate::runtime::options::{BudgetFlag, ProbeFlags, StoreFlags};
use crate::runtime::pipeline::Pipeline;
use crate::runtime::socket::SocketLock;
use crate::runtime::writer::Writer;

/// The monitor's own use of CPU is averaged over at least this long.
const CPU_WINDOW: Duration = Duration::from_secs(5);

pub(super) struct Watcher {
    pipeline: Pipeline,
    pub(super) claim: SocketLock,
    pub(super) kernel_metrics: usize,
    pub(super) outbox: Option<Arc<Outbox>>,
    heap: Heap,
    host: String,
    /// The last two samples of the monitor's CPU time.
    cpu: [(Instant, Duration); 2],
}

/// A snapshot whose details are still to be summed, which is done away from the rings.
pub(super) struct Draft {
    snapshot: Snapshot,
    recent: Vec<Option<Recent>>,
}

impl Watcher {
    pub(super) fn start(
        claim: SocketLock,
        store: Option<Store>,
        flags: &StoreFlags,
        probes: &ProbeFlags,
        budget: &BudgetFlag,
    ) -> Result<Self> {
        let mut collector = Collector::new(probes.collector(
            Scope::Host,
            Some(claim.path.clone()),
            super::NO_HOOK.to_owned(),
        ))?;
        budget.apply(&mut collector)?;
        let writer = Writer::start(store, &Selection::default(), false, collector.receipts())?;
        Ok(Self {
            pipeline: Pipeline::new(
                collector,
                writer,
                Some(Live::new(flags.stall_after, now())),
                flags,
            ),
            claim,
            kernel_metrics: 0,
            outbox: None,
            heap: Heap::new(),
            host: flags.host.clone().unwrap_or_else(|| {
                rustix::system::uname()
                    .nodename()
                    .to_string_lossy()
                    .into_owned()
            }),
            cpu: [(Instant::now(), usage::cpu_time()); 2],
        })
    }

    pub(super) fn probe_failure(&self) -> Option<&str> {
        self.pipeline.collector.probe_failure()
    }

    pub(super) fn admit_crash(&mut self) {
        self.pipeline.collector.admit_loss(
            "monitor",
            "the last daemon ended without a flush",
            None,
        );
    }

    pub(super) fn tick(&mut self) -> Duration {
        if self.cpu[1].0.elapsed() >= CPU_WINDOW {
            self.cpu = [self.cpu[1], (Instant::now(), usage::cpu_time())];
        }
        self.admit_unshipped();
        self.heap.tick(self.pipeline.last_rows);
        self.pipeline.tick()
    }

    fn admit_unshipped(&mut self) {
        for (reason, count) in self.outbox.iter().flat_map(|outbox| outbox.take_losses()) {
            self.pipeline.collector.admit_loss("ship", reason, count);
        }
    }

    /// What to tell a health check, or what is wrong.
    pub(super) fn health(&self) -> Result<&'static str, &'static str> {
        if !self.pipeline.writer_is_alive() {
            return Err("the thread that writes the store has failed");
        }
        Ok(if self.pipeline.collector.is_paused() {
            "paused"
        } else {
            "ok"
        })
    }

    /// Answers user `uid`. Root and the daemon's own user see all processes, and may pause it.
    pub(super) fn answer(&mut self, request: Request, uid: u32) -> Result<Draft, String> {
        let is_operator = uid == 0 || uid == rustix::process::geteuid().as_raw();
        match request {
            Request::Snapshot(detail) => return Ok(self.draft(detail, (!is_operator).then_some(uid))),
            _ if !is_operator => return Err("only root may pause or resume the daemon; MONITOR_HOOK=off keeps the hook out of a job of your own".to_owned()),
            Request::Pause => {
                self.pipeline.collector.pause();
                self.pipeline.tick();
                self.pipeline.live.iter_mut().for_each(Live::forget_processes);
                tracing::info!("paused by user {uid}");
            }
            Request::Resume => {
                self.pipeline.collector.resume().map_err(|error| error.to_string())?;
                tracing::info!("resumed by user {uid}");
            }
        }
        Ok(self.draft(Detail::None, None))
    }

    pub(super) fn draft(&mut self, detail: Detail, only_user: Option<u32>) -> Draft {
        let Pipeline {
            collector, live, ..
        } = &mut self.pipeline;
        let present = collector.presences();
        let Some(live) = live else {
            return Draft {
                snapshot: Snapshot::default(),
                recent: Vec::new(),
            };
        };
        let mut snapshot = live.snapshot(&present, now(), unix_offset());
        snapshot
            .processes
            .retain(|process| only_user.is_none_or(|uid| process.uid == uid));
        snapshot.hidden_processes = present.len() - snapshot.processes.len();
        snapshot.host.clone_from(&self.host);
        snapshot.paused = collector.is_paused();

        let (cpu, (since, cpu_then)) = (usage::cpu_time(), self.cpu[0]);
        snapshot.health.probe_failure = collector.probe_failure().map(str::to_owned);
        snapshot.health.cpu_ns = cpu.as_nanos() as i64;
        snapshot.health.cpu_share =
            cpu.saturating_sub(cpu_then).as_secs_f64() / since.elapsed().as_secs_f64().max(1.0);
        snapshot.health.memory_bytes = usage::resident_bytes().unwrap_or(0);
        snapshot.health.shipping = self.outbox.as_deref().map(Outbox::status);

        let recent = |process: &monitor_live::snapshot::Process| {
            let id = monitor_core::ids::ProcessId {
                key: process.process,
                pid: process.pid,
            };
            (detail == Detail::All || detail == Detail::Of(process.pid)).then(|| live.recent(id))
        };
        Draft {
            recent: snapshot.processes.iter().map(recent).collect(),
            snapshot,
        }
    }

    /// Writes the last rows, and only then gives up the socket.
    pub(super) fn finish(mut self) -> Result<()> {
        self.admit_unshipped();
        self.pipeline.finish().map(drop)
    }
}

impl Draft {
    pub(super) async fn complete(self) -> Result<Snapshot, String> {
        let Self {
            mut snapshot,
            recent,
        } = self;
        if recent.iter().all(Option::is_none) {
            return Ok(snapshot);
        }
        let sum = move || {
            for (process, recent) in snapshot.processes.iter_mut().zip(recent) {
                process.detail = recent
                    .map(|recent| recent.summarise())
                    .transpose()
                    .map_err(|error| error.to_string())?;
            }
            Ok(snapshot)
        };
        tokio::task::spawn_blocking(sum)
            .await
            .map_err(|error| error.to_string())?
    }
}
