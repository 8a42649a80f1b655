//! Writes Parquet. Polars's own writer cannot delta-encode, which saves a fifth of the bytes, and spends as long on a
//! column of one value as on any other.

mod pages;
mod values;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use polars::io::parquet::write::get_encodings;
use polars::prelude::*;
use polars_parquet::parquet::fallible_streaming_iterator::convert;
use polars_parquet::parquet::write::compress;
use polars_parquet::read::FileMetadata;
use polars_parquet::write::{
    DynIter, DynStreamingIterator, Encoding, FileWriter, KeyValue, Version, WriteOptions,
    array_to_columns,
};

use self::pages::Encoder;
pub(crate) use self::values::{Cells, Texts, Values};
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
    let first = frames
        .next()
        .ok_or_else(|| polars_err!(NoData: "a file needs a frame for its schema"))??;
    let mut writer = Writer::new(out, first.schema(), delta)?;
    std::iter::once(Ok(first))
        .chain(frames)
        .try_for_each(|frame| writer.add(&frame?))?;
    writer.finish()
}

/// A file that is written one row group at a time.
pub(crate) struct Writer<W: Write> {
    file: FileWriter<W>,
    encoder: Encoder,
    /// For the columns that Polars encodes.
    encodings: Vec<Vec<Encoding>>,
    delta: Vec<PlSmallStr>,
}

impl<W: Write> Writer<W> {
    pub(crate) fn new(out: W, schema: &Schema, delta: &[PlSmallStr]) -> PolarsResult<Self> {
        let arrow = schema.to_arrow(CompatLevel::newest());
        let encodings = get_encodings(&arrow).to_vec();
        // This leaves out the index of pages, of which a column has about one. The columns keep their statistics.
        let file = FileWriter::try_new(out, arrow, options(StatisticsOptions::empty()))?;
        Ok(Self {
            file,
            encoder: Encoder::new()?,
            encodings,
            delta: delta.to_vec(),
        })
    }

    pub(crate) fn add(&mut self, frame: &DataFrame) -> PolarsResult<()> {
        self.add_values(frame.height(), frame.columns().iter().map(Values::of))
    }

    pub(crate) fn add_values(
        &mut self,
        rows: usize,
        columns: impl Iterator<Item = Values>,
    ) -> PolarsResult<()> {
        if rows == 0 {
            return Ok(());
        }
        let (schema, mut encoded) = (self.file.parquet_schema(), Vec::new());
        // Each of our columns has one leaf, lists too.
        for (((values, field), leaf), encoding) in columns
            .zip(schema.fields())
            .zip(schema.columns())
            .zip(&self.encodings)
        {
            encoded.push(match values {
                Values::Ints(cells) => self.encoder.ints(
                    &cells,
                    self.delta.iter().any(|name| name == field.name()),
                    &leaf.descriptor,
                )?,
                Values::Texts(texts) => self.encoder.texts(&texts, &leaf.descriptor)?,
                Values::Other(series) => {
                    let (array, options) = (
                        series.rechunk().to_arrow(0, CompatLevel::newest()),
                        options(StatisticsOptions::default()),
                    );
                    let is_all_null =
                        array.null_count() == array.len() && *encoding == [Encoding::RleDictionary];
                    let encoding = if is_all_null {
                        &[Encoding::Plain]
                    } else {
                        encoding.as_slice()
                    };
                    let pages = array_to_columns(array, field.clone(), options, encoding)?
                        .into_iter()
                        .flatten();
                    pages
                        .map(|page| Ok(compress(page?, Vec::new(), options.compression)?))
                        .collect::<PolarsResult<_>>()?
                }
            });
        }
        let columns = encoded
            .iter()
            .map(|pages| Ok(DynStreamingIterator::new(convert(pages.iter().map(Ok)))));
        self.file.write(rows as u64, DynIter::new(columns))
    }

    pub(crate) fn finish(mut self) -> PolarsResult<()> {
        let footer = [
            (FORMAT_VERSION_KEY, FORMAT_VERSION.to_string()),
            (DELTA_KEY, self.delta.join(",")),
        ];
        self.file.end(Some(
            footer
                .map(|(key, value)| KeyValue {
                    key: key.to_owned(),
                    value: Some(value),
                })
                .into(),
        ))?;
        Ok(self.file.into_inner().flush()?)
    }
}

pub(crate) fn footer_value<'a>(footer: &'a FileMetadata, key: &str) -> Option<&'a str> {
    footer
        .key_value_metadata
        .as_ref()?
        .iter()
        .find(|pair| pair.key == key)?
        .value
        .as_deref()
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
    DataFrame::new(
        order.len(),
        frame
            .into_columns()
            .into_iter()
            .map(sort)
            .collect::<PolarsResult<_>>()?,
    )
}

/// By process and time, and stable, since of two equal rows the later wins. It stays on this thread.
fn order(frame: &DataFrame) -> IdxCa {
    let key = |names: &[&str]| -> Vec<_> {
        let column = names
            .iter()
            .find_map(|name| frame.column(name).ok()?.i64().ok());
        column.map_or_else(
            || vec![None; frame.height()],
            |column| column.iter().collect(),
        )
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

#[cfg(test)]
mod tests;
