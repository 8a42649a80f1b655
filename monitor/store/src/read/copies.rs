//! Leaves out the files whose rows are all in another file, so that a copy is counted once.
//!
//! Names and footers only say which files are worth comparing. Their content decides, so a file
//! that was merely renamed is still read.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::PoisonError;

use monitor_core::text::printable;
use polars_core::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use super::file::{DataFile, FileError};
use crate::store::Date;

/// A file of one table, with where it was found.
pub(super) struct Found {
    pub(super) file: DataFile,
    /// The index of its store among those that were given.
    root: usize,
    /// None unless it has the name and the folders that a monitor gave it.
    name: Option<WrittenName>,
    /// Whether it is of another host than the one being read, and is there only to be compared with.
    is_other_hosts: bool,
}

/// The parts of `TIME-HOST-PID.parquet` or `TIME-HOST-PID.mLEVEL.parquet`.
#[derive(PartialEq, Eq)]
struct WrittenName {
    time_ns: i64,
    host: String,
    pid: u32,
    level: u32,
}

impl WrittenName {
    fn of(path: &Path) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(".parquet")?;
        let (time, rest) = stem.split_once('-')?;
        let (host, writer) = rest.rsplit_once('-')?;
        let (pid, level) = writer.split_once(".m").unwrap_or((writer, "0"));
        Some(Self {
            time_ns: time.parse().ok()?,
            host: host.to_owned(),
            pid: pid.parse().ok()?,
            level: level.parse().ok()?,
        })
    }
}

impl Found {
    /// `host` is the name of the file's folder.
    pub(super) fn new(file: DataFile, root: usize, host: &str) -> Self {
        let is_under_its_date = file
            .extent
            .is_none_or(|(first, _)| Date::of(first) == file.date);
        let name = WrittenName::of(&file.path).filter(|name| name.host == host);
        Self {
            name: name.filter(|_| is_under_its_date),
            file,
            root,
            is_other_hosts: false,
        }
    }

    /// The host that wrote it, going by its name, if it is out of place.
    pub(super) fn home(&self) -> Option<String> {
        if self.name.is_some() {
            return None;
        }
        Some(WrittenName::of(&self.file.path)?.host)
    }

    /// Makes it a file that others may be copies of. One that is out of place itself cannot be, or
    /// two hosts could each leave theirs out for the other's.
    pub(super) fn into_original(mut self) -> Option<Self> {
        self.is_other_hosts = true;
        self.name.is_some().then_some(self)
    }

    /// A file whose rows have no time sorts first.
    fn extent(&self) -> (i64, i64) {
        self.file.extent.unwrap_or((i64::MIN, i64::MIN))
    }

    /// Whether `other`, which starts no later and ends no earlier, may have all its rows.
    fn may_be_in(&self, other: &Self) -> bool {
        if other.file.rows < self.file.rows || other.file.schema != self.file.schema {
            return false;
        }
        let (Some(name), Some(others_name)) = (&self.name, &other.name) else {
            return true;
        };
        if self.root != other.root || name == others_name {
            return true;
        }
        // A backup that never deletes keeps the inputs of a merge beside their merged file. In a
        // bucket that cannot happen, and the comparison would be a download.
        self.file.remote.is_none()
            && name.level < others_name.level
            && name.time_ns <= others_name.time_ns
    }
}

