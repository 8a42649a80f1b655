//! Replaces files with their merge, so that a crash at any point neither loses nor doubles a row.
//!
//! The rename of the merged file is the commit. The journal says which files are redundant after
//! it.

use std::io::{self, Read, Write};
use std::path::Path;

use rustix::fs::OFlags;

use super::STATE;
use super::folder::{Folder, found};
use super::names::Name;
use crate::partition::Partition;

/// A journal without this last line was cut short, and so was never acted on.
const END: &str = "\nend\n";

/// The steps of a replacement. [`recover`] does the rest.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Writes the merged file where readers do not look.
    Stage,
    /// Writes the journal.
    Record,
    /// Moves the merged file into the partition.
    Commit,
}

impl Step {
    pub(super) const ALL: [Self; 3] = [Self::Stage, Self::Record, Self::Commit];
}

/// A merged file and the files that it replaces.
pub(super) struct Replacement {
    pub(super) partition: Partition,
    pub(super) output: Name,
    pub(super) inputs: Vec<Name>,
}

impl Replacement {
    /// Takes one step. Whether it succeeds or not, [`recover`] leaves the store in order.
    pub(super) fn take(
        &self,
        step: Step,
        root: &Folder,
        host: &str,
        merged: &[u8],
    ) -> io::Result<()> {
        let state = root.make(STATE)?;
        match step {
            Step::Stage => write_synced(&state, &staged(host), merged),
            Step::Record => {
                write_synced(&state, &journal(host), self.text(host).as_bytes())?;
                state.sync()
            }
            Step::Commit => {
                let folder = root.enter_partition(&self.partition, host)?;
                state.rename(&staged(host), &folder, &self.output.text(host))
            }
        }
    }

    fn text(&self, host: &str) -> String {
        let mut lines = vec![
            self.partition.table.clone(),
            self.partition.date_folder(),
            self.output.text(host),
        ];
        lines.extend(self.inputs.iter().map(|name| name.text(host)));
        lines.join("\n") + END
    }

    fn parse(text: &[u8], host: &str) -> Option<Self> {
        let mut lines = str::from_utf8(text).ok()?.strip_suffix(END)?.lines();
        let partition = Partition::parse(lines.next()?, lines.next()?)?;
        let mut names = lines.map(|line| Name::parse(line, host));
        Some(Self {
            partition,
            output: names.next()??,
            inputs: names.collect::<Option<_>>()?,
        })
    }
}

fn write_synced(folder: &Folder, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = folder.create(name)?;
    file.write_all(bytes)?;
    file.sync_data()
}

/// Finishes a replacement that was committed, and undoes one that was not. It needs no free space.
pub(super) fn recover(root: &Folder, host: &str) -> io::Result<()> {
    let Some(state) = found(root.enter(STATE))? else {
        return Ok(());
    };
    if let Some(mut file) = found(state.file(&journal(host), OFlags::RDONLY))? {
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        if let Some(replacement) = Replacement::parse(&text, host)
            && let Some(folder) = found(root.enter_partition(&replacement.partition, host))?
            && found(folder.disk_use(&replacement.output.text(host)))?
                .flatten()
                .is_some()
        {
            // After a power cut, the removals must not be there without the rename.
            folder.sync()?;
            for name in &replacement.inputs {
                folder.remove(&name.text(host))?;
            }
            folder.sync()?;
        }
        state.remove(&journal(host))?;
    }
    state.remove(&staged(host))
}

/// The files that a reader must pass over, because their rows are also in a merged file.
/// `is_there` says whether the reader has the file of a given name.
pub(crate) fn merged_away(
    root: &Path,
    partition: &Partition,
    host: &str,
    is_there: impl Fn(&str) -> bool,
) -> Vec<String> {
    let text = std::fs::read(root.join(STATE).join(journal(host))).unwrap_or_default();
    if let Some(replacement) = Replacement::parse(&text, host)
        && replacement.partition == *partition
        && is_there(&replacement.output.text(host))
    {
        return replacement
            .inputs
            .iter()
            .map(|name| name.text(host))
            .collect();
    }
    Vec::new()
}

fn journal(host: &str) -> String {
    format!("{host}.journal")
}

fn staged(host: &str) -> String {
    format!("{host}.merged")
}
