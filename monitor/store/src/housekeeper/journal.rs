//! Replaces files with their merge, such that a crash at any point neither loses nor doubles a row.
//!
//! The rename of the merged file is the commit. The journal says which files that has made redundant.

use std::io::{self, Read, Write};
use std::path::Path;

use rustix::fs::OFlags;

use super::STATE;
use super::folder::{Folder, found};
use super::names::{Name, Partition};

/// A journal without this last line was cut short, and so was never acted on.
const END: &str = "\nend\n";

/// The steps of a replacement. [`settle`] does the rest.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Stage,
    Record,
    Commit,
}

impl Step {
    pub(super) const ALL: [Self; 3] = [Self::Stage, Self::Record, Self::Commit];
}

pub(super) struct Replacement {
    pub(super) partition: Partition,
    pub(super) output: Name,
    pub(super) inputs: Vec<Name>,
}

impl Replacement {
    /// Takes one step. Whether it succeeds or not, [`settle`] leaves the store in order.
    pub(super) fn take(
        &self,
        step: Step,
        root: &Folder,
        host: &str,
        merged: &[u8],
    ) -> io::Result<()> {
        let state = root.make(STATE)?;
        let write = |name: &str, bytes: &[u8]| {
            let mut file = state.create(name)?;
            file.write_all(bytes)?;
            file.sync_data()
        };
        match step {
            Step::Stage => write(&staged(host), merged),
            Step::Record => {
                write(&journal(host), self.text(host).as_bytes()).and_then(|()| state.sync())
            }
            Step::Commit => state.rename(
                &staged(host),
                &self.partition.open(root, host)?,
                &self.output.text(host),
            ),
        }
    }

    fn text(&self, host: &str) -> String {
        let mut lines = vec![self.partition.table.clone(), self.partition.date_folder()];
        lines.extend(
            [&self.output]
                .into_iter()
                .chain(&self.inputs)
                .map(|name| name.text(host)),
        );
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

/// Finishes a replacement that was committed, and undoes one that was not. It needs no free space.
pub(super) fn settle(root: &Folder, host: &str) -> io::Result<()> {
    let Some(state) = found(root.enter(STATE))? else {
        return Ok(());
    };
    if let Some(mut file) = found(state.file(&journal(host), OFlags::RDONLY))? {
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        if let Some(replacement) = Replacement::parse(&text, host)
            && let Some(folder) = found(replacement.partition.open(root, host))?
            && found(folder.disk_use(&replacement.output.text(host)))?
                .flatten()
                .is_some()
        {
            // After a power cut, the removals must not be there without the rename.
            folder.sync()?;
            replacement
                .inputs
                .iter()
                .try_for_each(|name| folder.remove(&name.text(host)))?;
            folder.sync()?;
        }
        state.remove(&journal(host))?;
    }
    state.remove(&staged(host))
}

/// For a reader: the files whose rows are also in a merge that `is_there`.
pub(crate) fn merged_away(
    root: &Path,
    partition: &Partition,
    host: &str,
    is_there: impl Fn(&str) -> bool,
) -> Vec<String> {
    let text = std::fs::read(root.join(STATE).join(journal(host))).unwrap_or_default();
    let replacement = Replacement::parse(&text, host)
        .filter(|it| it.partition == *partition && is_there(&it.output.text(host)));
    replacement
        .into_iter()
        .flat_map(|it| it.inputs)
        .map(|name| name.text(host))
        .collect()
}

fn journal(host: &str) -> String {
    format!("{host}.journal")
}

fn staged(host: &str) -> String {
    format!("{host}.merged")
}
