//! Keeps a probe from being attached or taken off while a process that maps its file is stuck.
//!
//! For either, the kernel locks the address space of every process that maps the file, whichever
//! process the probe is for. No process on the host can fork until it has had them all. So the
//! monitor first waits for each of those locks in a way that holds nobody else up.

use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

use super::links::Link;
use crate::held_file::HeldFile;
use crate::identity;
use crate::pool::lock;

/// A device and an inode.
type FileId = (u64, u64);

/// For each probed file, the processes that have been probed in it.
#[derive(Clone, Default)]
pub(super) struct Mappers(Arc<Mutex<FxHashMap<FileId, FxHashSet<i32>>>>);

/// The processes that map one file.
#[derive(Clone)]
pub(super) struct MappersOfFile {
    all: Mappers,
    file: FileId,
}

/// A link that waits for the processes that map its file before it is closed.
struct GuardedLink {
    mappers: MappersOfFile,
    _link: Link,
}

impl Mappers {
    /// Notes that `pid` maps `file`.
    pub(super) fn add(&self, file: &HeldFile, pid: i32) -> MappersOfFile {
        let (device, inode, ..) = file.version();
        lock(&self.0)
            .entry((device, inode))
            .or_default()
            .insert(pid);
        MappersOfFile {
            all: self.clone(),
            file: (device, inode),
        }
    }

    fn wait(&self, file: FileId) {
        let pids = lock(&self.0).get(&file).cloned().unwrap_or_default();
        for pid in pids {
            // Reading it takes the lock of the process's address space. One without a command line
            // has no address space left.
            if identity::command(pid).is_none() {
                self.forget(file, pid);
            }
        }
    }

    fn forget(&self, file: FileId, pid: i32) {
        let mut all = lock(&self.0);
        if let Some(pids) = all.get_mut(&file) {
            pids.remove(&pid);
            if pids.is_empty() {
                all.remove(&file);
            }
        }
    }
}

impl MappersOfFile {
    /// Blocks while one of the processes holds the lock of its address space.
    pub(super) fn wait(&self) {
        self.all.wait(self.file);
    }

    /// Makes a link wait likewise before it is closed.
    pub(super) fn guard(&self, link: impl Send + 'static) -> Link {
        Box::new(GuardedLink {
            mappers: self.clone(),
            _link: Box::new(link),
        })
    }
}

impl Drop for GuardedLink {
    fn drop(&mut self) {
        self.mappers.wait();
    }
}
