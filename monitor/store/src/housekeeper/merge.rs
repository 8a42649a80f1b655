//! Reads the store's files, and joins their rows into one file.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::Cursor;

use polars::prelude::*;
use polars_parquet::read::read_metadata;
use rustc_hash::FxBuildHasher;

use super::listing::Shape;
use crate::parquet::{DELTA_KEY, footer_value, guarded, sorted};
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
    if footer_value(&footer, FORMAT_VERSION_KEY)?.parse() != Ok(FORMAT_VERSION) {
        return None;
    }
    let columns = footer
        .row_groups
        .iter()
        .flat_map(|group| group.parquet_columns().iter());
    let memory = columns.fold(0_u64, |sum, column| {
        let values = (column.num_values() as u64).saturating_mul(VALUE_BYTES);
        sum.saturating_add(values)
            .saturating_add(column.uncompressed_size() as u64)
    });
    let schema = FxBuildHasher.hash_one(format!("{:?}", footer.schema().fields()));
    Some(Shape {
        schema,
        rows: footer.num_rows as u64,
        memory,
    })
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
            let mut reader =
                ParquetReader::new(Cursor::new(file)).read_parallel(ParallelStrategy::None);
            if let Some(names) = footer_value(reader.get_metadata()?, DELTA_KEY) {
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
            let mut bytes = Vec::new();
            crate::parquet::write(
                &mut bytes,
                [sorted(self.frame.unwrap_or_default())],
                &self.delta,
            )?;
            Ok(bytes)
        })
    }
}
