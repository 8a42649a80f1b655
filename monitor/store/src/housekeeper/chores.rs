//! One pass over the store: looks, asks the policy, and acts.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::Limits;
use super::folder::{Folder, found};
use super::journal::{self, Replacement, Step};
use super::ledger::{Ledger, Stage};
use super::listing::{self, Entry, Files, Listing};
use super::merge::{self, Merge};
use super::names::{Name, Partition};
use super::outbox::Outbox;
use super::policy::{self, Batch};
use super::signal::Signal;
use crate::store::{STAGING, STALE, Store};

/// How often every folder is listed, for files that other processes have added or removed.
const SURVEY: Duration = Duration::from_mins(10);
const MOST_WARNINGS: usize = 100;

pub(super) struct Chores {
    /// Opened anew for each pass, since the writer makes the folder again if it is removed.
    root: PathBuf,
    host: String,
    limits: Limits,
    signal: Arc<Signal>,
    listing: Listing,
    surveyed: Option<Instant>,
    warned: BTreeSet<String>,
    /// Present if files are shipped.
    outbox: Option<Arc<Outbox>>,
    /// In the last pass, when merging must stop.
    last_merge: Option<Instant>,
}

impl Chores {
    pub(super) fn new(
        store: &Store,
        limits: Limits,
        signal: Arc<Signal>,
        outbox: Option<Arc<Outbox>>,
    ) -> Self {
        let (root, host) = (store.root.clone(), store.host.clone());
        Self {
            root,
            host,
            limits,
            signal,
            listing: Listing::new(),
            surveyed: None,
            warned: BTreeSet::new(),
            outbox,
            last_merge: None,
        }
    }

    /// Settles the journal, and returns whether it is free for another merge.
    pub(super) fn recover(&mut self) -> bool {
        let settled = Folder::open(&self.root).and_then(|root| journal::settle(&root, &self.host));
        self.check("finish a merge", settled)
    }

    /// With `seal`, all that has been written is made ready for the bucket.
    pub(super) fn pass(&mut self, now_ns: i64, seal: bool) {
        let Some(root) = self.look(now_ns) else {
            return;
        };
        for batch in policy::deletions(&self.listing, &self.limits, now_ns) {
            let deleted = self.delete(&root, &batch);
            self.check("delete old files", deleted);
            self.refresh(&root, &batch.0);
        }
        self.pack(&root, now_ns, seal);
    }

    /// Ships what is left, for `patience` at most. It deletes nothing, since a loss could no longer be stored.
    pub(super) fn last_pass(&mut self, now_ns: i64, patience: Duration) {
        let started = Instant::now();
        self.last_merge = Some(started + patience / 5);
        let (Some(outbox), Some(root)) = (self.outbox.clone(), self.look(now_ns)) else {
            return;
        };
        self.pack(&root, now_ns, true);
        let left = outbox.close(patience.saturating_sub(started.elapsed()));
        self.record_sent(&root);
        if left > 0 {
            tracing::warn!("{left} files have not been shipped; they go after the next start");
        }
    }

    /// Brings the listing up to date.
    fn look(&mut self, now_ns: i64) -> Option<Folder> {
        let written = self.signal.take();
        let root = Folder::open(&self.root).ok()?;
        self.recover();
        written
            .iter()
            .for_each(|partition| self.refresh(&root, partition));
        // Nothing is deleted for room on the word of a listing that may be stale.
        if self.surveyed.is_none_or(|time| time.elapsed() > SURVEY)
            || listing::disk_use(&self.listing) > self.limits.max_disk
        {
            let surveyed = self.survey(&root, now_ns);
            self.check("list the tables", surveyed);
        }
        self.record_sent(&root);
        Some(root)
    }

