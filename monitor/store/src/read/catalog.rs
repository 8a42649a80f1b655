//! The partitions of some stores, and their files. A daemon may be merging those meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::Opened;
use super::{DataFile, Filter, ReadError, Reader, Selection};
use crate::Bucket;
use crate::keeper::{self, Partition};
use crate::store::{Date, host_label};

const ATTEMPTS: u32 = 20;

/// By host and table: the store and partition of each date.
pub(super) struct Catalog(BTreeMap<String, BTreeMap<String, Vec<(Root, Partition)>>>);

#[derive(Clone)]
enum Root {
    Folder(PathBuf),
    Bucket(Arc<Bucket>),
}

/// The names in a folder, bar those that every reader of Parquet passes over. One that has gone has none.
fn names(folder: &Path) -> Result<BTreeSet<OsString>, ReadError> {
    let listed = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: BTreeSet<OsString> = match listed {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            BTreeSet::new()
        }
        listed => listed.map_err(|cause| ReadError::Io {
            path: folder.to_owned(),
            cause,
        })?,
    };
    names.retain(|name| !matches!(name.as_bytes().first(), Some(b'.' | b'_')));
    Ok(names)
}

impl Root {
    /// The store, and a name that is the same however it was spelt.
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
}

impl Catalog {
    pub(super) fn list(roots: &[PathBuf], filter: &Filter) -> Result<Self, ReadError> {
        let dates = Date::of(filter.since.unwrap_or(i64::MIN))
            ..=Date::of(filter.until.unwrap_or(i64::MAX).saturating_sub(1));
        let wanted: Vec<_> = filter.hosts.iter().map(|name| host_label(name)).collect();
        let (mut hosts, mut seen) = (BTreeMap::<_, BTreeMap<_, Vec<_>>>::new(), BTreeSet::new());
        for path in roots {
            let (root, name) = Root::open(path)?;
            if !seen.insert(name) {
                continue;
            }
            let mut partitions = Vec::new();
            for table in root
                .folders("")?
                .iter()
                .filter(|table| Partition::new(table, Date(0)).is_some())
            {
                partitions.extend(
                    root.folders(table)?
                        .iter()
                        .filter_map(|date| Partition::parse(table, date)),
                );
            }
            if partitions.is_empty() {
                return Err(ReadError::NoStore(path.clone()));
            }
            for partition in partitions
                .into_iter()
                .filter(|partition| dates.contains(&partition.date))
            {
                let folders =
                    root.folders(&format!("{}/{}", partition.table, partition.date_folder()))?;
                for host in folders
                    .iter()
                    .filter_map(|folder| folder.strip_prefix("host="))
                {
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
        let partitions = self
            .0
            .values()
            .flat_map(|all| tables.iter().filter_map(|table| all.get(*table)))
            .flatten();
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
        let found = self
            .catalog
            .0
            .values()
            .flat_map(BTreeMap::keys)
            .map(String::as_str);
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
        for (root, partition) in self
            .catalog
            .0
            .get(host)
            .and_then(|tables| tables.get(table))
            .into_iter()
            .flatten()
        {
            let all = match root {
                Root::Folder(root) => open_partition(root, partition, host)?,
                Root::Bucket(bucket) => super::remote::open_partition(bucket, partition, host)?,
            };
            for (path, opened) in all {
                match opened {
                    Ok(file) => files.push(file),
                    Err(refusal) => self.skip(&path, refusal)?,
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

/// Opens the files of one moment, so that a merge neither hides rows nor shows them twice.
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
        let merged = keeper::merged_away(root, partition, host, |output| {
            opened.contains_key(std::ffi::OsStr::new(output))
        });
        listed = names(&folder)?;
        let is_new_merge =
            |name: &OsString| !opened.contains_key(name) && keeper::is_merged(name, host);
        if opened.keys().all(|name| listed.contains(name)) && !listed.iter().any(is_new_merge) {
            opened.retain(|name, _| !merged.iter().any(|input| name == input.as_str()));
            return Ok(opened
                .into_iter()
                .map(|(name, file)| (folder.join(name), file))
                .collect());
        }
    }
    Err(ReadError::Io {
        path: folder,
        cause: std::io::Error::other("its files keep changing"),
    })
}
