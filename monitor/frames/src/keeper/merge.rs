//! Reads the store's files, and joins their rows into one file.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use polars::prelude::*;
use polars_parquet::read::{FileMetadata, read_metadata};
use rustc_hash::FxBuildHasher;

use super::listing::Shape;
use crate::parquet::DELTA_KEY;
use crate::{FORMAT_VERSION, FORMAT_VERSION_KEY};

/// A number takes 8 bytes of memory, and the view of a string 16.
const VALUE_BYTES: u64 = 12;

/// Polars starts its threads at first use, and they would inherit the keeper's low priority.
pub(super) fn start_pool() {
    let _ = Series::new(PlSmallStr::EMPTY, [1_i64, 0]).sort(SortOptions::default());
}

/// The shape of a file of this format version.
pub(super) fn shape(mut file: File) -> Option<Shape> {
    let footer = guarded(|| read_metadata(&mut file)).ok()?;
    if value(&footer, FORMAT_VERSION_KEY)?.parse() != Ok(FORMAT_VERSION) {
        return None;
    }
    let columns = footer.row_groups.iter().flat_map(|group| group.parquet_columns().iter());
    let memory = columns.fold(0_u64, |sum, column| {
        let values = (column.num_values() as u64).saturating_mul(VALUE_BYTES);
        sum.saturating_add(values).saturating_add(column.uncompressed_size() as u64)
    });
    let schema = FxBuildHasher.hash_one(format!("{:?}", footer.schema().fields()));
    Some(Shape { schema, rows: footer.num_rows as u64, memory })
}

fn value<'a>(footer: &'a FileMetadata, key: &str) -> Option<&'a str> {
    footer.key_value_metadata.as_ref()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// Polars panics on some damaged files.
fn guarded<T>(work: impl FnOnce() -> PolarsResult<T>) -> PolarsResult<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(PolarsError::ComputeError("Polars panicked".into())))
}

/// The rows of the files that have been read so far.
#[derive(Default)]
pub(super) struct Merge {
    frame: Option<DataFrame>,
    delta: Vec<PlSmallStr>,
}

impl Merge {
    pub(super) fn add(&mut self, file: Vec<u8>) -> PolarsResult<()> {
        guarded(|| {
            let mut reader = ParquetReader::new(Cursor::new(file)).read_parallel(ParallelStrategy::None);
            if let Some(names) = value(reader.get_metadata()?, DELTA_KEY) {
                self.delta = names.split_terminator(',').map(Into::into).collect();
            }
            let rows = reader.finish()?;
            match &mut self.frame {
                Some(frame) => drop(frame.vstack_mut(&rows)?),
                None => self.frame = Some(rows),
            }
            Ok(())
        })
    }

    /// The bytes of the merged file.
    pub(super) fn finish(self) -> PolarsResult<Vec<u8>> {
        guarded(|| {
            let frame = self.frame.unwrap_or_default();
            let order = order(&frame);
            // One column at a time, so that the rows are never in memory twice.
            let sort = |column: Column| column.rechunk().take(&order);
            let columns = frame.into_columns().into_iter().map(sort).collect::<PolarsResult<_>>()?;
            let mut bytes = Vec::new();
            crate::parquet::write(&mut bytes, [DataFrame::new(order.len(), columns)], &self.delta)?;
            Ok(bytes)
        })
    }
}

/// By process and time, and stable, since of two equal rows the later wins. It stays on this thread.
fn order(frame: &DataFrame) -> IdxCa {
    let key = |names: &[&str]| -> Vec<_> {
        let column = names.iter().find_map(|name| frame.column(name).ok()?.i64().ok());
        column.map_or_else(|| vec![None; frame.height()], |column| column.iter().collect())
    };
    let (process, time) = (key(&["process"]), key(&["time_ns", "start_ns"]));
    let mut rows: Vec<_> = (0..frame.height() as IdxSize).collect();
    rows.sort_by_key(|row| (process[*row as usize], time[*row as usize]));
    IdxCa::from_vec(PlSmallStr::EMPTY, rows)
}
