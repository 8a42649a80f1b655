//! Finds the partitions of some stores, and opens their files. A daemon may be merging those files
//! at the same time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{DataFile, Opened};
use super::filter::{Filter, Selection};
use super::{ReadError, Reader, remote};
use crate::bucket::Bucket;
use crate::partition::Partition;
use crate::store::Date;
use crate::{host, housekeeper, tables};

/// How often a folder is listed again because a merge changed it.
const ATTEMPTS: u32 = 20;

/// The partitions, each with its store, by host and then by table.
pub(super) struct Catalog(BTreeMap<String, BTreeMap<String, Vec<(Root, Partition)>>>);

/// Where a store is.
#[derive(Clone)]
enum Root {
    Folder(PathBuf),
    Bucket(Arc<Bucket>),
}

/// The names in a folder, without those that Parquet readers pass over. A missing folder is empty.
fn names(folder: &Path) -> Result<BTreeSet<OsString>, ReadError> {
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
    names.retain(|name| !matches!(name.as_bytes().first(), Some(b'.' | b'_')));
    Ok(names)
}

impl Root {
    /// Returns the store and its canonical name, by which a store that is given twice is noticed.
    fn open(path: &Path) -> Result<(Self, PathBuf), ReadError> {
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

    /// Every date of every table that the registry knows.
    fn partitions(&self) -> Result<Vec<Partition>, ReadError> {
        let mut partitions = Vec::new();
        for table in self.folders("")? {
            if tables::find(&table).is_none() {
                continue;
            }
            for date_folder in self.folders(&table)? {
                if let Some(partition) = Partition::parse(&table, &date_folder) {
                    partitions.push(partition);
                }
            }
        }
        Ok(partitions)
    }

    /// The hosts that have a folder in a partition.
    fn hosts(&self, partition: &Partition) -> Result<Vec<String>, ReadError> {
        let folders = self.folders(&format!("{}/{}", partition.table, partition.date_folder()))?;
        Ok(folders
            .iter()
            .filter_map(|folder| folder.strip_prefix("host="))
            .map(str::to_owned)
            .collect())
    }
}

impl Catalog {
    /// Lists the partitions of the dates and hosts that `filter` selects.
    pub(super) fn list(roots: &[PathBuf], filter: &Filter) -> Result<Self, ReadError> {
        let first_date = Date::of(filter.since.unwrap_or(i64::MIN));
        let last_date = Date::of(filter.until.unwrap_or(i64::MAX).saturating_sub(1));
        let mut catalog = Self(BTreeMap::new());
        let mut seen = BTreeSet::new();
        for path in roots {
            let (root, name) = Root::open(path)?;
            if !seen.insert(name) {
                continue;
            }
            let partitions = root.partitions()?;
            if partitions.is_empty() {
                return Err(ReadError::NoStore(path.clone()));
            }
            for partition in partitions {
                if !(first_date..=last_date).contains(&partition.date) {
                    continue;
                }
                for host in root.hosts(&partition)? {
                    catalog.add(host, &root, &partition);
                }
            }
        }
        if !filter.hosts.is_empty() {
            let wanted: BTreeSet<_> = filter
                .hosts
                .iter()
                .map(|name| catalog.label_of(name))
                .collect();
            catalog.0.retain(|label, _| wanted.contains(label));
        }
        Ok(catalog)
    }

    /// The label under which a host's rows are. An earlier release gave some names another.
    fn label_of(&self, name: &str) -> String {
        let label = host::label(name);
        let former = host::former_label(name);
        if self.0.contains_key(&label) || !self.0.contains_key(&former) {
            return label;
        }
        tracing::warn!(
            "there is no host {label}, so {former} is read: an earlier release stored this name \
             there, and other hosts may share it"
        );
        former
    }

    fn add(&mut self, host: String, root: &Root, partition: &Partition) {
        let by_table = self.0.entry(host).or_default();
        let partitions = by_table.entry(partition.table.clone()).or_default();
        partitions.push((root.clone(), partition.clone()));
    }

    fn partitions(&self, host: &str, table: &str) -> &[(Root, Partition)] {
        match self.0.get(host).and_then(|by_table| by_table.get(table)) {
            Some(partitions) => partitions,
            None => &[],
        }
    }

    /// The first and the last date that any of the tables has.
    pub(super) fn first_and_last_date(&self, tables: &[&str]) -> BTreeSet<Date> {
        let mut dates = BTreeSet::new();
        for host in self.0.keys() {
            for table in tables {
                for (_, partition) in self.partitions(host, table) {
                    dates.insert(partition.date);
                }
            }
        }
        match (dates.first(), dates.last()) {
            (Some(first), Some(last)) => BTreeSet::from([*first, *last]),
            _ => BTreeSet::new(),
        }
    }
}

impl Reader<'_> {
    /// The selected hosts that have data, in order of name.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.catalog.0.keys().map(String::as_str)
    }

    /// The tables that every store has, and those that `--kinds` has added to these stores.
    pub fn tables(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for by_table in self.catalog.0.values() {
            names.extend(by_table.keys().map(String::as_str));
        }
        for table in tables::all() {
            names.insert(table.name);
        }
        names
    }

    /// The files that may have selected rows, in order of their first time. A damaged file is
    /// skipped with a warning.
    pub fn files(
        &self,
        table: &str,
        host: &str,
        selection: &Selection,
    ) -> Result<Vec<DataFile>, ReadError> {
        let mut files = Vec::new();
        for (root, partition) in self.catalog.partitions(host, table) {
            let all = match root {
                Root::Folder(root) => open_partition(root, partition, host)?,
                Root::Bucket(bucket) => remote::open_partition(bucket, partition, host)?,
            };
            for (path, opened) in all {
                match opened {
                    Ok(file) => files.push(file),
                    Err(error) => self.skip(&path, error)?,
                }
            }
        }
        files.retain(|file| {
            file.rows > 0
                && (file.has_untimed || file.times.is_none_or(|times| selection.overlaps(times)))
        });
        files.sort_by_key(|file| (file.times, file.date));
        Ok(files)
    }
}

/// Opens a consistent set of a host's files, so that a merge neither hides rows nor shows them
/// twice. It lists the folder until no merge has changed it between two listings.
fn open_partition(
    root: &Path,
    partition: &Partition,
    host: &str,
) -> Result<Vec<Opened>, ReadError> {
    let folder = root.join(partition.path(host));
    let mut opened = BTreeMap::<OsString, _>::new();
    let mut listed = names(&folder)?;
    for _ in 0..ATTEMPTS {
        opened.retain(|name, _| listed.contains(name));
        for name in listed {
            opened
                .entry(name)
                .or_insert_with_key(|name| DataFile::open(folder.join(name), partition));
        }
        let redundant = housekeeper::merged_away(root, partition, host, |output| {
            opened.contains_key(OsStr::new(output))
        });
        listed = names(&folder)?;
        let has_lost_a_file = opened.keys().any(|name| !listed.contains(name));
        let has_new_merge = listed
            .iter()
            .any(|name| !opened.contains_key(name) && housekeeper::is_merged(name, host));
        if !has_lost_a_file && !has_new_merge {
            opened.retain(|name, _| !redundant.iter().any(|input| name == input.as_str()));
            return Ok(opened
                .into_iter()
                .map(|(name, file)| (folder.join(name), file))
                .collect());
        }
    }
    Err(ReadError::Io {
        path: folder,
        cause: io::Error::other("its files keep changing"),
    })
}
