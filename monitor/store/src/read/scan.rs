//! Streams a table's rows, one file at a time, while other threads decode the next.

use std::sync::mpsc::sync_channel;

use polars::prelude::*;
use polars_arrow::array::{Array, PrimitiveArray, Utf8ViewArray};
use rustc_hash::FxHashMap;

use super::{DataFile, ReadError, Reader, Selection, labels};

/// More would only wait for the thread that sums.
const MAX_DECODERS: usize = 4;

/// The selected rows of one file, with the columns that were asked for.
pub(crate) struct Chunk<const INTS: usize, const TEXTS: usize> {
    pub(crate) rows: usize,
    pub(crate) ints: [Ints; INTS],
    pub(crate) texts: [Texts; TEXTS],
    /// No later chunk has a row before this time.
    pub(crate) horizon: i64,
}

/// Integers, or the bits of floats.
pub(crate) struct Ints(PrimitiveArray<i64>);

/// A column of strings, as a dictionary.
pub(crate) struct Texts {
    keys: Vec<u32>,
    /// The first stands for null.
    values: Vec<Option<Box<str>>>,
}

impl Ints {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<i64> {
        self.0.get(row)
    }

    pub(crate) fn float(&self, row: usize) -> Option<f64> {
        self.get(row).map(|bits| f64::from_bits(bits as u64))
    }
}

impl Texts {
    /// Rows that were decoded from one entry of a file's dictionary have equal views.
    fn new(strings: &Utf8ViewArray) -> Self {
        let (mut values, mut known, mut last) = (vec![None], FxHashMap::default(), None);
        let key = |(row, view): (usize, &polars_arrow::array::View)| match last {
            _ if strings.is_null(row) => 0,
            Some((same, key)) if same == view.as_u128() => key,
            _ => {
                let key = *known.entry(view.as_u128()).or_insert_with(|| {
                    values.push(Some(strings.value(row).into()));
                    values.len() as u32 - 1
                });
                last.insert((view.as_u128(), key)).1
            }
        };
        Self {
            keys: strings.views().iter().enumerate().map(key).collect(),
            values,
        }
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<&str> {
        self.values[self.keys[row] as usize].as_deref()
    }

    pub(crate) fn owned(&self, row: usize) -> Option<String> {
        self.get(row).map(str::to_owned)
    }

    /// Works something out once for each distinct string.
    pub(crate) fn map<T>(&self, mut each: impl FnMut(&str) -> T) -> Mapped<'_, T> {
        Mapped {
            keys: &self.keys,
            values: self
                .values
                .iter()
                .map(|text| text.as_deref().map(&mut each))
                .collect(),
        }
    }
}

/// What [`Texts::map`] has made of a column.
pub(crate) struct Mapped<'a, T> {
    keys: &'a [u32],
    values: Vec<Option<T>>,
}

impl<T: Clone> Mapped<'_, T> {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<T> {
        self.values[self.keys[row] as usize].clone()
    }
}

