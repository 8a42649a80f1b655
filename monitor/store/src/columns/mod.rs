//! Turns rows into the columns of a Polars frame, and reads such columns.
//!
//! Most columns hold one value, or none, for long stretches. Those become Polars's scalar columns,
//! which take no memory for each row.

mod cells;
mod names;
mod view;

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::name::Name;
use polars_core::prelude::*;

pub(crate) use self::cells::{Cells, Texts};
use self::names::{NamePart, Names};
pub use self::view::{IntColumn, ProcessColumn, TextColumn, TimeColumn, runs};

/// Each column is a pass over the rows, so they are taken in pieces that stay in the cache.
const PIECE_ROWS: usize = 128;

type Gather<R, Into> = Box<dyn Fn(&[&R], UnixOffset, &mut Into) + Send + Sync>;
type Build<R> = Box<dyn Fn(&[&R]) -> Series + Send + Sync>;

/// How one column is taken from rows.
enum Getter<R> {
    Ints(Gather<R, Cells<i64>>),
    Texts(Gather<R, Texts>),
    Names(Gather<R, Names>, NamePart),
    /// Of the few columns of other types, which are built in one go.
    Other(Build<R>),
}

/// One column while it is built.
enum Partial<'a, R> {
    Ints(&'a Gather<R, Cells<i64>>, Cells<i64>),
    Texts(&'a Gather<R, Texts>, Texts),
    Names(&'a Gather<R, Names>, NamePart, Names),
    Whole(Series),
}

/// The columns of a table, each with the way to get it from a row of type `R`.
///
/// ```
/// use monitor_core::ids::UnixOffset;
/// use monitor_store::columns::Columns;
///
/// let columns = Columns::<(String, u32)>::new()
///     .text("name", |row| Some(&row.0))
///     .int("count", |row| Some(row.1));
/// let frame = columns.frame(&[&("gemm".to_owned(), 3)], UnixOffset(0))?;
/// assert_eq!(frame.shape(), (1, 2));
/// # Ok::<(), polars_core::prelude::PolarsError>(())
/// ```
pub struct Columns<R> {
    getters: Vec<(PlSmallStr, Getter<R>)>,
    /// The columns that mostly rise, and so are stored as differences.
    pub delta: Vec<PlSmallStr>,
    pub(crate) unstored: Vec<PlSmallStr>,
}

impl<R: 'static> Default for Columns<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: 'static> Columns<R> {
    /// No columns yet.
    pub fn new() -> Self {
        Self {
            getters: Vec::new(),
            delta: Vec::new(),
            unstored: Vec::new(),
        }
    }

    fn add(mut self, name: &str, getter: Getter<R>) -> Self {
        self.getters.push((name.into(), getter));
        self
    }

    fn ints(
        self,
        name: &str,
        get: impl Fn(&R, UnixOffset) -> Option<i64> + Send + Sync + 'static,
    ) -> Self {
        let gather = move |rows: &[&R], offset, cells: &mut Cells<_>| {
            cells.extend(rows.iter().map(|row| get(row, offset)));
        };
        self.add(name, Getter::Ints(Box::new(gather)))
    }

    fn other(self, name: &str, build: impl Fn(&[&R]) -> Series + Send + Sync + 'static) -> Self {
        self.add(name, Getter::Other(Box::new(build)))
    }

    /// An Int64 column. Unsigned 64-bit values keep their bits.
    #[must_use]
    pub fn int<T: Integer>(
        self,
        name: &str,
        get: impl Fn(&R) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.ints(name, move |row, _| get(row).map(T::bits))
    }

    /// An Int64 column whose values mostly rise.
    #[must_use]
    pub fn rising<T: Integer>(
        mut self,
        name: &str,
        get: impl Fn(&R) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.delta.push(name.into());
        self.int(name, get)
    }

    /// An Int64 column of nanoseconds since the Unix epoch.
    #[must_use]
    pub fn time(
        mut self,
        name: &str,
        get: impl Fn(&R) -> Option<BootTime> + Send + Sync + 'static,
    ) -> Self {
        self.delta.push(name.into());
        self.ints(name, move |row, offset| {
            get(row).map(|time| time.unix(offset))
        })
    }

    /// The columns `process` and `pid`, in that order.
    #[must_use]
    pub fn process(
        self,
        get: impl Fn(&R) -> Option<ProcessId> + Copy + Send + Sync + 'static,
    ) -> Self {
        self.int("process", move |row| Some(get(row)?.key))
            .int("pid", move |row| Some(get(row)?.pid))
    }

    /// A Float64 column.
    #[must_use]
    pub fn float(
        self,
        name: &str,
        get: impl Fn(&R) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        self.other(name, move |rows| {
            let values: Float64Chunked = rows.iter().map(|row| get(row)).collect();
            values.into_series()
        })
    }

    /// A Boolean column.
    #[must_use]
    pub fn flag(
        self,
        name: &str,
        get: impl Fn(&R) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        self.other(name, move |rows| {
            let values: BooleanChunked = rows.iter().map(|row| get(row)).collect();
            values.into_series()
        })
    }

    /// A String column. The frame has a copy of each distinct string.
    #[must_use]
    pub fn text(
        self,
        name: &str,
        get: impl for<'a> Fn(&'a R) -> Option<&'a str> + Send + Sync + 'static,
    ) -> Self {
        let gather = move |rows: &[&R], _, texts: &mut Texts| {
            texts.extend(rows.iter().map(|row| get(row)));
        };
        self.add(name, Getter::Texts(Box::new(gather)))
    }

    /// A String column of 64-bit hashes in hexadecimal. As numbers, JSON's readers would round them.
    #[must_use]
    pub fn hash(self, name: &str, get: impl Fn(&R) -> Option<u64> + Send + Sync + 'static) -> Self {
        self.other(name, move |rows| {
            let mut texts = StringChunkedBuilder::new(PlSmallStr::EMPTY, rows.len());
            for run in rows.chunk_by(|a, b| get(a) == get(b)) {
                let text = get(run[0]).map(|hash| format!("{hash:016x}"));
                for _ in run {
                    texts.append_option(text.as_deref());
                }
            }
            texts.finish().into_series()
        })
    }

    /// A String column of one `part` of a [`Name`]. Names can be long, so the frame shares them.
    #[must_use]
    pub fn name(
        self,
        column: &str,
        get: impl for<'a> Fn(&'a R) -> Option<&'a Arc<Name>> + Send + Sync + 'static,
        part: fn(&Name) -> &str,
    ) -> Self {
        let gather = move |rows: &[&R], _, names: &mut Names| {
            names.extend(rows.iter().map(|row| get(row)));
        };
        self.add(column, Getter::Names(Box::new(gather), part))
    }

    /// A column of lists of Int64.
    #[must_use]
    pub fn list(
        self,
        name: &str,
        get: impl for<'a> Fn(&'a R) -> &'a [i64] + Send + Sync + 'static,
    ) -> Self {
        self.other(name, move |rows| {
            let mut lists = ListPrimitiveChunkedBuilder::<Int64Type>::new(
                PlSmallStr::EMPTY,
                rows.len(),
                0,
                DataType::Int64,
            );
            for row in rows {
                lists.append_slice(get(row));
            }
            lists.finish().into_series()
        })
    }

    /// Keeps the column that was added last out of the table's files. Its frames still have it.
    #[must_use]
    pub(crate) fn unstored(mut self) -> Self {
        if let Some((name, _)) = self.getters.last() {
            self.delta.retain(|other| other != name);
            self.unstored.push(name.clone());
        }
        self
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.getters.iter().any(|(known, _)| known == name)
    }

    /// The names and types of the columns that are written.
    pub(crate) fn stored_schema(&self) -> Schema {
        let mut schema = Schema::default();
        for (name, getter) in &self.getters {
            let kind = match getter {
                Getter::Ints(_) => DataType::Int64,
                Getter::Texts(_) | Getter::Names(..) => DataType::String,
                Getter::Other(build) => build(&[]).dtype().clone(),
            };
            if !self.unstored.contains(name) {
                schema.insert(name.clone(), kind);
            }
        }
        schema
    }

    /// The frame of these rows. `offset` turns their times into Unix times.
    pub fn frame(&self, rows: &[&R], offset: UnixOffset) -> PolarsResult<DataFrame> {
        let getters = self.getters.iter();
        let mut partials: Vec<_> = getters
            .map(|(_, getter)| Partial::new(getter, rows))
            .collect();
        for piece in rows.chunks(PIECE_ROWS) {
            for partial in &mut partials {
                partial.extend(piece, offset);
            }
        }
        let mut columns = Vec::with_capacity(partials.len());
        for (partial, (name, _)) in partials.into_iter().zip(&self.getters) {
            columns.push(partial.finish(name.clone())?);
        }
        DataFrame::new(rows.len(), columns)
    }
}

