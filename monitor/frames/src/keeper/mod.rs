//! Housekeeping for one host's part of a store: merges small files and deletes old ones.

mod chores;
mod folder;
mod journal;
mod listing;
mod merge;
mod names;
mod policy;
mod signal;

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::OFlags;

use self::chores::Chores;
use self::folder::Folder;
pub(crate) use self::journal::merged_away;
pub(crate) use self::names::{Partition, is_merged};
use self::signal::Signal;
use crate::store::{Store, StoreError};

/// Holds each host's lock, journal and unfinished merge. Readers skip a folder whose name starts with a dot.
const STATE: &str = ".keeper";
/// Low, but not so low that a host with every core busy outruns its limits. Disk priority follows it.
const NICE: i32 = 10;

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
    /// Holds the pid until the keeper is dropped.
    lock: File,
    follows_a_crash: bool,
}

impl Keeper {
    /// Locks the folder for this host, settles a merge that was cut short, and starts the thread.
    ///
    /// Fails with [`StoreError::Locked`] if another keeper has the same folder and host name.
    pub fn start(store: &mut Store, limits: Limits) -> Result<Self, StoreError> {
        let failed = |cause| StoreError::Io { path: store.root.clone(), cause };
        let lock = open_lock(store).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            Err(TryLockError::WouldBlock) => {
                let (path, host) = (store.root.clone(), store.host.clone());
                return Err(StoreError::Locked { path, host, pid: holder(&lock) });
            }
        }
        let follows_a_crash = lock.metadata().is_ok_and(|file| file.len() > 0);
        // A full disk is no reason to refuse: the keeper is what makes room.
        let _ =
            lock.set_len(0).and_then(|()| lock.write_all_at(std::process::id().to_string().as_bytes(), 0));

        let signal = Arc::new(Signal::new(limits.max_disk / 20));
        let mut chores = Chores::new(store, limits, Arc::clone(&signal));
        chores.recover();
        merge::start_pool();
        let period = (limits.retain.min(limits.retain_stats) / 10)
            .clamp(Duration::from_secs(1), Duration::from_mins(1));
        let wake = Arc::clone(&signal);
        let work = move || {
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICE);
            while !wake.is_stopped() {
                chores.pass(UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64);
                wake.wait(period);
            }
        };
        let thread = thread::Builder::new().name("keeper".to_owned()).spawn(work).map_err(failed)?;
        store.listener = Some(signal.clone());
        Ok(Self { signal, thread: Some(thread), lock, follows_a_crash })
    }

    /// Whether the last keeper of this folder and host was never dropped.
    pub fn follows_a_crash(&self) -> bool {
        self.follows_a_crash
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.signal.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        let _ = self.lock.set_len(0);
    }
}

/// The file is never removed, since two keepers could then lock different files of one name.
fn open_lock(store: &Store) -> io::Result<File> {
    let state = Folder::open(&store.root)?.make(STATE)?;
    state.file(&format!("{}.lock", store.host), OFlags::RDWR | OFlags::CREATE)
}

fn holder(lock: &File) -> Option<u32> {
    // The holder writes its pid a moment after it takes the lock.
    thread::sleep(Duration::from_millis(50));
    io::read_to_string(lock.take(16)).ok()?.parse().ok()
}

#[cfg(test)]
mod tests;
