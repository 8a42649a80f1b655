//! Notices when a folder that has been given rows is deleted, emptied, moved or replaced.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::store::{Date, Store};
use crate::tables::Table;

/// A date is watched for this long after its end. Deleting an older one loses nothing of ours.
const WATCHED_AFTER_END_NS: i64 = 3600 * 1_000_000_000;
/// Enough for all tables on two dates.
const MAX_WATCHED: usize = 128;

pub(super) fn oldest_watched_date(now_ns: i64) -> Date {
    Date::of(now_ns.saturating_sub(WATCHED_AFTER_END_NS))
}

/// This host's part of one table and date, whose files are gone.
pub(super) struct DeletedPartition {
    pub(super) table: &'static Table,
    pub(super) date: Date,
    /// Whether it was the housekeeper that deleted them.
    pub(super) has_expired: bool,
}

/// The recent partitions that have been given rows.
#[derive(Default)]
pub(super) struct WatchedPartitions(BTreeMap<(&'static str, Date), WatchedFolder>);

struct WatchedFolder {
    table: &'static Table,
    path: PathBuf,
    identity: Identity,
}

/// A folder's device, inode and birth. A new folder may get a deleted one's inode.
type Identity = (u64, u64, Option<SystemTime>);

fn identity_of(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

impl WatchedPartitions {
    /// Starts to watch a partition in which a file has been put.
    pub(super) fn add(&mut self, store: &Store, table: &'static Table, date: Date) {
        let key = (table.name, date);
        if self.0.len() >= MAX_WATCHED || self.0.contains_key(&key) {
            return;
        }
        if let Some(listener) = &store.listener {
            // Whatever has expired there was from before.
            listener.take_expired(table.name, date);
        }
        if let Ok(folder) = WatchedFolder::at(table, store.folder_of(table.name, date)) {
            self.0.insert(key, folder);
        }
    }

    pub(super) fn is_deleted(&self, table: &Table, date: Date) -> bool {
        let folder = self.0.get(&(table.name, date));
        folder.is_some_and(WatchedFolder::is_deleted)
    }

    /// The partitions that are gone, which are then no longer watched.
    pub(super) fn take_deleted(&mut self, store: &Store) -> Vec<DeletedPartition> {
        let mut deleted = Vec::new();
        for ((name, date), folder) in self.0.extract_if(.., |_, folder| folder.is_deleted()) {
            let listener = store.listener.as_ref();
            deleted.push(DeletedPartition {
                table: folder.table,
                date,
                has_expired: listener.is_some_and(|listener| listener.take_expired(name, date)),
            });
        }
        deleted
    }

    pub(super) fn forget_before(&mut self, oldest: Date) {
        self.0.retain(|(_, date), _| *date >= oldest);
    }
}

impl WatchedFolder {
    fn at(table: &'static Table, path: PathBuf) -> io::Result<Self> {
        Ok(Self {
            table,
            identity: identity_of(&fs::metadata(&path)?),
            path,
        })
    }

    /// A folder that cannot be read for another reason, such as a fault of the disk, is not.
    fn is_deleted(&self) -> bool {
        match self.has_files() {
            Ok(has_files) => !has_files,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }

    /// A merge renames and removes files but leaves one, so this does not look for a certain name.
    fn has_files(&self) -> io::Result<bool> {
        if identity_of(&fs::metadata(&self.path)?) != self.identity {
            return Ok(false);
        }
        for entry in fs::read_dir(&self.path)? {
            if entry?
                .path()
                .extension()
                .is_some_and(|end| end == "parquet")
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