impl<'a, R> Partial<'a, R> {
    fn new(getter: &'a Getter<R>, rows: &[&R]) -> Self {
        match getter {
            Getter::Ints(gather) => Self::Ints(gather, Cells::with_room(rows.len())),
            Getter::Texts(gather) => Self::Texts(gather, Texts::with_room(rows.len())),
            Getter::Names(gather, part) => Self::Names(gather, *part, Names::with_room(rows.len())),
            Getter::Other(build) => Self::Whole(build(rows)),
        }
    }

    fn extend(&mut self, rows: &[&R], offset: UnixOffset) {
        match self {
            Self::Ints(gather, cells) => gather(rows, offset, cells),
            Self::Texts(gather, texts) => gather(rows, offset, texts),
            Self::Names(gather, _, names) => gather(rows, offset, names),
            Self::Whole(_) => {}
        }
    }

    fn finish(self, name: PlSmallStr) -> PolarsResult<Column> {
        match self {
            Self::Ints(_, cells) => Ok(cells.into_column(name)),
            Self::Texts(_, texts) => texts.into_column(name),
            Self::Names(_, part, names) => names.into_column(name, part),
            Self::Whole(series) => Ok(series.with_name(name).into_column()),
        }
    }
}

/// An integer that is stored as Int64, which every reader of Parquet knows.
pub trait Integer {
    /// The stored value.
    fn bits(self) -> i64;
}

macro_rules! integers {
    ($($type:ty: $value:ident => $bits:expr,)*) => {$(
        impl Integer for $type {
            #[inline]
            fn bits(self) -> i64 {
                let $value = self;
                $bits
            }
        }
    )*};
}

integers! {
    i32: n => n.into(),
    u32: n => n.into(),
    i64: n => n,
    u64: n => n as i64,
    NonZeroU32: n => n.get().into(),
    NonZeroU64: n => n.get() as i64,
}
