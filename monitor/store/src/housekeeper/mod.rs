//! Housekeeping for one host's part of a store: merges small files, ships them, and deletes old ones.

mod chores;
mod folder;
mod journal;
mod ledger;
mod listing;
mod merge;
mod names;
mod outbox;
mod policy;
mod signal;

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use self::chores::Chores;
use self::folder::Folder;
pub(crate) use self::journal::merged_away;
pub(crate) use self::names::{Partition, is_merged};
pub use self::outbox::Outbox;
use self::signal::Signal;
use crate::Bucket;
use crate::store::{Store, StoreError, unix_now_ns};

/// Holds each host's lock, journal, ledgers and unfinished merge. Readers skip a folder whose name starts with a dot.
const STATE: &str = ".keeper";
/// Low, but not so low that a host with every core busy outruns its limits. Disk priority follows it.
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
pub struct Keeper {
    signal: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
    outbox: Option<Arc<Outbox>>,
    /// Holds the pid until the keeper is dropped.
    lock: File,
    follows_a_crash: bool,
}

impl Keeper {
    /// Locks the folder for this host, settles a merge that was cut short, and starts the thread.
    ///
    /// Fails with [`StoreError::Locked`] if another keeper has the same folder and host name.
    /// With a `destination`, what has been written is sent to that bucket at that interval.
    pub fn start(
        store: &mut Store,
        limits: Limits,
        destination: Option<(Bucket, Duration)>,
    ) -> Result<Self, StoreError> {
        let failed = |cause| StoreError::Io {
            path: store.root.clone(),
            cause,
        };
        let lock = open_lock(store).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            Err(TryLockError::WouldBlock) => {
                let (path, host) = (store.root.clone(), store.host.clone());
                return Err(StoreError::Locked {
                    path,
                    host,
                    pid: holder(&lock),
                });
            }
        }
        let follows_a_crash = lock.metadata().is_ok_and(|file| file.len() > 0);
        // A full disk is no reason to refuse: the keeper is what makes room.
        let _ = lock
            .set_len(0)
            .and_then(|()| lock.write_all_at(std::process::id().to_string().as_bytes(), 0));

        let signal = Arc::new(Signal::new(limits.max_disk / 20));
        let (bucket, interval) = destination.unzip();
        let outbox = bucket.is_some().then(Arc::<Outbox>::default);
        let mut chores = Chores::new(store, limits, Arc::clone(&signal), outbox.clone());
        chores.recover();
        merge::start_pool();
        let period = (limits.retain.min(limits.retain_stats) / 10)
            .clamp(Duration::from_secs(1), Duration::from_mins(1));
        let wake = Arc::clone(&signal);
        let thread =
            spawn("keeper", move || keep(&mut chores, &wake, period, interval)).map_err(failed)?;
        if let (Some(bucket), Some(outbox)) = (bucket, outbox.clone()) {
            // Never joined, since a request may hang. One that is cut short leaves no object.
            let (root, host) = (store.root.clone(), store.host.clone());
            spawn("shipper", move || outbox.serve(&root, &host, &bucket)).map_err(failed)?;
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

    /// What waits for the bucket, if there is one.
    pub fn outbox(&self) -> Option<Arc<Outbox>> {
        self.outbox.clone()
    }

    /// Whether the last keeper of this folder and host was never dropped, or took a count of losses along.
    pub fn follows_a_crash(&self) -> bool {
        self.follows_a_crash
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.outbox.is_some() {
            self.signal.finish()
        } else {
            self.signal.stop()
        }
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        // Too late to be stored, so the next daemon must admit to them.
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

fn keep(chores: &mut Chores, signal: &Signal, period: Duration, ship_interval: Option<Duration>) {
    let mut sealed = None::<Instant>;
    let until_seal = |sealed: Option<Instant>| {
        ship_interval.map(|interval| {
            sealed.map_or(Duration::ZERO, |then| {
                interval.saturating_sub(then.elapsed())
            })
        })
    };
    while !signal.is_ending() {
        let seal = until_seal(sealed) == Some(Duration::ZERO);
        if seal {
            sealed = Some(Instant::now());
        }
        chores.pass(unix_now_ns(), seal);
        signal.wait(until_seal(sealed).map_or(period, |left| left.min(period)));
    }
    if !signal.is_stopped() {
        chores.last_pass(unix_now_ns(), LAST_SHIPMENT);
    }
}

/// The file is never removed, since two keepers could then lock different files of one name.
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
