//! This host's files, remembered so that each is opened once however often the keeper wakes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::folder::{Folder, found};
use super::ledger::Stage;
use super::names::{Class, Name, Partition};

/// What a file's footer says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    /// A hash of the columns' names and types.
    pub(super) schema: u64,
    pub(super) rows: u64,
    /// About how many bytes it takes once it is read.
    pub(super) memory: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// Bytes of disk.
    pub(super) disk: u64,
    /// Missing if the file is damaged or of another format version.
    pub(super) shape: Option<Shape>,
    pub(super) stage: Stage,
}

pub(super) type Files = BTreeMap<Name, Entry>;
pub(super) type Listing = BTreeMap<Partition, Files>;

/// Every date of every table that the store names, whichever hosts have written to it.
pub(super) fn partitions(root: &Folder) -> io::Result<BTreeSet<Partition>> {
    let mut partitions = BTreeSet::new();
    for table in root
        .names()?
        .iter()
        .filter(|table| Class::of(table).is_some())
    {
        // One unreadable table must not exempt the others from the limits.
        let dates =
            found(root.enter(table).and_then(|folder| folder.names())).unwrap_or_else(|error| {
                tracing::debug!("cannot list the table {table}: {error}");
                None
            });
        partitions.extend(
            dates
                .iter()
                .flatten()
                .filter_map(|date| Partition::parse(table, date)),
        );
    }
    Ok(partitions)
}

pub(super) fn disk_use(listing: &Listing) -> u64 {
    listing
        .values()
        .flat_map(Files::values)
        .map(|entry| entry.disk)
        .sum()
}
