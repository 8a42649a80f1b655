//! The thread that encodes rows, so that neither that nor a slow disk holds up the rings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use monitor_collect::{Receipts, now, unix_offset};
use monitor_core::rows::{Loss, Rows};
use monitor_live::Recorder;
use monitor_live::summary::Summary;
use monitor_store::{Store, StoreError};
use monitor_wire::cupti::Selection;

/// While this many rows wait, further calls and device work are dropped and counted.
const MAX_BACKLOG: usize = 1 << 19;

enum Job {
    Add(Box<Rows>),
    Flush,
    FlushWaits,
}

pub struct Writer {
    jobs: Sender<Job>,
    backlog: Arc<AtomicUsize>,
    /// The losses of this stage, for the live view.
    losses: (Sender<Loss>, Receiver<Loss>),
    thread: JoinHandle<Result<Summary, StoreError>>,
}

impl Writer {
    pub fn start(
        store: Option<Store>,
        selection: &Selection,
        summarise: bool,
        receipts: Receipts,
    ) -> Result<Self> {
        let losses = channel();
        let report = losses.0.clone();
        let (jobs, receiver) = channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let waiting = backlog.clone();
        let mut recorder = Recorder::new(store, selection, summarise, unix_offset())?;
        recorder.on_settled(move |process, rows| receipts.settle(process, rows));
        let write = move || {
            for job in receiver {
                match job {
                    Job::Add(rows) => {
                        waiting.fetch_sub(rows.len(), Ordering::Relaxed);
                        recorder.add(*rows);
                    }
                    Job::Flush => recorder.flush(now(), unix_offset()),
                    Job::FlushWaits => recorder.flush_waits(),
                }
                recorder
                    .take_losses(now())
                    .into_iter()
                    .for_each(|loss| drop(report.send(loss)));
            }
            recorder.finish(now())
        };
        Ok(Self {
            jobs,
            backlog,
            losses,
            thread: std::thread::Builder::new()
                .name("writer".to_owned())
                .spawn(write)?,
        })
    }

    pub fn add(&self, mut rows: Rows) {
        if self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG {
            let known = rows.losses.len();
            shed(&mut rows);
            rows.losses[known..]
                .iter()
                .for_each(|loss| drop(self.losses.0.send(loss.clone())));
        }
        self.send(rows);
    }

    fn send(&self, rows: Rows) {
        if !rows.is_empty() {
            self.backlog.fetch_add(rows.len(), Ordering::Relaxed);
            // If the thread has died, `finish` says so. The job goes on.
            let _ = self.jobs.send(Job::Add(Box::new(rows)));
        }
    }

    pub fn flush(&self) {
        let _ = self.jobs.send(Job::Flush);
    }

    pub fn flush_waits(&self) {
        let _ = self.jobs.send(Job::FlushWaits);
    }

    pub fn take_losses(&self) -> Vec<Loss> {
        self.losses.1.try_iter().collect()
    }

    pub fn is_alive(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Writes the last rows, however long that takes.
    pub fn finish(self, last: Rows) -> Result<Summary> {
        self.send(last);
        drop(self.jobs);
        Ok(self
            .thread
            .join()
            .map_err(|_| anyhow!("the writer thread failed, so the recording is incomplete"))??)
    }
}

/// Replaces the bulky rows with their counts.
fn shed(rows: &mut Rows) {
    let mut lose = |reason, mut processes: Vec<_>| {
        processes.sort_unstable();
        let loss = |run: &[_]| Loss {
            time: now(),
            process: run[0],
            stage: "store",
            reason,
            count: Some(run.len() as u64),
        };
        rows.losses
            .extend(processes.chunk_by(PartialEq::eq).map(loss));
    };
    lose(
        "writer behind: activity",
        std::mem::take(&mut rows.activity)
            .iter()
            .map(|row| Some(row.process))
            .collect(),
    );
    lose(
        "writer behind: calls",
        std::mem::take(&mut rows.calls)
            .iter()
            .map(|row| Some(row.process))
            .collect(),
    );
    lose(
        "writer behind: CUPTI records",
        std::mem::take(&mut rows.cupti)
            .iter()
            .map(|row| Some(row.process))
            .collect(),
    );
    lose(
        "writer behind: ranges",
        std::mem::take(&mut rows.ranges)
            .iter()
            .map(|row| Some(row.process))
            .collect(),
    );
    lose(
        "writer behind: samples",
        std::mem::take(&mut rows.metrics)
            .iter()
            .map(|row| row.process)
            .collect(),
    );
}
