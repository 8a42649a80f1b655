//! The names that the store gives to folders and files. The keeper touches nothing with another name.

use std::io;

use super::folder::Folder;
use crate::store::Date;

/// How a table is retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Raw,
    Small,
    /// What the other rows of a date refer to.
    Context,
}

impl Class {
    pub(super) fn of(table: &str) -> Option<Self> {
        let is_plain = |kind: &str| {
            kind.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        match table {
            "activity" | "calls" | "ranges" | "metrics" | "aie_events" => Some(Self::Raw),
            "kernel_stats" | "waits" | "stalls" | "losses" => Some(Self::Small),
            "processes" | "devices" | "stacks" => Some(Self::Context),
            _ => table
                .strip_prefix("cupti_")
                .is_some_and(is_plain)
                .then_some(Self::Raw),
        }
    }
}

/// This host's folder for one table and date.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    pub(crate) date: Date,
    pub(super) class: Class,
    pub(crate) table: String,
}

impl Partition {
    pub(crate) fn new(table: &str, date: Date) -> Option<Self> {
        Some(Self {
            date,
            class: Class::of(table)?,
            table: table.to_owned(),
        })
    }

    pub(crate) fn parse(table: &str, date_folder: &str) -> Option<Self> {
        let date: jiff::civil::Date = date_folder.strip_prefix("date=")?.parse().ok()?;
        let days = date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() / 86_400;
        Self::new(table, Date(days)).filter(|partition| partition.date_folder() == date_folder)
    }

    pub(crate) fn date_folder(&self) -> String {
        format!("date={}", self.date)
    }

    /// The host's folder, from the store's.
    pub(crate) fn path(&self, host: &str) -> String {
        format!("{}/{}/host={host}", self.table, self.date_folder())
    }

    pub(super) fn open(&self, root: &Folder, host: &str) -> io::Result<Folder> {
        root.enter(&self.table)?
            .enter(&self.date_folder())?
            .enter(&format!("host={host}"))
    }

    pub(super) fn remove_if_empty(&self, root: &Folder, host: &str) {
        let Ok(table) = root.enter(&self.table) else {
            return;
        };
        if let Ok(date) = table.enter(&self.date_folder()) {
            date.remove_if_empty(&format!("host={host}"));
            table.remove_if_empty(&self.date_folder());
        }
    }
}

/// `TIME-HOST-PID.parquet`, or `TIME-HOST-PID.mLEVEL.parquet` for a merged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    /// When the file's newest rows were first written. Unlike a modification time, it survives a copy.
    pub(super) time_ns: i64,
    pub(super) pid: u32,
    /// The most merges that any of its rows has been through.
    pub(super) level: u32,
}

impl Name {
    pub(super) fn parse(text: &str, host: &str) -> Option<Self> {
        let stem = text.strip_suffix(".parquet")?;
        let (time, writer) = (stem.split_once('-')?.0, stem.rsplit_once('-')?.1);
        let (pid, level) = writer.split_once(".m").unwrap_or((writer, "0"));
        let name = Self {
            time_ns: time.parse().ok()?,
            pid: pid.parse().ok()?,
            level: level.parse().ok()?,
        };
        (name.text(host) == text).then_some(name)
    }

    pub(super) fn text(self, host: &str) -> String {
        match self {
            Self {
                time_ns,
                pid,
                level: 0,
            } => format!("{time_ns}-{host}-{pid}.parquet"),
            Self {
                time_ns,
                pid,
                level,
            } => format!("{time_ns}-{host}-{pid}.m{level}.parquet"),
        }
    }

    /// The name for the merge of `inputs`. It is free, because a time and a pid pass to one file only.
    pub(super) fn merged(inputs: &[Self]) -> Option<Self> {
        let level = inputs.iter().map(|name| name.level).max()?.checked_add(1)?;
        Some(Self {
            level,
            ..*inputs.iter().max()?
        })
    }
}

/// Whether this is the name of a file that a merge has made.
pub(crate) fn is_merged(name: &std::ffi::OsStr, host: &str) -> bool {
    name.to_str()
        .and_then(|name| Name::parse(name, host))
        .is_some_and(|name| name.level > 0)
}
