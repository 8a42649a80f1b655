//! Reads stores: finds the files that a filter needs, checks them, and streams their rows.

mod catalog;
mod context;
mod file;
mod filter;
pub(crate) mod labels;
mod remote;
mod scan;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use monitor_core::text::printable;
use polars::prelude::PolarsError;

use self::catalog::Catalog;
pub use self::context::Process;
pub(crate) use self::file::DataFile;
use self::file::Refusal;
pub use self::filter::Filter;
pub(crate) use self::filter::Selection;
pub(crate) use self::remote::download;
pub(crate) use self::scan::{Chunk, InOrder};
use crate::store::{DAY_NS, StoreError};
use crate::{BucketError, FORMAT_VERSION};

/// Why a store cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file system refused.
    #[error("cannot read {}: {cause}{}", path.display(), remedy(cause))]
    Io {
        /// The folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The bucket refused, or cannot be reached.
    #[error("{0}")]
    Bucket(#[from] BucketError),
    /// There is no room for a query's files.
    #[error(
        "cannot copy the query's files to TMPDIR: {cause}; narrow it with --since, --until or --host"
    )]
    Download {
        /// The system's error.
        cause: io::Error,
    },
    /// The folder has no table.
    #[error("{} is not a store: it has no folder such as activity/date=2026-01-31; name the one that -o was given", .0.display())]
    NoStore(PathBuf),
    /// A later release wrote the file.
    #[error("{} is of format version {version}, and this monitor reads up to {FORMAT_VERSION}; use a newer monitor", path.display())]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u64,
    },
    /// [`Progress::advance`] said to stop.
    #[error("interrupted")]
    Interrupted,
    /// Polars refused.
    #[error("{0}")]
    Polars(#[from] PolarsError),
    /// The output could not be written.
    #[error("{0}")]
    Store(#[from] StoreError),
    /// Nor could a stream.
    #[error("cannot write: {0}")]
    Write(#[from] io::Error),
    /// Nor could a database.
    #[error("cannot write the database: {0}")]
    Database(#[from] rusqlite::Error),
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "; use sudo, or join the folder's group",
        _ => "",
    }
}

/// Is told how far a scan has come.
pub trait Progress: Sync {
    /// A scan of this many rows of a table begins.
    fn begin(&self, table: &str, rows: u64);
    /// This many more have been read. Returns false to stop.
    fn advance(&self, rows: u64) -> bool;
}

/// The part of some stores that a filter lets through.
pub struct Reader<'a> {
    roots: Vec<PathBuf>,
    catalog: Catalog,
    progress: &'a dyn Progress,
    skipped: Mutex<BTreeMap<PathBuf, String>>,
    pub(crate) selection: Selection,
    pub(crate) labeller: labels::Labeller,
    /// The latest row of each process that is selected.
    pub(crate) processes: BTreeMap<i64, Process>,
}

impl<'a> Reader<'a> {
    /// Lists the partitions that `filter` needs, and reads their processes. A root may be `s3://BUCKET/PREFIX`.
    pub fn open(
        roots: &[PathBuf],
        filter: &Filter,
        progress: &'a dyn Progress,
    ) -> Result<Self, ReadError> {
        let mut reader = Self {
            roots: roots.to_vec(),
            catalog: Catalog::list(roots, filter)?,
            progress,
            skipped: Mutex::default(),
            selection: Selection {
                since: filter.since,
                until: filter.until,
                processes: None,
                devices: filter.devices.clone(),
            },
            processes: BTreeMap::new(),
            labeller: labels::Labeller::default(),
        };
        reader.processes = reader.read_processes()?;
        if filter.names_processes() {
            reader.processes.retain(|_, process| filter.admits(process));
            reader.selection.processes = Some(reader.processes.keys().copied().collect());
        }
        Ok(reader)
    }

    /// Whether the filter names processes, and there is no such one.
    pub fn selects_no_process(&self) -> bool {
        self.selection.processes.as_ref().is_some_and(Vec::is_empty)
    }

    /// The files that were left out, each with the reason. A warning has been logged for each.
    pub fn skipped(&self) -> BTreeMap<PathBuf, String> {
        self.skipped
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Leaves a file out, unless the answer would then be wrong for no fault of the file's.
    fn skip(&self, path: &Path, refusal: Refusal) -> Result<(), ReadError> {
        match refusal {
            Refusal::Newer(version) => {
                return Err(ReadError::Newer {
                    path: path.to_owned(),
                    version,
                });
            }
            Refusal::Bucket(error) => return Err(error.into()),
            _ => {}
        }
        let mut skipped = self.skipped.lock().unwrap_or_else(PoisonError::into_inner);
        if skipped
            .insert(path.to_owned(), refusal.to_string())
            .is_none()
        {
            tracing::warn!(
                "{}",
                printable(&format!("skipped {}: {refusal}", path.display()))
            );
        }
        Ok(())
    }

    /// The first and last time of a call or of device work in the whole stores, whatever the filter.
    pub fn extent(&self) -> Result<Option<(i64, i64)>, ReadError> {
        let mut times = Vec::new();
        for date in Catalog::list(&self.roots, &Filter::default())?
            .first_and_last_date(&["activity", "calls"])
        {
            let day = Filter {
                since: Some(date.0 * DAY_NS),
                until: Some((date.0 + 1) * DAY_NS),
                ..Filter::default()
            };
            times.extend(
                Reader::open(&self.roots, &day, self.progress)?.span(&["activity", "calls"])?,
            );
        }
        Ok(times.into_iter().reduce(hull))
    }

    /// The times that the footers of the selected files cover.
    pub(crate) fn span(&self, tables: &[&str]) -> Result<Option<(i64, i64)>, ReadError> {
        let mut span = None;
        for (table, host) in tables
            .iter()
            .flat_map(|table| self.hosts().map(move |host| (table, host)))
        {
            span = self
                .files(table, host, &self.selection)?
                .iter()
                .filter_map(|file| file.times)
                .chain(span)
                .reduce(hull);
        }
        Ok(span)
    }
}

/// The least span that covers both.
pub(crate) fn hull(a: (i64, i64), b: (i64, i64)) -> (i64, i64) {
    (a.0.min(b.0), a.1.max(b.1))
}
