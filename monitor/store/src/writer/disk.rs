//! Puts encoded files on disk, on a thread of its own.
//!
//! A sync can take seconds while a job writes its checkpoint. Rows wait that out as Parquet, in a
//! tenth of the memory.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use monitor_core::ids::ProcessId;
use monitor_core::rows::Loss;
use monitor_wire::loss::Reason;
use polars_core::prelude::{DataFrame, PlSmallStr};
use rustc_hash::FxHashSet;

use super::partitions::DeletedPartition;
use super::publisher::Publisher;
use crate::store::{Date, Store, StoreError};
use crate::tables::Table;

/// While more than this is queued, the writer waits.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// What a file counts as at least, so that their number is bounded too.
const LEAST_BYTES: usize = 16 << 10;
const THREAD_FAILED: &str = "the thread that writes files has failed";

/// Is told of a process's device work that is accounted for on disk.
pub(super) type Acknowledge = Arc<dyn Fn(ProcessId, u64) + Send + Sync>;

/// What is missing from the store.
pub(super) enum Unwritten {
    /// The reason, and the number of rows of each process.
    Counts(Reason, Vec<(Option<ProcessId>, u64)>),
    /// Losses, which are tried again.
    Losses(Vec<Loss>),
    /// The latest rows of these processes in a table and date, which are tried again too.
    Context(&'static Table, Date, Vec<Option<ProcessId>>),
    /// Files that had been written.
    Deleted(Vec<DeletedPartition>),
}

/// A file with rows.
pub(super) struct EncodedFile {
    pub(super) table: &'static Table,
    pub(super) date: Date,
    pub(super) bytes: Result<Vec<u8>, StoreError>,
    /// The device work to acknowledge once the file is written.
    pub(super) work: Vec<(ProcessId, u64)>,
    pub(super) acknowledge: Acknowledge,
    /// What to report if it cannot be.
    pub(super) unwritten: Unwritten,
}

pub(super) enum Task {
    Write(EncodedFile),
    /// Writes a file without rows, if the table would otherwise be missing.
    Placeholder {
        table: &'static Table,
        date: Date,
        empty: DataFrame,
        /// The delta-encoded columns.
        delta: Vec<PlSmallStr>,
    },
    /// Looks for deleted files, and writes the copies that the store lacks.
    Check {
        now_ns: i64,
        /// The processes that may have further rows.
        processes: FxHashSet<ProcessId>,
    },
    /// Marks the recording as finished, unless its last rows could not be written.
    Finish,
}

/// How much is queued.
#[derive(Default)]
struct QueueSize {
    bytes: Mutex<usize>,
    shrunk: Condvar,
}

/// A file's share of the queue. It is given back when dropped, even by a panic.
struct QueuePermit {
    queue: Arc<QueueSize>,
    bytes: usize,
}

impl Drop for QueuePermit {
    fn drop(&mut self) {
        *self.queue.lock() -= self.bytes;
        self.queue.shrunk.notify_all();
    }
}

impl QueueSize {
    fn lock(&self) -> MutexGuard<'_, usize> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until_at_most(&self, most: usize) -> MutexGuard<'_, usize> {
        self.shrunk
            .wait_while(self.lock(), |bytes| *bytes > most)
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// The writer's handle on the thread. If that thread fails, the writer's panics too, so that its
/// owner has only one to watch.
pub(super) struct Disk {
    tasks: Sender<(Task, QueuePermit)>,
    size: Arc<QueueSize>,
    failures: Receiver<Unwritten>,
}

impl Disk {
    pub(super) fn start(store: Store) -> Result<Self, StoreError> {
        let (tasks, queue) = channel();
        let (report, failures) = channel();
        let path = store.root.clone();
        let publisher = Publisher::new(store, report);
        std::thread::Builder::new()
            .name("disk".to_owned())
            .spawn(move || serve(publisher, queue))
            .map_err(|cause| StoreError::Io { path, cause })?;
        Ok(Self {
            tasks,
            size: Arc::default(),
            failures,
        })
    }

    /// Queues a task. It blocks while too much is queued.
    pub(super) fn send(&self, task: Task) {
        let bytes = match &task {
            Task::Write(file) => file.bytes.as_ref().map_or(0, Vec::capacity),
            Task::Check { processes, .. } => processes.capacity() * size_of::<ProcessId>(),
            Task::Placeholder { .. } | Task::Finish => 0,
        };
        let bytes = bytes.max(LEAST_BYTES);
        *self.size.wait_until_at_most(MAX_QUEUED_BYTES) += bytes;
        let permit = QueuePermit {
            queue: Arc::clone(&self.size),
            bytes,
        };
        let sent = self.tasks.send((task, permit));
        assert!(sent.is_ok(), "{THREAD_FAILED}");
    }

    pub(super) fn next_failure(&self) -> Option<Unwritten> {
        match self.failures.try_recv() {
            Ok(failure) => Some(failure),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => panic!("{THREAD_FAILED}"),
        }
    }

    /// Waits until each file has been written, or has failed.
    pub(super) fn drain(&self) {
        drop(self.size.wait_until_at_most(0));
    }
}

fn serve(mut publisher: Publisher, queue: Receiver<(Task, QueuePermit)>) {
    for (task, permit) in queue {
        publisher.run(task);
        // Only after the report, so that whoever waits for the disk then finds the failure.
        drop(permit);
    }
}