    fn pack(&mut self, root: &Folder, now_ns: i64, seal: bool) {
        // Until the journal is settled, some rows are in two files.
        if self.recover() && self.compact(root, now_ns, seal) && seal {
            let is_local = |(_, entry): &(&Name, &Entry)| entry.stage == Stage::Local;
            let local = |(partition, files): (&Partition, &Files)| {
                (
                    partition.clone(),
                    files
                        .iter()
                        .filter(is_local)
                        .map(|(name, _)| *name)
                        .collect(),
                )
            };
            for batch in self.listing.iter().map(local).collect::<Vec<Batch>>() {
                self.advance(root, &batch, Stage::Sealed);
            }
        }
        self.outbox
            .iter()
            .for_each(|outbox| outbox.fill(&self.listing));
    }

    /// Returns whether the journal is settled.
    fn compact(&mut self, root: &Folder, now_ns: i64, to_be_sealed: bool) -> bool {
        let (mut changed, mut is_settled) = (BTreeSet::new(), true);
        for batch in policy::merges(&self.listing, &self.limits, now_ns, to_be_sealed) {
            let merged = self.merge(root, &batch);
            let is_full = merged.as_ref().is_err_and(is_full);
            self.check("merge files", merged);
            changed.insert(batch.0);
            is_settled = self.recover();
            // A backlog of merges must hold up neither the limits nor the daemon's end.
            let must_end =
                self.signal.is_ending() && self.last_merge.is_none_or(|time| time < Instant::now());
            if !is_settled || is_full || self.signal.is_due() || must_end {
                break;
            }
        }
        changed
            .iter()
            .for_each(|partition| self.refresh(root, partition));
        is_settled
    }

    fn record_sent(&mut self, root: &Folder) {
        let Some(outbox) = self.outbox.clone() else {
            return;
        };
        for batch in outbox.sent() {
            if self.advance(root, &batch, Stage::Shipped) {
                outbox.recorded(&batch.0, &batch.1);
            }
        }
    }

    /// Moves files on to `stage`, and returns whether that is on disk.
    fn advance(&mut self, root: &Folder, (partition, names): &Batch, stage: Stage) -> bool {
        let Some(files) = self
            .listing
            .get_mut(partition)
            .filter(|_| !names.is_empty())
        else {
            return true;
        };
        let recorded = Ledger::of(root, &self.host, partition).record(names, stage);
        for name in names.iter().filter(|_| recorded.is_ok()) {
            files.entry(*name).and_modify(|entry| entry.stage = stage);
        }
        self.check("note which files are shipped", recorded)
    }

    fn survey(&mut self, root: &Folder, now_ns: i64) -> io::Result<()> {
        self.surveyed = Some(Instant::now());
        let partitions = listing::partitions(root)?;
        self.listing
            .retain(|partition, _| partitions.contains(partition));
        partitions
            .iter()
            .for_each(|partition| self.refresh(root, partition));

        // What a killed writer had staged.
        let Some(staging) = found(root.enter(STAGING))? else {
            return Ok(());
        };
        let is_stale = |text: &&String| {
            Name::parse(&format!("{text}.parquet"), &self.host)
                .is_some_and(|name| now_ns - name.time_ns > STALE.as_nanos() as i64)
        };
        staging
            .names()?
            .iter()
            .filter(is_stale)
            .try_for_each(|text| staging.remove(text))
    }

    /// Brings the listing of one partition up to date, and removes its folders if they are empty.
    fn refresh(&mut self, root: &Folder, partition: &Partition) {
        if self.signal.is_stopped() {
            return;
        }
        match self.list(root, partition) {
            Ok(files) if files.is_empty() => {
                self.listing.remove(partition);
                partition.remove_if_empty(root, &self.host);
            }
            Ok(files) => drop(self.listing.insert(partition.clone(), files)),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => drop(self.check("list a partition", Err(error))),
        }
    }

