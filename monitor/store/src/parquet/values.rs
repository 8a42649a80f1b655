//! A column of one row group, in the form that Parquet's pages are made from.
//!
//! Most columns hold one value, or none, for long stretches. Those are only compared, and never stored.

use polars::prelude::*;
use rustc_hash::FxHashMap;

/// Strings up to this long are hashed faster than they are looked up by address.
const SHORT_BYTES: usize = 16;

pub(crate) enum Values {
    Ints(Cells<i64>),
    Texts(Texts),
    /// Of the few columns of other types, which Polars encodes.
    Other(Series),
}

#[derive(Default)]
pub(crate) struct Cells<T> {
    pub(super) len: usize,
    /// While `present` is empty, every cell is this.
    pub(super) first: Option<T>,
    /// Whether each cell is not null.
    pub(super) present: Vec<bool>,
    /// The cells that are not.
    pub(super) values: Vec<T>,
}

/// Strings, as keys into a dictionary.
#[derive(Default)]
pub(crate) struct Texts {
    pub(super) keys: Cells<u32>,
    by_text: FxHashMap<Box<str>, u32>,
    /// Rows share a few long names, which are then not read again.
    by_address: FxHashMap<(usize, usize), u32>,
}

impl<T: Copy + PartialEq> Cells<T> {
    #[inline]
    pub(crate) fn extend(&mut self, mut cells: impl ExactSizeIterator<Item = Option<T>>) {
        let end = self.len + cells.len();
        if self.len == 0 {
            let Some(first) = cells.next() else { return };
            self.first = first;
        }
        if self.present.is_empty() {
            let first = self.first;
            if let Some(other) = cells.find(|cell| *cell != first) {
                let same = end - cells.len() - 1;
                self.present.resize(same, first.is_some());
                first
                    .into_iter()
                    .for_each(|first| self.values.resize(same, first));
                self.present.push(other.is_some());
                self.values.extend(other);
            }
        }
        // With room for all made first, the loop has no branch.
        let (mut kept, Some(blank)) = (self.values.len(), self.values.first().copied()) else {
            self.len = end;
            return;
        };
        self.values.resize(kept + cells.len(), blank);
        let values = &mut self.values[..];
        self.present.extend(cells.map(|cell| {
            values[kept] = cell.unwrap_or(blank);
            kept += usize::from(cell.is_some());
            cell.is_some()
        }));
        self.values.truncate(kept);
        self.len = end;
    }

    /// The cells that are not null, or the one that they all are.
    pub(super) fn kept(&self) -> &[T] {
        if self.present.is_empty() {
            self.first.as_slice()
        } else {
            &self.values
        }
    }

    /// How many cells are not null.
    pub(super) fn count(&self) -> usize {
        if self.present.is_empty() {
            self.first.map_or(0, |_| self.len)
        } else {
            self.values.len()
        }
    }

    fn iter(&self) -> impl Iterator<Item = Option<T>> {
        let mut values = self.values.iter().copied();
        (0..self.len).map(move |row| {
            self.present
                .get(row)
                .map_or(self.first, |is_there| is_there.then(|| values.next())?)
        })
    }
}

impl Texts {
    /// The strings must all stay where they are until the last call.
    #[inline]
    pub(crate) fn extend<'a>(&mut self, cells: impl ExactSizeIterator<Item = Option<&'a str>>) {
        let Self {
            keys,
            by_text,
            by_address,
        } = self;
        let mut last = ((0, 0), 0);
        keys.extend(cells.map(|cell| {
            let text = cell?;
            let address = (text.as_ptr().addr(), text.len());
            if last.0 != address {
                last = (address, key_of(text, by_text, by_address));
            }
            Some(last.1)
        }));
    }

    /// In the order of their keys.
    pub(super) fn dictionary(&self) -> Vec<&str> {
        let mut texts = vec![""; self.by_text.len()];
        self.by_text
            .iter()
            .for_each(|(text, key)| texts[*key as usize] = text);
        texts
    }
}

fn key_of(
    text: &str,
    by_text: &mut FxHashMap<Box<str>, u32>,
    by_address: &mut FxHashMap<(usize, usize), u32>,
) -> u32 {
    let mut look_up = || {
        by_text.get(text).copied().unwrap_or_else(|| {
            by_text.insert(text.into(), by_text.len() as u32);
            by_text.len() as u32 - 1
        })
    };
    if text.len() <= SHORT_BYTES {
        return look_up();
    }
    *by_address
        .entry((text.as_ptr().addr(), text.len()))
        .or_insert_with(look_up)
}

impl Values {
    pub(super) fn of(column: &Column) -> Self {
        let series = column.as_materialized_series();
        if let Some(chunks) = series.try_i64() {
            let mut cells = Cells::default();
            chunks
                .downcast_iter()
                .for_each(|chunk| cells.extend(chunk.iter().map(Option::<&i64>::copied)));
            Self::Ints(cells)
        } else if let Some(chunks) = series.try_str() {
            let mut texts = Texts::default();
            chunks
                .downcast_iter()
                .for_each(|chunk| texts.extend(chunk.iter()));
            Self::Texts(texts)
        } else {
            Self::Other(series.clone())
        }
    }

    pub(crate) fn into_series(self) -> PolarsResult<Series> {
        match self {
            Self::Ints(cells) => Ok(cells.iter().collect::<Int64Chunked>().into_series()),
            Self::Texts(texts) if texts.by_text.is_empty() => Ok(Series::full_null(
                PlSmallStr::EMPTY,
                texts.keys.len,
                &DataType::String,
            )),
            Self::Texts(texts) => Series::new(PlSmallStr::EMPTY, texts.dictionary())
                .take(&texts.keys.iter().collect()),
            Self::Other(series) => Ok(series),
        }
    }
}
