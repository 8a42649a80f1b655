//! Adds files to a store, which is a folder of Parquet files:
//! `DIR/<table>/date=YYYY-MM-DD/host=NAME/*.parquet`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use polars_core::prelude::{DataFrame, PlSmallStr, PolarsError, PolarsResult};

use crate::host;
use crate::remembered_folder::RememberedFolder;

/// The nanoseconds in a day, which is the span of one partition.
pub const DAY_NS: i64 = monitor_core::ids::DAY_NS;
/// Files are written here, and then moved. Readers skip a folder whose name starts with a dot.
pub const STAGING: &str = ".staging";
/// A staged file lives for a moment, so one of this age was left by a crash.
pub(crate) const STALE: Duration = Duration::from_hours(1);

/// Why rows could not be stored.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The file system refused.
    #[error("cannot write to {}: {cause}", path.display())]
    Io {
        /// The folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// Another daemon maintains this host's part of the folder.
    #[error(
        "another monitor{} already keeps {} for host {host}; stop it, or choose another folder",
        pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default(),
        path.display()
    )]
    Locked {
        /// The folder.
        path: PathBuf,
        /// The host's name in the store.
        host: String,
        /// The holder, as its own pid namespace numbers it. It is unknown if the disk was full.
        pid: Option<u32>,
    },
    /// Polars could not build or encode a frame.
    #[error("cannot build a table: {0}")]
    Polars(#[from] PolarsError),
}

/// A UTC date, in days since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Date(
    /// The number of days.
    pub i64,
);

impl Date {
    /// The date of a Unix time in nanoseconds.
    pub fn of(unix_ns: i64) -> Self {
        Self(unix_ns.div_euclid(DAY_NS))
    }
}

impl std::fmt::Display for Date {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let midnight = jiff::Timestamp::from_second(self.0 * 86_400).unwrap_or_default();
        jiff::tz::Offset::UTC.to_datetime(midnight).date().fmt(f)
    }
}

/// The housekeeper, as the writer sees it.
pub(crate) trait Listener: std::fmt::Debug + Send + Sync {
    /// Receives the table, the date and the size of each new file.
    fn written(&self, table: &str, date: Date, bytes: u64);
    /// Whether the housekeeper has emptied this partition since it was last asked.
    fn take_expired(&self, table: &str, date: Date) -> bool;
    /// Receives whether there are losses of which the store has no record.
    fn set_losses_unstored(&self, are_unstored: bool);
}

/// A store that is open for writing. Several monitors may write to one.
#[derive(Debug)]
pub struct Store {
    pub(crate) root: PathBuf,
    pub(crate) folder: RememberedFolder,
    pub(crate) host: String,
    pub(crate) listener: Option<Arc<dyn Listener>>,
}

impl Store {
    /// Makes the folder if need be, and proves that it can be written to.
    pub fn open(root: &Path, host: Option<&str>) -> Result<Self, StoreError> {
        let own_name =
            monitor_core::text::from_bytes(rustix::system::uname().nodename().to_bytes());
        let folder = fs::create_dir_all(root)
            .and_then(|()| RememberedFolder::of(root))
            .map_err(|cause| StoreError::Io {
                path: root.to_owned(),
                cause,
            })?;
        let store = Self {
            folder,
            root: root.to_owned(),
            host: host::label(host.unwrap_or(&own_name)),
            listener: None,
        };
        store.probe().map_err(|cause| store.io_error(cause))?;
        store.remove_stale_files();
        Ok(store)
    }

    /// Makes the staging folder, and makes and removes a file in it.
    fn probe(&self) -> io::Result<()> {
        let staging = self.root.join(STAGING);
        fs::create_dir_all(&staging)?;
        let probe = staging.join(self.unique_name());
        File::create_new(&probe)?;
        fs::remove_file(probe)
    }

