//! From the collector to the store and the live view, one tick at a time.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use monitor_collect::{Collector, now};
use monitor_core::ids::{CallId, ProcessId};
use monitor_core::rows::Wait;
use monitor_live::Live;
use monitor_live::summary::Summary;

use crate::runtime::options::StoreFlags;
use crate::runtime::writer::Writer;

const WAIT_CHECK: Duration = Duration::from_millis(400);

pub struct Pipeline {
    pub collector: Collector,
    pub live: Option<Live>,
    /// How many rows the last tick had.
    pub last_rows: usize,
    writer: Writer,
    flush_interval: Duration,
    stall_after: Duration,
    last_flush: Instant,
    last_wait_check: Instant,
    /// The long waits that have had a row.
    listed: HashSet<(ProcessId, CallId)>,
}

impl Pipeline {
    pub fn new(
        mut collector: Collector,
        writer: Writer,
        live: Option<Live>,
        flags: &StoreFlags,
    ) -> Self {
        let (flush_interval, stall_after, now) =
            (flags.flush_interval, flags.stall_after, Instant::now());
        collector.set_stall_after(stall_after);
        Self {
            collector,
            live,
            last_rows: 0,
            writer,
            flush_interval,
            stall_after,
            last_flush: now,
            last_wait_check: now,
            listed: HashSet::new(),
        }
    }

    /// Does what is due, and returns how long to pause.
    pub fn tick(&mut self) -> Duration {
        let pause = self.collector.tick();
        let flush = self.last_flush.elapsed() >= self.flush_interval;
        if flush {
            self.last_flush = Instant::now();
            self.collector.sample();
        }
        let mut new_waits = Vec::new();
        if self.last_wait_check.elapsed() >= WAIT_CHECK {
            self.last_wait_check = Instant::now();
            new_waits = self.new_long_waits();
        }
        let mut rows = self.collector.take_rows();
        self.last_rows = rows.len();
        let is_urgent = !new_waits.is_empty() || !rows.stalls.is_empty();
        if !flush {
            rows.waits.extend(new_waits);
        }
        let unwritten = self.writer.take_losses();
        if let Some(live) = &mut self.live {
            live.add(&rows, now());
            live.add_losses(&unwritten);
        }
        self.writer.add(rows);
        if flush {
            self.writer.flush();
        } else if is_urgent {
            // Someone may be about to kill the job, or the host.
            self.writer.flush_waits();
        }
        pause
    }

    fn new_long_waits(&mut self) -> Vec<Wait> {
        let mut waits = self.collector.check_stalls();
        waits.retain(|wait| wait.time.since(wait.call.caller.start) >= self.stall_after);
        let key = |wait: &Wait| (wait.call.process, wait.call.id);
        let listed = std::mem::replace(&mut self.listed, waits.iter().map(key).collect());
        waits.retain(|wait| !listed.contains(&key(wait)));
        waits
    }

    pub fn writer_is_alive(&self) -> bool {
        self.writer.is_alive()
    }

    /// Stops watching and writes the last rows.
    pub fn finish(self) -> Result<Summary> {
        self.writer.finish(self.collector.finish())
    }

    /// Writes what has been collected, after a fault in the collector.
    pub fn abandon(self) -> Result<Summary> {
        self.writer.finish(monitor_core::rows::Rows::default())
    }
}
