//! The names that the store gives to its files. The housekeeper touches no file with another name.

use std::ffi::OsStr;

/// `TIME-HOST-PID.parquet`, or `TIME-HOST-PID.mLEVEL.parquet` for a merged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    /// When the file's newest rows were first written. Unlike a modification time, it survives a
    /// copy.
    pub(super) time_ns: i64,
    pub(super) pid: u32,
    /// The most merges that any of its rows has been through.
    pub(super) level: u32,
}

impl Name {
    pub(super) fn parse(text: &str, host: &str) -> Option<Self> {
        let stem = text.strip_suffix(".parquet")?;
        let (time, _) = stem.split_once('-')?;
        let (_, writer) = stem.rsplit_once('-')?;
        let (pid, level) = writer.split_once(".m").unwrap_or((writer, "0"));
        let name = Self {
            time_ns: time.parse().ok()?,
            pid: pid.parse().ok()?,
            level: level.parse().ok()?,
        };
        (name.text(host) == text).then_some(name)
    }

    pub(super) fn text(self, host: &str) -> String {
        let Self {
            time_ns,
            pid,
            level,
        } = self;
        if level == 0 {
            format!("{time_ns}-{host}-{pid}.parquet")
        } else {
            format!("{time_ns}-{host}-{pid}.m{level}.parquet")
        }
    }

    /// The name for the merge of `inputs`: that of the newest, at a higher level. No other file has
    /// it, because each input goes into one merge only.
    pub(super) fn merged(inputs: &[Self]) -> Option<Self> {
        let level = inputs.iter().map(|name| name.level).max()?.checked_add(1)?;
        Some(Self {
            level,
            ..*inputs.iter().max()?
        })
    }
}

/// Whether this is the name of a file that a merge has made.
pub(crate) fn is_merged(name: &OsStr, host: &str) -> bool {
    name.to_str()
        .and_then(|name| Name::parse(name, host))
        .is_some_and(|name| name.level > 0)
}
