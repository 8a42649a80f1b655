//! Writes a frame as Parquet. Polars's own writer cannot delta-encode, which saves a fifth of the bytes.

use std::io::Write;

use polars::io::parquet::write::get_encodings;
use polars::prelude::*;
use polars_parquet::write::{Encoding, FileWriter, KeyValue, Version, WriteOptions, row_group_iter};

use crate::{FORMAT_VERSION, FORMAT_VERSION_KEY};

/// The footer's key for the delta-encoded columns, so that a merge can encode them again.
pub(crate) const DELTA_KEY: &str = "monitor.delta_columns";

/// Writes `frame` as one row group, with the `delta` columns stored as differences.
pub(crate) fn write(out: impl Write, mut frame: DataFrame, delta: &[PlSmallStr]) -> PolarsResult<()> {
    frame.rechunk_mut();
    let schema = frame.schema().to_arrow(CompatLevel::newest());
    let mut encodings = get_encodings(&schema).to_vec();
    for name in delta {
        encodings[frame.schema().try_index_of(name)?] = vec![Encoding::DeltaBinaryPacked];
    }
    let options = WriteOptions {
        statistics: StatisticsOptions::default(),
        version: Version::V1,
        compression: ParquetCompression::Zstd(None).into(),
        data_page_size: None,
    };
    let mut file = FileWriter::try_new(out, schema, options)?;
    for batch in frame.iter_chunks(CompatLevel::newest(), false).filter(|batch| !batch.is_empty()) {
        let (rows, fields) = (batch.len() as u64, file.parquet_schema().fields().to_vec());
        file.write(rows, row_group_iter(batch, encodings.clone().into(), fields, options))?;
    }
    let footer = [(FORMAT_VERSION_KEY, FORMAT_VERSION.to_string()), (DELTA_KEY, delta.join(","))];
    file.end(Some(footer.map(|(key, value)| KeyValue { key: key.to_owned(), value: Some(value) }).into()))?;
    Ok(())
}