impl Reader<'_> {
    /// The files that are no copies. The others are named among those that were left out.
    pub(super) fn without_copies(&self, mut files: Vec<Found>) -> Vec<DataFile> {
        // The smaller store gives way, so that an export is left out and not its source.
        let mut rows_by_root = FxHashMap::<usize, u64>::default();
        for found in &files {
            *rows_by_root.entry(found.root).or_default() += found.file.rows;
        }
        // In this order a file comes after any that has its rows, and a copy after its original.
        files.sort_by_key(|found| {
            let (first, last) = found.extent();
            let is_out_of_place = found.name.is_none();
            (first, Reverse((last, found.file.rows)), is_out_of_place)
        });
        let mut kept = Vec::<Found>::with_capacity(files.len());
        // The indices of the kept files that reach up to the present one's start.
        let mut overlapping = Vec::<usize>::new();
        for found in files {
            let (first, last) = found.extent();
            overlapping.retain(|index| kept[*index].extent().1 >= first);
            let original = overlapping.iter().map(|index| &kept[*index]).find(|other| {
                !found.is_other_hosts
                    && other.extent().1 >= last
                    && rows_by_root[&other.root] >= rows_by_root[&found.root]
                    && found.may_be_in(other)
                    && self.is_within(&found.file, &other.file)
            });
            if let Some(original) = original {
                let original = original.file.path.display();
                let reason = format!("it is a copy: its rows are all in {original}");
                self.leave_out(&found.file.path, reason);
            } else {
                overlapping.push(kept.len());
                kept.push(found);
            }
        }
        kept.retain(|found| !found.is_other_hosts);
        self.remove_recut_copies(&mut kept, &rows_by_root);
        kept.into_iter().map(|found| found.file).collect()
    }

    /// Removes the files whose rows are spread over another store's files, as an export's are. It
    /// warns of one that shares only some.
    fn remove_recut_copies(&self, files: &mut Vec<Found>, rows_by_root: &FxHashMap<usize, u64>) {
        if files.iter().all(|found| found.root == files[0].root) {
            return;
        }
        files.sort_by_key(|found| Reverse(rows_by_root[&found.root]));
        let mut partly_shared = Vec::new();
        for index in (0..files.len()).rev() {
            let found = &files[index];
            match shared_rows(found, files).unwrap_or(0) {
                0 => {}
                rows if rows < found.file.rows => partly_shared.push(found.file.path.clone()),
                _ => {
                    let reason = "it is a copy: its rows are all in another store".to_owned();
                    self.leave_out(&files.remove(index).file.path, reason);
                }
            }
        }
        files.sort_by_key(Found::extent);
        let mut doubled = files
            .iter()
            .filter(|found| partly_shared.contains(&found.file.path));
        if let Some(found) = doubled.find(|found| shared_rows(found, files).unwrap_or(0) > 0) {
            let path = found.file.path.display().to_string();
            tracing::warn!(
                "some rows of {} are in another store too, and count twice",
                printable(&path)
            );
        }
    }

    /// If either file is damaged, both are kept, and the scan names the damaged one.
    fn is_within(&self, part: &DataFile, whole: &DataFile) -> bool {
        let mut compared = self.compared.lock().unwrap_or_else(PoisonError::into_inner);
        *compared
            .entry((part.path.clone(), whole.path.clone()))
            .or_insert_with(|| has_all_rows(whole, part).unwrap_or(false))
    }
}

fn has_all_rows(whole: &DataFile, part: &DataFile) -> Result<bool, FileError> {
    if whole.rows == part.rows && whole.bytes()? == part.bytes()? {
        return Ok(true);
    }
    let mut available = sorted_row_hashes(&whole.load(None)?.0).into_iter();
    let wanted = sorted_row_hashes(&part.load(None)?.0);
    // Each row of `whole` is used up by one match, so that a repeated row must be there as often.
    Ok(wanted.iter().all(|hash| available.any(|own| own == *hash)))
}

/// How many of a local file's rows the local files of other stores have.
fn shared_rows(found: &Found, all: &[Found]) -> Result<u64, FileError> {
    let (first, last) = found.extent();
    let mut elsewhere = FxHashSet::default();
    for other in all {
        if other.root != found.root
            && other.extent().0 <= last
            && first <= other.extent().1
            && found.file.remote.is_none()
            && other.file.remote.is_none()
        {
            elsewhere.extend(sorted_row_hashes(&other.file.load(None)?.0));
        }
    }
    if elsewhere.is_empty() {
        return Ok(0);
    }
    let own = sorted_row_hashes(&found.file.load(None)?.0);
    Ok(own.iter().filter(|hash| elsewhere.contains(hash)).count() as u64)
}

/// The integers, floats and strings tell any two rows of a table apart.
fn sorted_row_hashes(frame: &DataFrame) -> Vec<u64> {
    let mut hashers = vec![DefaultHasher::new(); frame.height()];
    for column in frame.columns() {
        if let Some(integers) = column.try_i64() {
            add_column(&mut hashers, integers.iter());
        } else if let Some(floats) = column.try_f64() {
            let bits = floats.iter().map(|value| value.map(f64::to_bits));
            add_column(&mut hashers, bits);
        } else if let Some(strings) = column.try_str() {
            add_column(&mut hashers, strings.iter());
        }
    }
    let mut sorted: Vec<_> = hashers.iter().map(Hasher::finish).collect();
    sorted.sort_unstable();
    sorted
}

fn add_column(hashers: &mut [DefaultHasher], values: impl Iterator<Item = impl Hash>) {
    for (hasher, value) in hashers.iter_mut().zip(values) {
        value.hash(hasher);
    }
}