impl Reader<'_> {
    /// Hands over the selected rows of a host's table, in order of each file's first time.
    pub(crate) fn scan<const INTS: usize, const TEXTS: usize>(
        &self,
        (table, host, selection): (&str, &str, &Selection),
        ints: [&str; INTS],
        texts: [&str; TEXTS],
        mut each: impl FnMut(&Chunk<INTS, TEXTS>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let extract = |frame: DataFrame, _| {
            let int = |name| {
                let column = frame.column(name)?;
                Ok(Ints(match column.try_f64() {
                    Some(floats) => floats
                        .iter()
                        .map(|value| value.map(|value| value.to_bits() as i64))
                        .collect(),
                    None => column.i64()?.rechunk().downcast_as_array().clone(),
                }))
            };
            let text = |name| {
                Ok(Texts::new(
                    frame.column(name)?.str()?.rechunk().downcast_as_array(),
                ))
            };
            Ok(Chunk {
                rows: frame.height(),
                ints: all(ints.map(int))?,
                texts: all(texts.map(text))?,
                horizon: 0,
            })
        };
        let files = self.files(table, host, selection)?;
        self.decode(
            (table, &files, selection),
            Some(&[&ints[..], &texts[..]].concat()),
            extract,
            |index, chunk| {
                let horizon = files.get(index + 1).map_or(i64::MAX, |next| {
                    next.times.map_or(i64::MIN, |(first, _)| first)
                });
                each(&Chunk { horizon, ..chunk })
            },
        )
    }

    /// Hands over what `extract` makes of each file's selected rows and delta-encoded columns, with its index.
    pub(crate) fn decode<T: Send>(
        &self,
        (table, files, selection): (&str, &[DataFile], &Selection),
        columns: Option<&[&str]>,
        extract: impl Fn(DataFrame, Vec<PlSmallStr>) -> PolarsResult<T> + Sync,
        mut each: impl FnMut(usize, T) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let read = |file: &DataFile| {
            let condition = selection.condition(table, &file.schema);
            let tested = condition
                .clone()
                .map(|condition| condition.meta().root_names())
                .unwrap_or_default();
            let wants_labels = labels::are_missing(table, &file.schema)
                && columns.is_none_or(|columns| {
                    labels::COLUMNS.iter().any(|name| columns.contains(name))
                });
            let needed = |columns: &[&str]| {
                let names = file.schema.iter_names().filter(|name| {
                    columns.contains(&name.as_str())
                        || tested.contains(name)
                        || wants_labels && *name == "name"
                });
                names.map(ToString::to_string).collect()
            };
            let (frame, delta) = file.load(columns.map(needed))?;
            let mut frame = match condition {
                Some(condition) => frame.lazy().filter(condition).collect()?,
                None => frame,
            };
            if wants_labels {
                self.labeller.add_to(&mut frame)?;
            }
            Ok::<_, super::file::Refusal>(extract(frame, delta)?)
        };
        self.progress
            .begin(table, files.iter().map(|file| file.rows).sum());
        let decoders = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_DECODERS)
            .min(files.len());
        std::thread::scope(|scope| {
            let start = |first| {
                let (sender, receiver) = sync_channel(1);
                let read = &read;
                scope.spawn(move || {
                    files
                        .iter()
                        .skip(first)
                        .step_by(decoders)
                        .all(|file| sender.send(read(file)).is_ok())
                });
                receiver
            };
            let decoded: Vec<_> = (0..decoders).map(start).collect();
            for (index, file) in files.iter().enumerate() {
                match decoded[index % decoders]
                    .recv()
                    .map_err(|_| ReadError::Interrupted)?
                {
                    Ok(rows) => each(index, rows)?,
                    Err(refusal) => self.skip(&file.path, refusal)?,
                }
                if !self.progress.advance(file.rows) {
                    return Err(ReadError::Interrupted);
                }
            }
            Ok(())
        })
    }
}

fn all<T, const N: usize>(results: [PolarsResult<T>; N]) -> PolarsResult<[T; N]> {
    let values = results.into_iter().collect::<PolarsResult<Vec<_>>>()?;
    values
        .try_into()
        .map_err(|_| polars_err!(ShapeMismatch: "a column is missing"))
}

/// Puts the rows of a scan in order of time. It holds only those of files that overlap.
pub(crate) struct InOrder<T>(Vec<(i64, T)>);

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> InOrder<T> {
    #[inline]
    pub(crate) fn push(&mut self, time: i64, row: T) {
        self.0.push((time, row));
    }

    /// The rows that nothing can come before any more.
    pub(crate) fn take_until(&mut self, horizon: i64) -> impl Iterator<Item = (i64, T)> {
        self.0.sort_by_key(|(time, _)| *time);
        self.0
            .drain(..self.0.partition_point(|(time, _)| *time <= horizon))
    }
}
