//! Finds the monitors that are writing to a store, and those that ended without finishing.
//!
//! A writer keeps a locked file in `.writers/`, which holds the time of its last flush. It removes
//! the file once all its rows are stored. So a file that is not locked marks a recording that was
//! cut short.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// The folder of the writers' files, which are named `TIME-HOST-PID`.
pub const WRITERS: &str = ".writers";

/// A recording that has not been finished.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The host's name in the store.
    pub host: String,
    /// Whether its monitor is still running.
    pub is_live: bool,
    /// The Unix time of its last flush, or else of its start.
    pub flushed_ns: i64,
    /// The file that marks it.
    pub path: PathBuf,
}

impl Recording {
    /// The unfinished recordings of the store in a folder.
    pub(crate) fn all_in(root: &Path) -> Vec<Self> {
        let Ok(entries) = fs::read_dir(root.join(WRITERS)) else {
            return Vec::new();
        };
        entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
            .filter_map(|entry| Self::read(entry.path()))
            .collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        let (started, rest) = path.file_name()?.to_str()?.split_once('-')?;
        let started_ns = started.parse().ok()?;
        let (host, _pid) = rest.rsplit_once('-')?;
        let file = File::open(&path).ok()?;
        let is_live = file.try_lock_shared().is_err();
        // A writer that finishes removes its file before it gives up the lock.
        if !is_live && !path.exists() {
            return None;
        }
        let flushed = io::read_to_string(file.take(32)).unwrap_or_default();
        Some(Self {
            host: host.to_owned(),
            is_live,
            flushed_ns: flushed.trim().parse().unwrap_or(started_ns),
            path,
        })
    }
}