    fn list(&mut self, root: &Folder, partition: &Partition) -> io::Result<Files> {
        let mut files = Files::new();
        let Some(folder) = found(partition.open(root, &self.host))? else {
            return Ok(files);
        };
        for text in folder.names()? {
            let Some(name) = Name::parse(&text, &self.host) else {
                self.warn_of(
                    partition,
                    &text,
                    "was not written by monitor, and is left alone",
                );
                continue;
            };
            if let Some(entry) = self
                .listing
                .get(partition)
                .and_then(|known| known.get(&name))
            {
                files.insert(name, *entry);
                continue;
            }
            match found(folder.disk_use(&text))? {
                _ if self.signal.is_stopped() => return Err(ErrorKind::Interrupted.into()),
                None => {}
                Some(None) => {
                    self.warn_of(partition, &text, "is not a plain file, and is left alone")
                }
                Some(Some(disk)) => {
                    let shape = folder
                        .file(&text, OFlags::RDONLY)
                        .ok()
                        .and_then(merge::shape);
                    if shape.is_none() {
                        self.warn_of(
                            partition,
                            &text,
                            "is damaged or of another format, and is not merged",
                        );
                    }
                    files.insert(
                        name,
                        Entry {
                            disk,
                            shape,
                            stage: Stage::Local,
                        },
                    );
                }
            }
        }
        // Also when nothing is shipped now: a merge across stages would double rows once something is again.
        Ledger::of(root, &self.host, partition).apply(&mut files)?;
        Ok(files)
    }

    fn delete(&self, root: &Folder, (partition, names): &Batch) -> io::Result<()> {
        let Some(folder) = found(partition.open(root, &self.host))? else {
            return Ok(());
        };
        let mut result = Ok(());
        for name in names.iter().take_while(|_| !self.signal.is_stopped()) {
            let removed = folder.remove(&name.text(&self.host));
            let entry = self
                .listing
                .get(partition)
                .and_then(|files| files.get(name));
            if let (Ok(()), Some(outbox), Some(entry)) = (&removed, &self.outbox, entry) {
                outbox.deleted(partition, *name, *entry);
            }
            // One file that cannot be removed does not save the others.
            result = result.and(removed);
        }
        result
    }

    /// Puts the merged file in place. Settling the journal then removes its inputs.
    fn merge(&mut self, root: &Folder, (partition, names): &Batch) -> io::Result<()> {
        let folder = partition.open(root, &self.host)?;
        let (mut merge, mut inputs) = (Merge::default(), Vec::new());
        for name in names {
            if self.signal.is_stopped() {
                return Ok(());
            }
            let (text, mut bytes) = (name.text(&self.host), Vec::new());
            let Some(mut file) = found(folder.file(&text, OFlags::RDONLY))? else {
                continue;
            };
            if file.read_to_end(&mut bytes).is_ok() && merge.add(bytes).is_ok() {
                inputs.push(*name);
            } else {
                self.warn_of(partition, &text, "is damaged, and is not merged");
                if let Some(entry) = self
                    .listing
                    .get_mut(partition)
                    .and_then(|files| files.get_mut(name))
                {
                    entry.shape = None;
                }
            }
        }
        let Some(output) = Name::merged(&inputs).filter(|_| inputs.len() > 1) else {
            return Ok(());
        };
        // A copy of an input, put back from a backup, would otherwise overwrite its earlier merge.
        if found(folder.disk_use(&output.text(&self.host)))?.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let merged = merge.finish().map_err(io::Error::other)?;
        let replacement = Replacement {
            partition: partition.clone(),
            output,
            inputs,
        };
        Step::ALL
            .into_iter()
            .try_for_each(|step| replacement.take(step, root, &self.host, &merged))
    }

    /// Reports a failure, and returns whether there was none. The writer reports a full disk.
    fn check(&mut self, action: &str, result: io::Result<()>) -> bool {
        let Err(error) = result else { return true };
        let message = format!("cannot {action} in {}: {error}", self.root.display());
        if is_full(&error) {
            tracing::debug!("{message}");
        } else {
            self.warn(message);
        }
        false
    }

    fn warn_of(&mut self, partition: &Partition, file: &str, what: &str) {
        let path = format!("{}/{file}", partition.path(&self.host));
        self.warn(format!("{} {what}", self.root.join(path).display()));
    }

    fn warn(&mut self, message: String) {
        if self.warned.len() < MOST_WARNINGS && !self.warned.contains(&message) {
            tracing::warn!("{message}");
            self.warned.insert(message);
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}
