//! One file of a store, as its footer describes it.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use polars::prelude::*;
use polars_parquet::parquet::statistics::Statistics;
use polars_parquet::read::{FileMetadata, infer_schema, read_metadata};
use rustix::process::Resource;

use super::filter::time_column;
use super::remote::Remote;
use super::{hull, labels};
use crate::keeper::Partition;
use crate::parquet::{DELTA_KEY, footer_value, guarded};
use crate::store::Date;
use crate::{BucketError, FORMAT_VERSION, FORMAT_VERSION_KEY};

/// The daemon merges only files that are younger than this.
const SETTLED: Duration = Duration::from_hours(3);

/// Why a file is not read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a Parquet file")]
    NotParquet,
    #[error("it is truncated or damaged ({0})")]
    Damaged(#[from] PolarsError),
    #[error("the monitor did not write it: its footer has no {FORMAT_VERSION_KEY}")]
    Foreign,
    #[error("it is not of this table: it lacks the column {0}, or has it with another type")]
    Column(PlSmallStr),
    #[error("it is of format version {0}")]
    Newer(u64),
    #[error("{0}")]
    Bucket(#[from] BucketError),
}

pub(super) type Opened = (PathBuf, Result<DataFile, Refusal>);

pub(crate) struct DataFile {
    pub(crate) path: PathBuf,
    pub(crate) date: Date,
    pub(crate) rows: u64,
    pub(crate) schema: SchemaRef,
    /// The least and greatest value of the table's time column.
    pub(crate) times: Option<(i64, i64)>,
    pub(super) has_untimed: bool,
    /// Keeps the rows at hand if the daemon merges the file away. For an object, its copy.
    pub(super) held: Option<File>,
    pub(super) remote: Option<Remote>,
}

impl DataFile {
    pub(super) fn open(path: PathBuf, partition: &Partition) -> Result<Self, Refusal> {
        let metadata = path.metadata()?;
        // Opening a FIFO would hang.
        let mut file = if metadata.is_file() {
            File::open(&path)?
        } else {
            return Err(Refusal::NotParquet);
        };
        let mut magic = [0; 4];
        if file.read_exact_at(&mut magic, 0).is_ok() && magic != *b"PAR1" {
            return Err(Refusal::NotParquet);
        }
        let described = Self::from_footer(path, partition, &mut file)?;
        let is_recent = metadata
            .modified()?
            .elapsed()
            .map_or(true, |age| age < SETTLED);
        let has_room = rustix::process::getrlimit(Resource::Nofile)
            .current
            .is_none_or(|limit| (file.as_raw_fd() as u64) < limit / 2);
        let held = (has_room && (is_recent || described.path.to_str().is_none())).then_some(file);
        Ok(Self { held, ..described })
    }

    /// `end` is the file, or enough of its end.
    pub(super) fn from_footer(
        path: PathBuf,
        partition: &Partition,
        end: &mut (impl Read + Seek),
    ) -> Result<Self, Refusal> {
        let footer = guarded(|| read_metadata(end))?;
        let version = footer_value(&footer, FORMAT_VERSION_KEY)
            .and_then(|text| text.parse().ok())
            .ok_or(Refusal::Foreign)?;
        if version > u64::from(FORMAT_VERSION) {
            return Err(Refusal::Newer(version));
        }
        let schema = shared(
            guarded(|| Ok(Schema::from_arrow_schema(&infer_schema(&footer)?)))?,
            &partition.table,
        )?;
        let (times, has_untimed) =
            time_column(&partition.table).map_or((None, true), |name| times(&footer, name));
        let (date, rows) = (partition.date, footer.num_rows as u64);
        Ok(Self {
            path,
            date,
            rows,
            schema,
            times,
            has_untimed,
            held: None,
            remote: None,
        })
    }

    /// A path that leads to the rows for as long as `self` lives. An object must be downloaded first.
    pub(crate) fn location(&self) -> PathBuf {
        self.held.as_ref().map_or_else(
            || self.path.clone(),
            |file| format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        )
    }

    /// Reads some columns or all, and names those that are delta-encoded.
    pub(super) fn load(
        &self,
        columns: Option<Vec<String>>,
    ) -> Result<(DataFrame, Vec<PlSmallStr>), Refusal> {
        let bytes = match self.remote.as_ref().filter(|_| self.held.is_none()) {
            Some(remote) => remote.read()?,
            None => std::fs::read(self.location())?,
        };
        Ok(guarded(|| {
            let mut reader = ParquetReader::new(Cursor::new(bytes))
                .read_parallel(ParallelStrategy::None)
                .with_columns(columns);
            let delta = footer_value(reader.get_metadata()?, DELTA_KEY).unwrap_or_default();
            let delta = delta.split_terminator(',').map(Into::into).collect();
            Ok((reader.finish()?, delta))
        })?)
    }
}

/// Checks a schema against its table's. Files in a row mostly have one schema, and then share it.
fn shared(schema: Schema, table: &str) -> Result<SchemaRef, Refusal> {
    thread_local!(static LAST: RefCell<(String, SchemaRef)> = RefCell::default());
    LAST.with_borrow_mut(|last| {
        if last.0 != table || *last.1 != schema {
            let own = crate::tables::empty(table).unwrap_or_default();
            let later: &[&str] = match table {
                "aie_events" => &crate::aie::LATER_COLUMNS,
                _ if labels::are_missing(table, &schema) => &labels::COLUMNS,
                _ => &[],
            };
            let is_needed = |name: &str| !later.contains(&name);
            if let Some((name, _)) = own
                .schema()
                .iter()
                .filter(|(name, _)| is_needed(name))
                .find(|(name, kind)| schema.get(name) != Some(kind))
            {
                return Err(Refusal::Column(name.clone()));
            }
            *last = (table.to_owned(), schema.into());
        }
        Ok(last.1.clone())
    })
}

/// The range of a column, and whether any row may be outside it.
fn times(footer: &FileMetadata, name: &str) -> (Option<(i64, i64)>, bool) {
    let (mut times, mut has_untimed) = (None, false);
    for group in &footer.row_groups {
        let column = group
            .columns_under_root_iter(name)
            .and_then(|mut columns| columns.next());
        let Some(Ok(Statistics::Int64(statistics))) =
            column.and_then(|column| column.statistics(&footer.footer_buf))
        else {
            return (None, true);
        };
        has_untimed |= statistics.null_count != Some(0);
        times = statistics
            .min_value
            .zip(statistics.max_value)
            .into_iter()
            .chain(times)
            .reduce(hull);
    }
    (times, has_untimed)
}
