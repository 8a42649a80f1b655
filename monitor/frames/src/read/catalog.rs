//! The partitions of some stores, and their files. A daemon may be merging those meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{DataFile, Filter, ReadError, Reader, Selection};
use crate::keeper::{self, Partition};
use crate::store::{Date, host_label};

const ATTEMPTS: u32 = 20;

/// By host and table: the store and partition of each date.
pub(super) struct Catalog(BTreeMap<String, BTreeMap<String, Vec<(PathBuf, Partition)>>>);

/// The names in a folder, bar those that every reader of Parquet passes over. One that has gone has none.
fn names(folder: &Path) -> Result<BTreeSet<OsString>, ReadError> {
    let listed =
        std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: BTreeSet<OsString> = match listed {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            BTreeSet::new()
        }
        listed => listed.map_err(|cause| ReadError::Io { path: folder.to_owned(), cause })?,
    };
    names.retain(|name| !matches!(name.as_bytes().first(), Some(b'.' | b'_')));
    Ok(names)
}

fn texts(folder: &Path) -> Result<Vec<String>, ReadError> {
    Ok(names(folder)?.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

impl Catalog {
    pub(super) fn list(roots: &[PathBuf], filter: &Filter) -> Result<Self, ReadError> {
        let dates = Date::of(filter.since.unwrap_or(i64::MIN))
            ..=Date::of(filter.until.unwrap_or(i64::MAX).saturating_sub(1));
        let wanted: Vec<_> = filter.hosts.iter().map(|name| host_label(name)).collect();
        let (mut hosts, mut seen) = (BTreeMap::<_, BTreeMap<_, Vec<_>>>::new(), BTreeSet::new());
        for root in roots {
            if !seen.insert(root.canonicalize().map_err(|cause| ReadError::Io { path: root.clone(), cause })?)
            {
                continue;
            }
            let mut partitions = Vec::new();
            for table in texts(root)?.iter().filter(|table| Partition::new(table, Date(0)).is_some()) {
                partitions.extend(
                    texts(&root.join(table))?.iter().filter_map(|date| Partition::parse(table, date)),
                );
            }
            if partitions.is_empty() {
                return Err(ReadError::NoStore(root.clone()));
            }
            for partition in partitions.into_iter().filter(|partition| dates.contains(&partition.date)) {
                let folders = texts(&root.join(&partition.table).join(partition.date_folder()))?;
                for host in folders.iter().filter_map(|folder| folder.strip_prefix("host=")) {
                    if wanted.is_empty() || wanted.iter().any(|name| name == host) {
                        let tables = hosts.entry(host.to_owned()).or_default();
                        tables
                            .entry(partition.table.clone())
                            .or_default()
                            .push((root.clone(), partition.clone()));
                    }
                }
            }
        }
        Ok(Self(hosts))
    }

    pub(super) fn first_and_last_date(&self, tables: &[&str]) -> BTreeSet<Date> {
        let partitions =
            self.0.values().flat_map(|all| tables.iter().filter_map(|table| all.get(*table))).flatten();
        let dates = partitions.map(|(_, partition)| partition.date);
        dates.clone().min().into_iter().chain(dates.max()).collect()
    }
}

impl Reader<'_> {
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &str> {
        self.catalog.0.keys().map(String::as_str)
    }

    /// The format's own tables, and those that `--kinds` has added.
    pub(crate) fn tables(&self) -> BTreeSet<&str> {
        let found = self.catalog.0.values().flat_map(BTreeMap::keys).map(String::as_str);
        found.chain(crate::tables::NAMES).collect()
    }

    /// The sound files that may have selected rows, in order of their first time.
    pub(crate) fn files(
        &self,
        table: &str,
        host: &str,
        selection: &Selection,
    ) -> Result<Vec<DataFile>, ReadError> {
        let mut files = Vec::new();
        for (root, partition) in
            self.catalog.0.get(host).and_then(|tables| tables.get(table)).into_iter().flatten()
        {
            for (path, opened) in open_partition(root, partition, host)? {
                match opened {
                    Ok(file) => files.push(file),
                    Err(super::file::Refusal::Newer(version)) => {
                        return Err(ReadError::Newer { path, version });
                    }
                    Err(refusal) => self.skip(&path, &refusal.to_string()),
                }
            }
        }
        files.retain(|file| {
            file.rows > 0 && (file.has_untimed || file.times.is_none_or(|times| selection.overlaps(times)))
        });
        files.sort_by_key(|file| (file.times, file.date));
        Ok(files)
    }
}

type Opened = (PathBuf, Result<DataFile, super::file::Refusal>);

/// Opens the files of one moment, so that a merge neither hides rows nor shows them twice.
fn open_partition(root: &Path, partition: &Partition, host: &str) -> Result<Vec<Opened>, ReadError> {
    let folder = root.join(&partition.table).join(partition.date_folder()).join(format!("host={host}"));
    let mut opened = BTreeMap::<OsString, _>::new();
    let mut listed = names(&folder)?;
    for _ in 0..ATTEMPTS {
        opened.retain(|name, _| listed.contains(name));
        for name in listed {
            opened.entry(name).or_insert_with_key(|name| DataFile::open(folder.join(name), partition));
        }
        let merged = keeper::merged_away(root, partition, host, |output| {
            opened.contains_key(std::ffi::OsStr::new(output))
        });
        listed = names(&folder)?;
        let is_new_merge = |name: &OsString| !opened.contains_key(name) && keeper::is_merged(name, host);
        if opened.keys().all(|name| listed.contains(name)) && !listed.iter().any(is_new_merge) {
            opened.retain(|name, _| !merged.iter().any(|input| name == input.as_str()));
            return Ok(opened.into_iter().map(|(name, file)| (folder.join(name), file)).collect());
        }
    }
    Err(ReadError::Io { path: folder, cause: std::io::Error::other("its files keep changing") })
}
