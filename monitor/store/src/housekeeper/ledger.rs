//! How far each file is on its way to the bucket. One list for each partition, which outlasts a crash.
//!
//! A file is known by its time and pid, which a merge inherits from an input. Only files of one stage are merged,
//! so the merge is of that stage too, without an entry.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Read, Write};

use rustix::fs::OFlags;

use super::STATE;
use super::folder::{Folder, found};
use super::listing::Files;
use super::names::{Name, Partition};

/// A list is written anew once it has this many entries for files that are gone.
const MOST_DEAD_ENTRIES: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// No row of it is in the bucket.
    #[default]
    Local,
    /// It may be in the bucket, so it must go there under this name and no other.
    Sealed,
    /// All its rows are in the bucket.
    Shipped,
}

const WORDS: [(Stage, &str); 2] = [(Stage::Sealed, "sealed"), (Stage::Shipped, "shipped")];

pub(super) struct Ledger<'a> {
    root: &'a Folder,
    file: String,
}

impl<'a> Ledger<'a> {
    pub(super) fn of(root: &'a Folder, host: &str, partition: &Partition) -> Self {
        Self {
            root,
            file: format!("{host}.{}.{}.ship", partition.table, partition.date),
        }
    }

    /// Gives each of the partition's files its stage. They must be all that there are.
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
        let (mut bytes, mut stages) = (Vec::new(), BTreeMap::<_, Stage>::new());
        file.read_to_end(&mut bytes)?;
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
            // The long list is as good, if there is no room for the short one.
            let _ = self.rewrite(&state, files);
        }
        Ok(())
    }

    /// Nothing may be done on the strength of a stage until this has succeeded.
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
        file.write_all(text(files.iter().map(|(name, entry)| (*name, entry.stage))).as_bytes())
            .and_then(|()| file.sync_data())
            .and_then(|()| state.rename(&draft, state, &self.file))
            .or_else(|_| state.remove(&draft))
    }
}

/// Each entry starts a line and ends in a word, so one that was cut short is void and spoils no other.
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
    let (key, word) = (
        (words.next()?.parse().ok()?, words.next()?.parse().ok()?),
        words.next()?,
    );
    Some((key, WORDS.iter().find(|(_, known)| *known == word)?.0))
}
