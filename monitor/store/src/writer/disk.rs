//! Puts encoded files on disk, on a thread of its own.
//!
//! A sync can take seconds while a job writes its checkpoint. Rows wait that out as Parquet, in a
//! tenth of the memory.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use monitor_core::ids::ProcessId;
use monitor_core::rows::Loss;
use monitor_wire::loss::Reason;
use polars_core::prelude::{DataFrame, PlSmallStr};

use crate::store::{Date, Store, StoreError};

/// While more than this is queued, the writer waits.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// What a file counts as at least, so that their number is bounded too.
const LEAST_BYTES: usize = 16 << 10;

/// Is told of a process's device work that is accounted for on disk.
pub(super) type Acknowledge = Arc<dyn Fn(ProcessId, u64) + Send + Sync>;

/// What is left of a file that could not be written.
pub(super) enum Unwritten {
    /// The reason, and the number of rows of each process.
    Counts(Reason, Vec<(Option<ProcessId>, u64)>),
    /// Losses, which are tried again.
    Losses(Vec<Loss>),
}

pub(super) enum Content {
    Rows {
        bytes: Result<Vec<u8>, StoreError>,
        /// The device work to acknowledge once the file is written.
        work: Vec<(ProcessId, u64)>,
        acknowledge: Acknowledge,
        unwritten: Unwritten,
    },
    /// A frame without rows, for a table that would otherwise be missing, and its delta-encoded
    /// columns.
    Placeholder(DataFrame, Vec<PlSmallStr>),
}

struct QueuedFile {
    table: &'static str,
    date: Date,
    content: Content,
    permit: QueuePermit,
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

pub(super) struct Disk {
    files: Sender<QueuedFile>,
    size: Arc<QueueSize>,
    pub(super) failures: Receiver<Unwritten>,
}

impl Disk {
    pub(super) fn start(store: Store) -> Result<Self, StoreError> {
        let (files, queue) = channel();
        let (report, failures) = channel();
        let path = store.root.clone();
        std::thread::Builder::new()
            .name("disk".to_owned())
            .spawn(move || serve(&store, queue, &report))
            .map_err(|cause| StoreError::Io { path, cause })?;
        Ok(Self {
            files,
            size: Arc::default(),
            failures,
        })
    }

    /// Queues a file. It blocks while too much is queued.
    pub(super) fn send(&self, table: &'static str, date: Date, content: Content) {
        let bytes = match &content {
            Content::Rows {
                bytes: Ok(bytes), ..
            } => bytes.capacity().max(LEAST_BYTES),
            _ => LEAST_BYTES,
        };
        *self.size.wait_until_at_most(MAX_QUEUED_BYTES) += bytes;
        let permit = QueuePermit {
            queue: Arc::clone(&self.size),
            bytes,
        };
        let sent = self.files.send(QueuedFile {
            table,
            date,
            content,
            permit,
        });
        assert!(sent.is_ok(), "the thread that writes files has failed");
    }

    /// Waits until each file has been written, or has failed.
    pub(super) fn drain(&self) {
        drop(self.size.wait_until_at_most(0));
    }
}

fn serve(store: &Store, queue: Receiver<QueuedFile>, report: &Sender<Unwritten>) {
    let mut is_failing = false;
    for file in queue {
        let written = match file.content {
            Content::Rows {
                bytes,
                work,
                acknowledge,
                unwritten,
            } => {
                let written =
                    bytes.and_then(|bytes| store.publish(file.table, file.date, &bytes, true));
                if written.is_ok() {
                    for (process, count) in work {
                        acknowledge(process, count);
                    }
                } else {
                    let _ = report.send(unwritten);
                }
                written
            }
            // Looked at each time, since retention can empty a table.
            Content::Placeholder(..) if store.has_table(file.table) => continue,
            Content::Placeholder(frame, delta) => {
                store.write(file.table, file.date, [Ok(frame)], &delta)
            }
        };
        if let Err(error) = &written
            && !is_failing
        {
            tracing::warn!("{error}; rows are counted as lost until that is mended");
        }
        is_failing = written.is_err();
        // Only after the report, so that whoever waits for the disk then finds the failure.
        drop(file.permit);
    }
}