    fn remove_stale_files(&self) {
        let Ok(entries) = fs::read_dir(self.root.join(STAGING)) else {
            return;
        };
        for entry in entries.flatten() {
            if let Ok(modified) = entry.metadata().and_then(|file| file.modified())
                && modified.elapsed().is_ok_and(|age| age > STALE)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub(crate) fn io_error(&self, cause: io::Error) -> StoreError {
        StoreError::Io {
            path: self.root.clone(),
            cause,
        }
    }

    /// Whether any monitor has written to the table.
    pub fn has_table(&self, table: &str) -> bool {
        // Files lie below a date's folder and a host's.
        has_entry_at_depth(&self.root.join(table), 2)
    }

    /// Adds a file to a table. It appears whole or not at all.
    ///
    /// The frames must have one schema. `delta` names the columns to be delta-encoded.
    pub fn write(
        &self,
        table: &str,
        date: Date,
        frames: impl IntoIterator<Item = PolarsResult<DataFrame>>,
        delta: &[PlSmallStr],
    ) -> Result<(), StoreError> {
        let mut has_rows = false;
        let frames = frames
            .into_iter()
            .inspect(|frame| has_rows |= frame.as_ref().is_ok_and(|frame| frame.height() > 0));
        let mut bytes = Vec::new();
        crate::parquet::write(&mut bytes, frames, delta)?;
        self.publish(table, date, &bytes, has_rows)
    }

    /// Like [`Self::write`], for a file that is encoded already.
    pub(crate) fn publish(
        &self,
        table: &str,
        date: Date,
        bytes: &[u8],
        has_rows: bool,
    ) -> Result<(), StoreError> {
        let name = self.unique_name();
        let staged = self.root.join(STAGING).join(&name);
        let folder = self.folder_of(table, date);
        let published = self
            .stage(&staged, bytes, has_rows)
            .and_then(|()| self.move_into(&staged, &folder, &format!("{name}.parquet")));
        if let Err(cause) = published {
            let _ = fs::remove_file(&staged);
            return Err(self.io_error(cause));
        }
        if let Some(listener) = &self.listener {
            listener.written(table, date, bytes.len() as u64);
        }
        Ok(())
    }

    /// This host's folder in a table and date.
    pub(crate) fn folder_of(&self, table: &str, date: Date) -> PathBuf {
        self.root
            .join(format!("{table}/date={date}/host={}", self.host))
    }

    fn stage(&self, staged: &Path, bytes: &[u8], has_rows: bool) -> io::Result<()> {
        self.folder.restore()?;
        create_below(&self.root, &self.root.join(STAGING))?;
        let mut file = File::create_new(staged)?;
        file.write_all(bytes)?;
        // Without this, a power cut could leave the name with no data behind it.
        if has_rows {
            file.sync_data()?;
        }
        Ok(())
    }

    /// Any host's housekeeper may remove the folder or its parent while they are empty, so this
    /// tries again.
    fn move_into(&self, file: &Path, folder: &Path, name: &str) -> io::Result<()> {
        let attempt = || {
            create_below(&self.root, folder)?;
            fs::rename(file, folder.join(name))
        };
        for _ in 0..100 {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        attempt()
    }

    fn unique_name(&self) -> String {
        format!("{}-{}-{}", unix_now_ns(), self.host, std::process::id())
    }
}

pub(crate) fn unix_now_ns() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

fn has_entry_at_depth(folder: &Path, depth: u32) -> bool {
    let Ok(entries) = fs::read_dir(folder) else {
        return false;
    };
    entries
        .flatten()
        .any(|entry| depth == 0 || has_entry_at_depth(&entry.path(), depth - 1))
}

/// Makes the folders from `root` down to `folder`. It never makes `root` itself, which may have
/// been deleted a moment ago and must come back with its old mode and owner.
fn create_below(root: &Path, folder: &Path) -> io::Result<()> {
    if folder == root || folder.is_dir() {
        return Ok(());
    }
    if let Some(parent) = folder.parent() {
        create_below(root, parent)?;
    }
    match fs::create_dir(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_is_deleted_during_a_write_is_not_made_with_another_mode() {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().join("store");
        let store = Store::open(&root, Some("host")).unwrap();
        let staged = root.join(STAGING).join("file");
        store.stage(&staged, b"rows", true).unwrap();
        fs::remove_dir_all(&root).unwrap();
        let folder = store.folder_of("activity", Date(0));
        assert!(store.move_into(&staged, &folder, "file.parquet").is_err());
        assert!(!root.exists());
    }

    #[test]
    fn a_date_turns_at_midnight_utc() {
        let midnight = 1_798_156_800_000_000_000;
        assert_eq!(
            [midnight - 1, midnight].map(|ns| Date::of(ns).to_string()),
            ["2026-12-24", "2026-12-25"]
        );
    }
}
