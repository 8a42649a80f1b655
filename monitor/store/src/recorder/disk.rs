//! Puts encoded files on disk, on a thread of its own.
//!
//! A sync can take seconds while a job writes its checkpoint. Rows wait that out as Parquet, in a tenth of the memory.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use monitor_core::ids::ProcessId;
use monitor_core::rows::Loss;
use polars::prelude::{DataFrame, PlSmallStr};

use crate::store::{Date, Store, StoreError};

/// Past this much, the recorder waits.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// What a job counts as at least, so that their number is bounded too.
const LEAST_BYTES: usize = 16 << 10;

/// Is told of a process's device work that is accounted for on disk.
pub(super) type Settle = Arc<dyn Fn(ProcessId, u64) + Send + Sync>;

/// What is left of a file that could not be written.
pub(super) enum Unwritten {
    /// The reason, and the number of rows of each process.
    Counts(&'static str, Vec<(Option<ProcessId>, u64)>),
    /// Losses, which are tried again.
    Losses(Vec<Loss>),
}

pub(super) enum Content {
    Rows {
        bytes: Result<Vec<u8>, StoreError>,
        settles: Vec<(ProcessId, u64)>,
        settle: Settle,
        unwritten: Unwritten,
    },
    /// A frame without rows, for a table that would otherwise be missing, and its delta-encoded columns.
    Placeholder(DataFrame, Vec<PlSmallStr>),
}

struct Job {
    table: String,
    date: Date,
    content: Content,
    /// Gives its room back when it is dropped, even by a panic.
    _room: Room,
}

#[derive(Default)]
struct Waiting {
    bytes: Mutex<usize>,
    fallen: Condvar,
}

struct Room(Arc<Waiting>, usize);

impl Drop for Room {
    fn drop(&mut self) {
        *self.0.bytes.lock().unwrap_or_else(PoisonError::into_inner) -= self.1;
        self.0.fallen.notify_all();
    }
}

pub(super) struct Disk {
    jobs: Sender<Job>,
    waiting: Arc<Waiting>,
    pub(super) failures: Receiver<Unwritten>,
}

impl Disk {
    pub(super) fn start(store: Store) -> Result<Self, StoreError> {
        let ((jobs, queue), (report, failures), path) = (channel(), channel(), store.root.clone());
        let thread = std::thread::Builder::new().name("disk".to_owned());
        thread
            .spawn(move || serve(&store, queue, &report))
            .map_err(|cause| StoreError::Io { path, cause })?;
        Ok(Self {
            jobs,
            waiting: Arc::default(),
            failures,
        })
    }

    /// Queues a file. It blocks while too much waits.
    pub(super) fn send(&self, table: &str, date: Date, content: Content) {
        let size = match &content {
            Content::Rows {
                bytes: Ok(bytes), ..
            } => bytes.capacity().max(LEAST_BYTES),
            _ => LEAST_BYTES,
        };
        *self.wait_until(MAX_WAITING_BYTES) += size;
        let job = Job {
            table: table.to_owned(),
            date,
            content,
            _room: Room(self.waiting.clone(), size),
        };
        assert!(
            self.jobs.send(job).is_ok(),
            "the thread that writes files has failed"
        );
    }

    /// Waits until each file has been written, or has failed.
    pub(super) fn drain(&self) {
        drop(self.wait_until(0));
    }

    fn wait_until(&self, most: usize) -> std::sync::MutexGuard<'_, usize> {
        let bytes = self
            .waiting
            .bytes
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        self.waiting
            .fallen
            .wait_while(bytes, |bytes| *bytes > most)
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn serve(store: &Store, queue: Receiver<Job>, report: &Sender<Unwritten>) {
    let mut is_failing = false;
    for Job {
        table,
        date,
        content,
        _room,
    } in queue
    {
        let written = match content {
            Content::Rows {
                bytes,
                settles,
                settle,
                unwritten,
            } => bytes
                .and_then(|bytes| store.publish(&table, date, &bytes, true))
                .map(|()| {
                    settles
                        .into_iter()
                        .for_each(|(process, work)| settle(process, work))
                })
                .inspect_err(|_| drop(report.send(unwritten))),
            // Looked at each time, since retention can empty a table.
            Content::Placeholder(..) if store.has_table(&table) => continue,
            Content::Placeholder(frame, delta) => store.write(&table, date, [Ok(frame)], &delta),
        };
        if let (Err(error), false) = (&written, is_failing) {
            tracing::warn!("{error}; rows are counted as lost until that is mended");
        }
        is_failing = written.is_err();
    }
}
