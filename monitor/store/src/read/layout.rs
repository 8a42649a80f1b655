//! Lists the folders of one store, and notes what is out of place among them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::is_clutter;
use super::{ReadError, Recording};
use crate::bucket::Bucket;
use crate::partition::Partition;
use crate::tables::{self, Retention};

/// Where a store is.
#[derive(Clone)]
pub(super) enum Root {
    Folder(PathBuf),
    Bucket(Arc<Bucket>),
}

/// The names in a folder, without the hidden files of other tools. A missing folder is empty.
pub(super) fn names(folder: &Path) -> Result<BTreeSet<OsString>, ReadError> {
    let listed: io::Result<BTreeSet<OsString>> = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names = match listed {
        Ok(names) => names,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            BTreeSet::new()
        }
        Err(cause) => {
            return Err(ReadError::Io {
                path: folder.to_owned(),
                cause,
            });
        }
    };
    names.retain(|name| !is_clutter(name.as_bytes()));
    Ok(names)
}

impl Root {
    /// Returns the store and its canonical name, by which a store that is given twice is noticed.
    pub(super) fn open(path: &Path) -> Result<(Self, PathBuf), ReadError> {
        if let Some(url) = path.to_str().filter(|text| Bucket::is_named_by(text)) {
            let bucket = Bucket::open(url)?;
            let name = bucket.url().into();
            return Ok((Self::Bucket(Arc::new(bucket)), name));
        }
        let name = path.canonicalize().map_err(|cause| ReadError::Io {
            path: path.to_owned(),
            cause,
        })?;
        Ok((Self::Folder(path.to_owned()), name))
    }

    fn folders(&self, within: &str) -> Result<Vec<String>, ReadError> {
        Ok(match self {
            Self::Folder(root) => {
                let folder = if within.is_empty() {
                    root.clone()
                } else {
                    root.join(within)
                };
                names(&folder)?
                    .into_iter()
                    .filter_map(|name| name.into_string().ok())
                    .collect()
            }
            Self::Bucket(bucket) => bucket.folders(within)?,
        })
    }

    /// The path or URL of something in the store, for messages.
    fn path_of(&self, within: &str) -> PathBuf {
        match self {
            Self::Folder(root) => root.join(within),
            Self::Bucket(bucket) => format!("{}/{within}", bucket.url()).into(),
        }
    }

    /// Every date of every table that the registry knows. What is out of place goes to `strays`.
    pub(super) fn partitions(
        &self,
        strays: &mut Vec<PathBuf>,
    ) -> Result<Vec<Partition>, ReadError> {
        let mut partitions = Vec::new();
        for table in self.folders("")? {
            if tables::find(&table).is_none() {
                if is_named_after_a_table(&table) {
                    strays.push(self.path_of(&table));
                }
                continue;
            }
            for date_folder in self.folders(&table)? {
                match Partition::parse(&table, &date_folder) {
                    Some(partition) => partitions.push(partition),
                    None => strays.push(self.path_of(&format!("{table}/{date_folder}"))),
                }
            }
        }
        Ok(partitions)
    }

    /// The hosts that have a folder in a partition. What is out of place goes to `strays`.
    pub(super) fn hosts(
        &self,
        partition: &Partition,
        strays: &mut Vec<PathBuf>,
    ) -> Result<Vec<String>, ReadError> {
        let within = format!("{}/{}", partition.table, partition.date_folder());
        let mut hosts = Vec::new();
        for folder in self.folders(&within)? {
            match folder.strip_prefix("host=") {
                Some(host) => hosts.push(host.to_owned()),
                None => strays.push(self.path_of(&format!("{within}/{folder}"))),
            }
        }
        Ok(hosts)
    }

    /// The recordings that have not been finished. Their marks are not shipped to a bucket.
    pub(super) fn recordings(&self) -> Vec<Recording> {
        match self {
            Self::Folder(root) => Recording::all_in(root),
            Self::Bucket(_) => Vec::new(),
        }
    }

    /// A folder that cannot be read is named when its files are listed.
    fn has_file_in(&self, partition: &Partition) -> bool {
        let within = format!("{}/{}", partition.table, partition.date_folder());
        let Ok(hosts) = self.folders(&within) else {
            return true;
        };
        let is_empty = |host: &String| {
            let files = self.folders(&format!("{within}/{host}"));
            files.is_ok_and(|files| files.is_empty())
        };
        !hosts.iter().all(is_empty)
    }

    /// The tables that a report rests on, and that have no file. Each flush makes them all.
    pub(super) fn missing_tables(&self, partitions: &[Partition]) -> Vec<&'static str> {
        let has = |table: &str| {
            let mut of_table = partitions.iter().filter(|each| each.table == table);
            // Retention empties a raw table, and the others show what it had.
            of_table.any(|each| each.retention == Retention::Raw || self.has_file_in(each))
        };
        let flushed = ["activity", "calls", "kernel_stats", "losses"];
        // A bucket's own rules may expire the one empty file of a table.
        if matches!(self, Self::Bucket(_)) || !flushed.into_iter().any(has) {
            return Vec::new();
        }
        let needed = flushed.into_iter().chain(["processes"]);
        needed.filter(|table| !has(table)).collect()
    }
}

/// Whether a name is like `activity (1)` or `calls.bak`. A later release's table is not.
fn is_named_after_a_table(name: &str) -> bool {
    name.split_once([' ', '.', '-', '('])
        .is_some_and(|(first_word, _)| tables::find(first_word).is_some())
}
