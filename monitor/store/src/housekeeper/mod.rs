//! Housekeeping for one host's part of a store: merges small files, ships them to a bucket, and
//! deletes old ones.
//!
//! A thread runs a maintenance pass whenever enough has been written, or enough time has gone by.
//! The pass lists the files, asks `policy` what to delete and what to merge, and replaces files
//! through a journal. A second thread sends the files that wait in the [`Outbox`].

mod folder;
mod journal;
mod listing;
mod maintenance_pass;
mod merge;
mod names;
mod outbox;
mod policy;
mod signal;
mod upload_log;

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use self::folder::Folder;
pub(crate) use self::journal::merged_away;
use self::maintenance_pass::MaintenancePass;
pub(crate) use self::names::is_merged;
pub use self::outbox::{Outbox, Shipping};
use self::signal::Signal;
use crate::bucket::Bucket;
use crate::store::{Store, StoreError, unix_now_ns};

/// The folder for each host's lock, journal, upload logs and unfinished merge. Readers skip a
/// folder whose name starts with a dot.
const STATE: &str = ".keeper";
/// The threads' priority, for the disk too. It is low, but high enough to hold the limits on a host
/// whose cores are all busy.
const NICE: i32 = 10;
/// How long the last files may take to reach the bucket. Service managers wait 30 s or more.
const LAST_SHIPMENT: Duration = Duration::from_secs(15);

/// How much of this host's data a store holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The bytes of disk that this host's files may use.
    pub max_disk: u64,
    /// How long the raw tables are kept.
    pub retain: Duration,
    /// How long the small tables are kept.
    pub retain_stats: Duration,
}

/// Keeps a store compact and within its limits, until it is dropped.
#[derive(Debug)]
pub struct Housekeeper {
    signal: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
    outbox: Option<Arc<Outbox>>,
    /// The lock file. It holds the pid until the housekeeper is dropped.
    lock: File,
    follows_a_crash: bool,
}

impl Housekeeper {
    /// Locks the folder for this host, recovers from an interrupted merge, and starts the threads.
    ///
    /// With a `destination`, what has been written is sent to that bucket at that interval. Fails
    /// with [`StoreError::Locked`] if another housekeeper has the same folder and host name.
    pub fn start(
        store: &mut Store,
        limits: Limits,
        destination: Option<(Bucket, Duration)>,
    ) -> Result<Self, StoreError> {
        let lock = take_lock(store)?;
        let follows_a_crash = lock.metadata().is_ok_and(|file| file.len() > 0);
        // A full disk is no reason to refuse, since the housekeeper is what makes room.
        if lock.set_len(0).is_ok() {
            let _ = lock.write_all_at(std::process::id().to_string().as_bytes(), 0);
        }

        let signal = Arc::new(Signal::new(limits.max_disk / 20));
        let (bucket, interval) = destination.unzip();
        let outbox = bucket.as_ref().map(|_| Arc::<Outbox>::default());
        let mut pass = MaintenancePass::new(store, limits, Arc::clone(&signal), outbox.clone());
        pass.recover();
        merge::start_pool();
        let period = (limits.retain.min(limits.retain_stats) / 10)
            .clamp(Duration::from_secs(1), Duration::from_mins(1));
        let wake = Arc::clone(&signal);
        let thread = spawn("keeper", move || {
            run_passes(&mut pass, &wake, period, interval);
        })
        .map_err(|cause| store.io_error(cause))?;
        if let Some(bucket) = bucket
            && let Some(outbox) = outbox.clone()
        {
            let root = store.root.clone();
            let host = store.host.clone();
            // Never joined, since a request may hang. An interrupted request leaves no object.
            spawn("shipper", move || outbox.serve(&root, &host, &bucket))
                .map_err(|cause| store.io_error(cause))?;
        }
        store.listener = Some(signal.clone());
        Ok(Self {
            signal,
            thread: Some(thread),
            outbox,
            lock,
            follows_a_crash,
        })
    }

    /// The files that wait for the bucket, if there is a bucket.
    pub fn outbox(&self) -> Option<Arc<Outbox>> {
        self.outbox.clone()
    }

    /// Whether the last housekeeper of this folder and host was never dropped, or ended with losses
    /// that were not stored.
    pub fn follows_a_crash(&self) -> bool {
        self.follows_a_crash
    }
}

impl Drop for Housekeeper {
    fn drop(&mut self) {
        if self.outbox.is_some() {
            self.signal.finish();
        } else {
            self.signal.stop();
        }
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        // Losses can no longer be stored. The pid then stays in the lock file, so that the next
        // daemon records an unclean end.
        if !self.outbox.as_deref().is_some_and(Outbox::has_losses) {
            let _ = self.lock.set_len(0);
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(move || {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICE);
        work();
    })
}

/// Runs a pass at least once in each `period`, until the signal says to end.
fn run_passes(
    pass: &mut MaintenancePass,
    signal: &Signal,
    period: Duration,
    ship_interval: Option<Duration>,
) {
    let mut last_seal = None;
    while !signal.is_ending() {
        let seal = ship_interval.is_some_and(|interval| time_left(interval, last_seal).is_zero());
        if seal {
            last_seal = Some(Instant::now());
        }
        pass.run(unix_now_ns(), seal);
        let timeout = match ship_interval {
            Some(interval) => time_left(interval, last_seal).min(period),
            None => period,
        };
        signal.wait(timeout);
    }
    if !signal.is_stopped() {
        pass.run_last(unix_now_ns(), LAST_SHIPMENT);
    }
}

/// What is left of an interval that began at `start`. Without a start, nothing is.
fn time_left(interval: Duration, start: Option<Instant>) -> Duration {
    match start {
        Some(start) => interval.saturating_sub(start.elapsed()),
        None => Duration::ZERO,
    }
}

fn take_lock(store: &Store) -> Result<File, StoreError> {
    let lock = open_lock(store).map_err(|cause| store.io_error(cause))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(cause)) => Err(store.io_error(cause)),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked {
            path: store.root.clone(),
            host: store.host.clone(),
            pid: holder(&lock),
        }),
    }
}

/// The file is never removed, since two housekeepers could then lock different files of one name.
fn open_lock(store: &Store) -> io::Result<File> {
    let state = Folder::open(&store.root)?.make(STATE)?;
    state.file(
        &format!("{}.lock", store.host),
        OFlags::RDWR | OFlags::CREATE,
    )
}

fn holder(lock: &File) -> Option<u32> {
    // The holder writes its pid a moment after it takes the lock.
    thread::sleep(Duration::from_millis(50));
    io::read_to_string(lock.take(16)).ok()?.parse().ok()
}

#[cfg(test)]
mod tests;
