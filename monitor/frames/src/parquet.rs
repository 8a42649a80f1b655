//! Writes a frame as Parquet. Polars's own writer cannot delta-encode, which saves a fifth of the bytes.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use polars::io::parquet::write::get_encodings;
use polars::prelude::*;
use polars_arrow::array::{Array, DictionaryArray, PrimitiveArray, Utf8ViewArray};
use polars_parquet::read::{FileMetadata, ParquetError};
use polars_parquet::write::{
    Compressor, DynIter, DynStreamingIterator, Encoding, FallibleStreamingIterator, FileWriter, KeyValue,
    Version, WriteOptions, array_to_columns,
};
use rustc_hash::FxHashMap;

use crate::{FORMAT_VERSION, FORMAT_VERSION_KEY};

/// The footer's key for the delta-encoded columns, so that a merge can encode them again.
pub(crate) const DELTA_KEY: &str = "monitor.delta_columns";

/// Writes each frame as a row group, with the `delta` columns stored as differences. There must be one at least.
pub(crate) fn write(
    out: impl Write,
    frames: impl IntoIterator<Item = PolarsResult<DataFrame>>,
    delta: &[PlSmallStr],
) -> PolarsResult<()> {
    let mut frames = frames.into_iter();
    let first = frames.next().ok_or_else(|| polars_err!(NoData: "a file needs a frame for its schema"))??;
    let mut writer = Writer::new(out, first.schema(), delta)?;
    std::iter::once(Ok(first)).chain(frames).try_for_each(|frame| writer.add(&frame?))?;
    writer.finish()
}

/// A file that is written one row group at a time.
pub(crate) struct Writer<W: Write> {
    file: FileWriter<W>,
    encodings: Vec<Vec<Encoding>>,
    delta: String,
}

impl<W: Write> Writer<W> {
    pub(crate) fn new(out: W, schema: &Schema, delta: &[PlSmallStr]) -> PolarsResult<Self> {
        let arrow = schema.to_arrow(CompatLevel::newest());
        let mut encodings = get_encodings(&arrow).to_vec();
        for name in delta {
            encodings[schema.try_index_of(name)?] = vec![Encoding::DeltaBinaryPacked];
        }
        // This leaves out the index of pages, of which a column has about one. The columns keep their statistics.
        let file = FileWriter::try_new(out, arrow, options(StatisticsOptions::empty()))?;
        Ok(Self { file, encodings, delta: delta.join(",") })
    }

    pub(crate) fn add(&mut self, frame: &DataFrame) -> PolarsResult<()> {
        write_group(&mut self.file, frame, &self.encodings)
    }

    pub(crate) fn finish(mut self) -> PolarsResult<()> {
        let footer = [(FORMAT_VERSION_KEY, FORMAT_VERSION.to_string()), (DELTA_KEY, self.delta)];
        self.file.end(Some(
            footer.map(|(key, value)| KeyValue { key: key.to_owned(), value: Some(value) }).into(),
        ))?;
        Ok(self.file.into_inner().flush()?)
    }
}

pub(crate) fn footer_value<'a>(footer: &'a FileMetadata, key: &str) -> Option<&'a str> {
    footer.key_value_metadata.as_ref()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// Polars panics on some damaged files.
pub(crate) fn guarded<T>(work: impl FnOnce() -> PolarsResult<T>) -> PolarsResult<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(PolarsError::ComputeError("Polars panicked".into())))
}

/// The rows in the order of a file.
pub(crate) fn sorted(frame: DataFrame) -> PolarsResult<DataFrame> {
    let order = order(&frame);
    // One column at a time, so that the rows are never in memory twice.
    let sort = |column: Column| column.rechunk().take(&order);
    DataFrame::new(order.len(), frame.into_columns().into_iter().map(sort).collect::<PolarsResult<_>>()?)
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

fn options(statistics: StatisticsOptions) -> WriteOptions {
    WriteOptions {
        statistics,
        version: Version::V1,
        compression: ParquetCompression::Zstd(None).into(),
        data_page_size: None,
    }
}

fn write_group(
    file: &mut FileWriter<impl Write>,
    frame: &DataFrame,
    encodings: &[Vec<Encoding>],
) -> PolarsResult<()> {
    if frame.height() == 0 {
        return Ok(());
    }
    let mut columns = Vec::new();
    for ((column, field), encoding) in
        frame.columns().iter().zip(file.parquet_schema().fields().to_vec()).zip(encodings)
    {
        let array = column.as_materialized_series().rechunk().to_arrow(0, CompatLevel::newest());
        let is_all_null = array.null_count() == array.len();
        let dictionary =
            array.as_any().downcast_ref().filter(|_| !is_all_null).map(as_dictionary).transpose()?;
        // The least and greatest of some kernel names prune nothing, and can take kilobytes.
        let options = options(if field.name().ends_with("name") {
            StatisticsOptions::empty()
        } else {
            StatisticsOptions::default()
        });
        let encoding = if is_all_null && *encoding == [Encoding::RleDictionary] {
            &[Encoding::Plain]
        } else {
            encoding.as_slice()
        };
        for pages in array_to_columns(dictionary.unwrap_or(array), field, options, encoding)? {
            let pages =
                pages.map(|page| page.map_err(|error| ParquetError::FeatureNotSupported(error.to_string())));
            let compressed =
                Compressor::new_from_vec(pages, options.compression, Vec::new()).map_err(PolarsError::from);
            columns.push(Ok(DynStreamingIterator::new(compressed)));
        }
    }
    file.write(frame.height() as u64, DynIter::new(columns.into_iter()))
}

/// The strings as a dictionary, found without reading them: rows that were gathered from one string have equal views.
fn as_dictionary(strings: &Utf8ViewArray) -> PolarsResult<Box<dyn Array>> {
    let (mut distinct, mut keys, mut last) = (Vec::new(), FxHashMap::default(), None);
    let key = |(row, view): (usize, &polars_arrow::array::View)| match last {
        _ if strings.is_null(row) => 0,
        Some((known, key)) if known == view.as_u128() => key,
        _ => {
            let key = *keys.entry(view.as_u128()).or_insert_with(|| {
                distinct.push(strings.value(row));
                distinct.len() as u32 - 1
            });
            last.insert((view.as_u128(), key)).1
        }
    };
    let keys = PrimitiveArray::from_vec(strings.views().iter().enumerate().map(key).collect())
        .with_validity(strings.validity().cloned());
    // Equal strings with different views get one entry after all.
    let (mut values, mut positions) = (Vec::new(), FxHashMap::default());
    let position =
        |text| *positions.entry(text).or_insert_with(|| (values.push(text), values.len() as u32 - 1).1);
    let merged: Vec<_> = distinct.into_iter().map(position).collect();
    let keys = polars_arrow::compute::arity::unary(
        &keys,
        |key: u32| merged.get(key as usize).copied().unwrap_or(0),
        keys.dtype().clone(),
    );
    Ok(DictionaryArray::try_from_keys(keys, Utf8ViewArray::from_slice_values(values).boxed(), false)?.boxed())
}
