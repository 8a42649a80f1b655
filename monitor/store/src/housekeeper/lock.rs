//! The lock that gives one host's part of a store to one housekeeper, even if the store is deleted.
//!
//! The lock is a file in the store, and its holder makes it again if it goes. To cover the moment
//! until then, the holder also claims the store's path as the name of an abstract socket. Whoever
//! finds that name taken waits for the file to come back. Any user could take the name, so it never
//! causes more than that wait.

use std::fs::{self, File, TryLockError};
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;
use rustix::fs::OFlags;

use super::STATE;
use super::folder::Folder;
use crate::remembered_folder::RememberedFolder;
use crate::store::{Store, StoreError};

/// How often the holder looks whether its file is still there.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// How long the claimant of a store's path is given to make the file again.
const CLAIM_WAIT: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(50);

/// The file holds the pid until [`Self::note_clean_end`].
#[derive(Debug)]
pub(super) struct StoreLock {
    place: Place,
    file: File,
    has_pid: bool,
    claim: Option<UnixDatagram>,
}

/// Where the file belongs.
#[derive(Debug)]
struct Place {
    root: PathBuf,
    folder: RememberedFolder,
    host: String,
}

impl StoreLock {
    /// Returns the lock, and whether the last holder had left its pid in it.
    pub(super) fn take(store: &Store) -> Result<(Self, bool), StoreError> {
        let place = Place {
            root: store.root.clone(),
            folder: store.folder.clone(),
            host: store.host.clone(),
        };
        let started = Instant::now();
        let mut claim = place.claim();
        while claim
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
            && !place.has_pid()
            && started.elapsed() < CLAIM_WAIT
        {
            thread::sleep(POLL);
            claim = place.claim();
        }
        let file = place.lock()?;
        let had_pid = file.metadata().is_ok_and(|file| file.len() > 0);
        let lock = Self {
            has_pid: write_pid(&file),
            place,
            file,
            claim: claim.ok(),
        };
        Ok((lock, had_pid))
    }

    /// Locks the store again if the file is gone, and returns whether it was.
    pub(super) fn restore(&mut self) -> Result<bool, StoreError> {
        if self.claim.is_none() {
            self.claim = self.place.claim().ok();
        }
        let was_gone = !self
            .is_in_place()
            .map_err(|cause| self.place.error(cause))?;
        if was_gone {
            self.file = self.place.lock()?;
            self.has_pid = false;
        }
        if !self.has_pid {
            self.has_pid = write_pid(&self.file);
        }
        Ok(was_gone)
    }

    /// Fails if that cannot be told. A second lock on our own file would be refused.
    fn is_in_place(&self) -> io::Result<bool> {
        let Some(found) = super::folder::found(fs::symlink_metadata(self.place.path()))? else {
            return Ok(false);
        };
        // Over NFS, a file that another host has deleted has no metadata.
        let ours = self.file.metadata();
        Ok(ours.is_ok_and(|ours| (ours.dev(), ours.ino()) == (found.dev(), found.ino())))
    }

    pub(super) fn note_clean_end(&self) {
        let _ = self.file.set_len(0);
    }
}

impl Place {
    fn name(&self) -> String {
        format!("{}.lock", self.host)
    }

    fn path(&self) -> PathBuf {
        self.root.join(STATE).join(self.name())
    }

    fn has_pid(&self) -> bool {
        fs::metadata(self.path()).is_ok_and(|file| file.len() > 0)
    }

    fn claim(&self) -> io::Result<UnixDatagram> {
        let hash = FxBuildHasher.hash_one((self.folder.real_path(), &self.host));
        let name = format!("monitor/store/{hash:016x}");
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
    }

    fn lock(&self) -> Result<File, StoreError> {
        let file = self.open().map_err(|cause| self.error(cause))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(cause)) => Err(self.error(cause)),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked {
                path: self.root.clone(),
                host: self.host.clone(),
                pid: holder(&file),
            }),
        }
    }

    /// We never remove the file, since two housekeepers could then lock different files of one
    /// name.
    fn open(&self) -> io::Result<File> {
        self.folder.restore()?;
        let state = Folder::open(&self.root)?.make(STATE)?;
        state.file(&self.name(), OFlags::RDWR | OFlags::CREATE)
    }

    fn error(&self, cause: io::Error) -> StoreError {
        StoreError::Io {
            path: self.root.clone(),
            cause,
        }
    }
}

/// A full disk is no reason to refuse, since the housekeeper is what makes room.
fn write_pid(file: &File) -> bool {
    let pid = std::process::id().to_string();
    file.set_len(0).is_ok() && file.write_all_at(pid.as_bytes(), 0).is_ok()
}

fn holder(lock: &File) -> Option<u32> {
    // The holder writes its pid a moment after it takes the lock.
    thread::sleep(POLL);
    io::read_to_string(lock.take(16)).ok()?.parse().ok()
}
