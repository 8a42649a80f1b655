//! The cells of one column, on their way into a frame or into Parquet's pages.
//!
//! While all cells are equal they are only compared, and never stored.

use polars_core::prelude::*;
use rustc_hash::FxHashMap;

/// Strings up to this long are hashed faster than they are looked up by address.
const SHORT_BYTES: usize = 16;

/// Integers, or keys into a dictionary.
#[derive(Default)]
pub(crate) struct Cells<T> {
    pub(crate) len: usize,
    /// While `present` is empty, every cell is this.
    first: Option<T>,
    /// Whether each cell is not null.
    pub(crate) present: Vec<bool>,
    /// The cells that are not null.
    values: Vec<T>,
    /// How many cells to make room for, once two differ.
    room: usize,
}

impl<T: Copy + PartialEq + Default> Cells<T> {
    pub(crate) fn with_room(room: usize) -> Self {
        Self {
            room,
            ..Self::default()
        }
    }

    /// `len` cells that are all `cell`.
    pub(crate) fn repeated(cell: Option<T>, len: usize) -> Self {
        Self {
            len,
            first: cell,
            ..Self::default()
        }
    }

    /// A cell for each of `values`.
    pub(crate) fn without_nulls(values: Vec<T>) -> Self {
        Self {
            len: values.len(),
            present: vec![true; values.len()],
            values,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn extend(&mut self, mut cells: impl ExactSizeIterator<Item = Option<T>>) {
        let end = self.len + cells.len();
        if self.len == 0 {
            let Some(first) = cells.next() else { return };
            self.first = first;
        }
        self.len = end;
        if self.present.is_empty() {
            let first = self.first;
            let Some(other) = cells.find(|cell| *cell != first) else {
                return;
            };
            self.store_each(end - cells.len() - 1, other);
        }
        // With room for all made first, the loop has no branch.
        let mut kept = self.values.len();
        self.values.resize(kept + cells.len(), T::default());
        let values = &mut self.values[..];
        self.present.extend(cells.map(|cell| {
            values[kept] = cell.unwrap_or_default();
            kept += usize::from(cell.is_some());
            cell.is_some()
        }));
        self.values.truncate(kept);
    }

    /// Stores the `same` cells that were equal to the first, and then the one that is not.
    fn store_each(&mut self, same: usize, other: Option<T>) {
        self.present.reserve(self.room);
        self.values.reserve(self.room);
        self.present.resize(same, self.first.is_some());
        if let Some(first) = self.first {
            self.values.resize(same, first);
        }
        self.present.push(other.is_some());
        self.values.extend(other);
    }

    /// The cells that are not null, or the one that they all are.
    pub(crate) fn kept(&self) -> &[T] {
        if self.present.is_empty() {
            self.first.as_slice()
        } else {
            &self.values
        }
    }

    /// How many cells are not null.
    pub(crate) fn count(&self) -> usize {
        if self.present.is_empty() {
            self.first.map_or(0, |_| self.len)
        } else {
            self.values.len()
        }
    }

    /// The cells as Polars holds them. They must not all be equal.
    fn into_chunked<P: PolarsNumericType<Native = T>>(self, name: PlSmallStr) -> ChunkedArray<P> {
        if self.values.len() == self.len {
            return ChunkedArray::from_vec(name, self.values);
        }
        let mut values = self.values.into_iter();
        let present = self.present.into_iter();
        let cells = present.map(|is_there| if is_there { values.next() } else { None });
        ChunkedArray::from_iter_options(name, cells)
    }
}

impl Cells<i64> {
    pub(super) fn into_column(self, name: PlSmallStr) -> Column {
        if self.present.is_empty() {
            let value = self.first.map_or(AnyValue::Null, AnyValue::Int64);
            return Column::new_scalar(name, Scalar::new(DataType::Int64, value), self.len);
        }
        self.into_chunked::<Int64Type>(name).into_column()
    }
}

impl Cells<u32> {
    /// The strings that these keys stand for. `text` gives one of them, and `dictionary` all.
    pub(super) fn into_text_column<'a>(
        self,
        name: PlSmallStr,
        text: impl FnOnce(usize) -> &'a str,
        dictionary: impl FnOnce() -> PolarsResult<StringChunked>,
    ) -> PolarsResult<Column> {
        if self.present.is_empty() {
            let value = match self.first {
                Some(key) => AnyValue::StringOwned(text(key as usize).into()),
                None => AnyValue::Null,
            };
            return Ok(Column::new_scalar(
                name,
                Scalar::new(DataType::String, value),
                self.len,
            ));
        }
        let keys = self.into_chunked::<IdxType>(PlSmallStr::EMPTY);
        Ok(dictionary()?.take(&keys)?.with_name(name).into_column())
    }
}

/// Strings, as keys into a dictionary.
#[derive(Default)]
pub(crate) struct Texts {
    pub(crate) keys: Cells<u32>,
    dictionary: Dictionary,
}

#[derive(Default)]
struct Dictionary {
    by_text: FxHashMap<Box<str>, u32>,
    /// Rows share a few long names, which are then not read again.
    by_address: FxHashMap<(usize, usize), u32>,
}

impl Texts {
    pub(crate) fn with_room(room: usize) -> Self {
        Self {
            keys: Cells::with_room(room),
            ..Self::default()
        }
    }

    /// `len` cells that are all `cell`.
    pub(crate) fn repeated(cell: Option<&str>, len: usize) -> Self {
        let mut dictionary = Dictionary::default();
        let keys = Cells::repeated(cell.map(|text| dictionary.key_of(text)), len);
        Self { keys, dictionary }
    }

    /// The strings must all stay where they are until the last call.
    #[inline]
    pub(crate) fn extend<'a>(&mut self, cells: impl ExactSizeIterator<Item = Option<&'a str>>) {
        let mut last_address = (0, 0);
        let mut last_key = 0;
        self.keys.extend(cells.map(|cell| {
            let text = cell?;
            if last_address != address_of(text) {
                last_address = address_of(text);
                last_key = self.dictionary.key_of(text);
            }
            Some(last_key)
        }));
    }

    /// The distinct strings, in the order of their keys.
    pub(crate) fn dictionary(&self) -> Vec<&str> {
        self.dictionary.texts()
    }

    pub(super) fn into_column(self, name: PlSmallStr) -> PolarsResult<Column> {
        let texts = self.dictionary.texts();
        self.keys.into_text_column(
            name,
            |key| texts[key],
            || Ok(StringChunked::from_slice(PlSmallStr::EMPTY, &texts)),
        )
    }
}

impl Dictionary {
    fn key_of(&mut self, text: &str) -> u32 {
        let is_long = text.len() > SHORT_BYTES;
        if is_long && let Some(key) = self.by_address.get(&address_of(text)) {
            return *key;
        }
        let next_key = self.by_text.len() as u32;
        let key = self.by_text.get(text).copied().unwrap_or(next_key);
        if key == next_key {
            self.by_text.insert(text.into(), key);
        }
        if is_long {
            self.by_address.insert(address_of(text), key);
        }
        key
    }

    fn texts(&self) -> Vec<&str> {
        let mut texts = vec![""; self.by_text.len()];
        for (text, key) in &self.by_text {
            texts[*key as usize] = text;
        }
        texts
    }
}

fn address_of(text: &str) -> (usize, usize) {
    (text.as_ptr().addr(), text.len())
}
