//! What to delete and what to merge, as pure functions of a listing and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Limits;
use super::ledger::Stage;
use super::listing::{Entry, Listing, disk_use};
use super::names::{Class, Name, Partition};
use crate::store::Date;

/// So many files of one level are merged. An hour of 10 s flushes then has three levels.
const FAN_IN: usize = 8;
/// About 64k rows of `activity`.
const MERGE_MEMORY: u64 = 28 << 20;
const MERGE_FILES: usize = 512;

/// Files of one partition, oldest first.
pub(super) type Batch = (Partition, Vec<Name>);

fn retention(class: Class, limits: &Limits) -> Duration {
    if class == Class::Raw {
        limits.retain
    } else {
        limits.retain_stats
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The files that are too old, and those that must go for the rest to fit.
pub(super) fn deletions(listing: &Listing, limits: &Limits, now_ns: i64) -> Vec<Batch> {
    let all = listing.iter().flat_map(|(partition, files)| {
        files
            .iter()
            .map(move |(name, entry)| (partition, *name, entry))
    });
    let is_old = |partition: &Partition, name: Name| {
        now_ns.saturating_sub(name.time_ns) > nanos(retention(partition.class, limits))
    };
    let has_rows = |entry: &Entry| entry.shape.is_none_or(|shape| shape.rows > 0);
    let in_use: BTreeSet<_> = all
        .clone()
        .filter(|file| {
            file.0.class != Class::Context && has_rows(file.2) && !is_old(file.0, file.1)
        })
        .map(|file| file.0.date)
        .collect();
    // Rows that are yet to come will refer to today's processes and devices, which are not written again.
    let (mut doomed, mut kept): (Vec<_>, Vec<_>) = all
        .filter(|file| file.0.class != Class::Context || file.0.date < Date::of(now_ns))
        .partition(|file| {
            is_old(file.0, file.1)
                && !(file.0.class == Class::Context && in_use.contains(&file.0.date))
        });

    let mut used = disk_use(listing) - doomed.iter().map(|file| file.2.disk).sum::<u64>();
    if used > limits.max_disk {
        // An empty file stands for its table, and would only be written again.
        kept.retain(|file| has_rows(file.2));
        // In this order, a date's context comes after everything that refers to it.
        kept.sort_by_key(|(partition, name, _)| {
            (
                partition.class != Class::Raw,
                partition.date,
                partition.class,
                *name,
            )
        });
        // Room for what is written until the keeper next wakes. Small tables are not given up for that.
        let roomy = limits.max_disk - limits.max_disk / 20;
        for file in kept {
            if used
                <= if file.0.class == Class::Raw {
                    roomy
                } else {
                    limits.max_disk
                }
            {
                break;
            }
            used -= file.2.disk;
            doomed.push(file);
        }
    }

    // Context goes last here too, in case the keeper is stopped half way.
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for (partition, name, _) in doomed {
        batches.entry(partition).or_default().push(name);
    }
    batches
        .into_iter()
        .map(|(partition, names)| (partition.clone(), names))
        .collect()
}

/// The sets of files that should each become one.
///
/// While a bucket of time is open, files merge with their own level only, so a row is rewritten a
/// logarithmic number of times. Once it has closed, all that fit are merged. So are those `to_be_sealed`.
pub(super) fn merges(
    listing: &Listing,
    limits: &Limits,
    now_ns: i64,
    to_be_sealed: bool,
) -> Vec<Batch> {
    // Files are deleted whole, so none may be a large share of the limit.
    let most_disk = (limits.max_disk / 10).max(256 << 10);
    let mut batches = Vec::new();
    for (partition, files) in listing {
        let span = (retention(partition.class, limits) / 10).min(Duration::from_hours(1));
        let span_ns = nanos(span).max(1);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (name, entry) in files {
            // A file of this size is not tiny, and merging those of a busy host would double its writing.
            if let Some(shape) = entry.shape
                && shape.memory <= MERGE_MEMORY / 4
                && entry.disk <= most_disk / 2
                && entry.stage != Stage::Sealed
            {
                let bucket = name.time_ns / span_ns;
                let is_open =
                    bucket >= now_ns / span_ns && !(to_be_sealed && entry.stage == Stage::Local);
                groups
                    .entry((
                        bucket,
                        is_open.then_some(name.level),
                        shape.schema,
                        entry.stage,
                    ))
                    .or_default()
                    .push((*name, shape.memory, entry.disk));
            }
        }
        for ((_, level, ..), group) in groups {
            if level.is_none() || group.len() >= FAN_IN {
                batches.extend(
                    pack(&group, most_disk)
                        .into_iter()
                        .map(|names| (partition.clone(), names)),
                );
            }
        }
    }
    batches
}

/// Cuts files, each with its memory and disk, into runs that fit in one merge.
fn pack(files: &[(Name, u64, u64)], most_disk: u64) -> Vec<Vec<Name>> {
    let (mut runs, mut run, mut memory, mut disk) = (Vec::new(), Vec::new(), 0, 0);
    for (name, file_memory, file_disk) in files {
        if memory + file_memory > MERGE_MEMORY
            || disk + file_disk > most_disk
            || run.len() == MERGE_FILES
        {
            runs.push(std::mem::take(&mut run));
            (memory, disk) = (0, 0);
        }
        run.push(*name);
        memory += file_memory;
        disk += file_disk;
    }
    runs.push(run);
    runs.retain(|run| run.len() > 1);
    runs
}

#[cfg(test)]
mod tests;
