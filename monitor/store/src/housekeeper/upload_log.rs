//! Records on disk how far each file is on its way to the bucket. Each partition has one log, which
//! outlasts a crash.
//!
//! The log knows a file by its time and pid, which a merged file inherits from one of its inputs.
//! Only files of one stage are merged, so the merged file has that stage without an entry of its
//! own.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Read, Write};

use rustix::fs::OFlags;

use super::STATE;
use super::folder::{Folder, found};
use super::listing::{Files, Listing, Stage};
use super::names::Name;
use crate::partition::Partition;

/// A log is written anew once it has this many entries for files that are gone.
const MOST_DEAD_ENTRIES: usize = 1000;

/// How the log spells each stage. A local file has no entry.
const WORDS: [(Stage, &str); 2] = [(Stage::Sealed, "sealed"), (Stage::Shipped, "shipped")];

pub(super) struct UploadLog<'a> {
    root: &'a Folder,
    file: String,
}

impl<'a> UploadLog<'a> {
    pub(super) fn of(root: &'a Folder, host: &str, partition: &Partition) -> Self {
        Self {
            root,
            file: format!("{host}.{}.{}.ship", partition.table, partition.date),
        }
    }

    /// Gives each of the partition's files its stage. `files` must be complete, because entries for
    /// other files are dropped.
    pub(super) fn apply(&self, files: &mut Files) -> io::Result<()> {
        let Some(state) = found(self.root.enter(STATE))? else {
            return Ok(());
        };
        let Some(mut file) = found(state.file(&self.file, OFlags::RDONLY))? else {
            return Ok(());
        };
        if files.is_empty() {
            return state.remove(&self.file);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut stages = BTreeMap::<_, Stage>::new();
        for (key, stage) in String::from_utf8_lossy(&bytes).lines().filter_map(parse) {
            let known = stages.entry(key).or_default();
            *known = stage.max(*known);
        }
        for (name, entry) in &mut *files {
            entry.stage = stages
                .get(&(name.time_ns, name.pid))
                .copied()
                .unwrap_or_default();
        }
        if stages.len() > files.len() + MOST_DEAD_ENTRIES {
            // If there is no room for the short log, the long one still serves.
            let _ = self.rewrite(&state, files);
        }
        Ok(())
    }

    /// Appends and syncs an entry for each file. Nothing may rely on the stage until this succeeds.
    pub(super) fn record(&self, names: &[Name], stage: Stage) -> io::Result<()> {
        let folder = self.root.make(STATE)?;
        let mut file = folder.file(&self.file, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)?;
        file.write_all(text(names.iter().map(|name| (*name, stage))).as_bytes())?;
        file.sync_data()?;
        folder.sync()
    }

    fn rewrite(&self, state: &Folder, files: &Files) -> io::Result<()> {
        let draft = format!("{}.new", self.file);
        let mut file = state.file(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        let entries = text(files.iter().map(|(name, entry)| (*name, entry.stage)));
        let replaced = file
            .write_all(entries.as_bytes())
            .and_then(|()| file.sync_data())
            .and_then(|()| state.rename(&draft, state, &self.file));
        if replaced.is_err() {
            state.remove(&draft)?;
        }
        Ok(())
    }
}

/// Writes the logs again after they were deleted, so that no row reaches the bucket twice.
pub(super) fn restore(root: &Folder, host: &str, listing: &Listing) -> io::Result<()> {
    for (partition, files) in listing {
        if found(root.enter_partition(partition, host))?.is_none() {
            continue;
        }
        for (stage, _) in WORDS {
            let at_stage = files.iter().filter(|(_, entry)| entry.stage == stage);
            let names: Vec<_> = at_stage.map(|(name, _)| *name).collect();
            if !names.is_empty() {
                UploadLog::of(root, host, partition).record(&names, stage)?;
            }
        }
    }
    Ok(())
}

/// Each entry starts a line and ends in a word, so an entry that was cut short does not parse, and
/// does not spoil the next one.
fn text(entries: impl Iterator<Item = (Name, Stage)>) -> String {
    let mut text = String::new();
    for (name, stage) in entries {
        if let Some((_, word)) = WORDS.iter().find(|(known, _)| *known == stage) {
            let _ = write!(text, "\n{} {} {word}", name.time_ns, name.pid);
        }
    }
    text
}

fn parse(line: &str) -> Option<((i64, u32), Stage)> {
    let mut words = line.split(' ');
    let time_ns = words.next()?.parse().ok()?;
    let pid = words.next()?.parse().ok()?;
    let word = words.next()?;
    let (stage, _) = WORDS.iter().find(|(_, known)| *known == word)?;
    Some(((time_ns, pid), *stage))
}
