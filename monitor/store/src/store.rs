//! The folder of Parquet files: `DIR/<table>/date=YYYY-MM-DD/host=NAME/*.parquet`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

pub(crate) use monitor_core::ids::DAY_NS;
use polars::prelude::{DataFrame, PlSmallStr, PolarsError, PolarsResult};

/// Readers skip a folder whose name starts with a dot.
pub(crate) const STAGING: &str = ".staging";
/// A staged file lives for a moment, so one of this age was left by a crash.
pub(crate) const STALE: Duration = Duration::from_hours(1);

/// Why rows could not be stored.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The file system refused.
    #[error("cannot write to {}: {cause}", path.display())]
    Io {
        /// The folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// Another daemon keeps this host's part of the folder.
    #[error(
        "another monitor{} already keeps {} for host {host}; stop it, or choose another folder",
        pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default(),
        path.display()
    )]
    Locked {
        /// The folder.
        path: PathBuf,
        /// The host's name in the store.
        host: String,
        /// The holder, as its own pid namespace numbers it. It is unknown if the disk was full.
        pid: Option<u32>,
    },
    /// Polars refused.
    #[error("cannot build a table: {0}")]
    Polars(#[from] PolarsError),
}

/// A UTC date, in days since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Date(pub(crate) i64);

impl Date {
    pub(crate) fn of(unix_ns: i64) -> Self {
        Self(unix_ns.div_euclid(DAY_NS))
    }
}

impl std::fmt::Display for Date {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let midnight = jiff::Timestamp::from_second(self.0 * 86_400).unwrap_or_default();
        jiff::tz::Offset::UTC.to_datetime(midnight).date().fmt(f)
    }
}

/// Is told the table, the date and the size of each new file.
pub(crate) trait Listener: std::fmt::Debug + Send + Sync {
    fn written(&self, table: &str, date: Date, bytes: u64);
}

/// A store that is open for writing. Several monitors may write to one.
#[derive(Debug)]
pub struct Store {
    pub(crate) root: PathBuf,
    pub(crate) host: String,
    pub(crate) listener: Option<Arc<dyn Listener>>,
}

impl Store {
    /// Makes the folder if need be, and proves that it can be written to.
    pub fn open(root: &Path, host: Option<&str>) -> Result<Self, StoreError> {
        let uname = rustix::system::uname();
        let store = Self {
            root: root.to_owned(),
            host: host_label(host.unwrap_or(&uname.nodename().to_string_lossy())),
            listener: None,
        };
        let staging = root.join(STAGING);
        let prepare = || {
            fs::create_dir_all(&staging)?;
            let probe = staging.join(store.unique_name());
            File::create_new(&probe)?;
            fs::remove_file(probe)
        };
        prepare().map_err(|cause| StoreError::Io {
            path: root.to_owned(),
            cause,
        })?;
        let is_stale = |entry: &fs::DirEntry| {
            entry
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE))
        };
        for entry in fs::read_dir(&staging)
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_stale)
        {
            let _ = fs::remove_file(entry.path());
        }
        Ok(store)
    }

    /// Whether any monitor has written to the table.
    pub(crate) fn has_table(&self, table: &str) -> bool {
        fn has_file(folder: &Path, depth: u32) -> bool {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| depth == 0 || has_file(&entry.path(), depth - 1))
        }
        has_file(&self.root.join(table), 2)
    }

    /// Adds a file to a table. It appears whole or not at all.
    pub(crate) fn write(
        &self,
        table: &str,
        date: Date,
        frames: impl IntoIterator<Item = PolarsResult<DataFrame>>,
        delta: &[PlSmallStr],
    ) -> Result<(), StoreError> {
        let mut has_rows = false;
        let frames = frames
            .into_iter()
            .inspect(|frame| has_rows |= frame.as_ref().is_ok_and(|frame| frame.height() > 0));
        let mut bytes = Vec::new();
        crate::parquet::write(&mut bytes, frames, delta)?;
        self.publish(table, date, &bytes, has_rows)
    }

    /// Like [`Self::write`], for a file that is encoded already.
    pub(crate) fn publish(
        &self,
        table: &str,
        date: Date,
        bytes: &[u8],
        has_rows: bool,
    ) -> Result<(), StoreError> {
        let name = self.unique_name();
        let staging = self.root.join(STAGING);
        let folder = self
            .root
            .join(format!("{table}/date={date}/host={}", self.host));
        let publish = || {
            fs::create_dir_all(&staging)?;
            let mut file = File::create_new(staging.join(&name))?;
            file.write_all(bytes)?;
            // Without this, a power cut could leave the name with no data behind it.
            if has_rows {
                file.sync_data()?;
            }
            move_into(&staging.join(&name), &folder, &format!("{name}.parquet"))
        };
        publish().map_err(|cause| {
            let _ = fs::remove_file(staging.join(&name));
            StoreError::Io {
                path: self.root.clone(),
                cause,
            }
        })?;
        if let Some(listener) = &self.listener {
            listener.written(table, date, bytes.len() as u64);
        }
        Ok(())
    }

    fn unique_name(&self) -> String {
        format!("{}-{}-{}", unix_now_ns(), self.host, std::process::id())
    }
}

pub(crate) fn unix_now_ns() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

/// Any host's keeper may remove the folder or its parent while they are empty, so this tries again.
fn move_into(file: &Path, folder: &Path, name: &str) -> io::Result<()> {
    let attempt = || fs::create_dir_all(folder).and_then(|()| fs::rename(file, folder.join(name)));
    for _ in 0..100 {
        match attempt() {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {}
            result => return result,
        }
    }
    attempt()
}

/// The name as a partition value that needs no escaping, and that no reader takes for a number or a date.
pub(crate) fn host_label(name: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() || matches!(c, '-' | '.') {
            c
        } else {
            '_'
        }
    };
    let label: String = name.chars().take(100).map(plain).collect();
    let is_text =
        label.contains(|c: char| c.is_ascii_alphabetic()) && label.parse::<f64>().is_err();
    let is_keyword = ["null", "true", "false"]
        .iter()
        .any(|word| label.eq_ignore_ascii_case(word));
    if is_text && !is_keyword {
        label
    } else {
        format!("host-{label}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_is_never_a_number_or_a_path() {
        let labels = ["gpu-7.lan", "123", "1e5", "2026-01-01", "../a=b", ""].map(host_label);
        assert_eq!(
            labels,
            [
                "gpu-7.lan",
                "host-123",
                "host-1e5",
                "host-2026-01-01",
                ".._a_b",
                "host-"
            ]
        );
    }

    #[test]
    fn a_date_turns_at_midnight_utc() {
        let midnight = 1_798_156_800_000_000_000;
        assert_eq!(
            [midnight - 1, midnight].map(|ns| Date::of(ns).to_string()),
            ["2026-12-24", "2026-12-25"]
        );
    }
}
