//! Builds a Polars frame, or a Parquet file, from rows and a list of columns.

use monitor_core::ids::{BootTime, UnixOffset};
use polars::prelude::*;

use crate::parquet::{Cells, Texts, Values, Writer};

/// Each column is a pass over the rows, so they are taken in pieces that stay in the cache.
const PIECE_ROWS: usize = 128;
/// Only one row group's columns are in memory at a time.
const GROUP_ROWS: usize = 1 << 14;

type Gather<R, Into> = Box<dyn Fn(&[&R], UnixOffset, &mut Into) + Send>;
type Build<R> = Box<dyn Fn(&[&R]) -> Series + Send>;

enum Builder<R> {
    Ints(Gather<R, Cells<i64>>),
    Texts(Gather<R, Texts>),
    Other(Build<R>),
}

/// How a table's rows become columns.
pub(crate) struct Columns<R> {
    columns: Vec<(PlSmallStr, Builder<R>)>,
    /// The columns that mostly rise, and so are stored as differences.
    pub(crate) delta: Vec<PlSmallStr>,
}

impl<R: 'static> Columns<R> {
    pub(crate) fn new() -> Self {
        Self {
            columns: Vec::new(),
            delta: Vec::new(),
        }
    }

    fn add(mut self, name: &str, builder: Builder<R>) -> Self {
        self.columns.push((name.into(), builder));
        self
    }

    fn ints(
        self,
        name: &str,
        get: impl Fn(&R, UnixOffset) -> Option<i64> + Send + 'static,
    ) -> Self {
        let gather = move |rows: &[&R], offset, cells: &mut Cells<_>| {
            cells.extend(rows.iter().map(|row| get(row, offset)))
        };
        self.add(name, Builder::Ints(Box::new(gather)))
    }

    fn other(self, name: &str, build: impl Fn(&[&R]) -> Series + Send + 'static) -> Self {
        self.add(name, Builder::Other(Box::new(build)))
    }

    /// An Int64 column. Unsigned 64-bit values keep their bits.
    pub(crate) fn int<T: Integer>(
        self,
        name: &str,
        get: impl Fn(&R) -> Option<T> + Send + 'static,
    ) -> Self {
        self.ints(name, move |row, _| get(row).map(T::bits))
    }

    /// An Int64 column whose values mostly rise.
    pub(crate) fn rising<T: Integer>(
        mut self,
        name: &str,
        get: impl Fn(&R) -> Option<T> + Send + 'static,
    ) -> Self {
        self.delta.push(name.into());
        self.int(name, get)
    }

    /// Nanoseconds since the Unix epoch.
    pub(crate) fn time(
        mut self,
        name: &str,
        get: impl Fn(&R) -> Option<BootTime> + Send + 'static,
    ) -> Self {
        self.delta.push(name.into());
        self.ints(name, move |row, offset| {
            get(row).map(|time| time.unix(offset))
        })
    }

    pub(crate) fn float(
        self,
        name: &str,
        get: impl Fn(&R) -> Option<f64> + Send + 'static,
    ) -> Self {
        self.other(name, move |rows| {
            rows.iter()
                .map(|row| get(row))
                .collect::<Float64Chunked>()
                .into_series()
        })
    }

    pub(crate) fn flag(
        self,
        name: &str,
        get: impl Fn(&R) -> Option<bool> + Send + 'static,
    ) -> Self {
        self.other(name, move |rows| {
            rows.iter()
                .map(|row| get(row))
                .collect::<BooleanChunked>()
                .into_series()
        })
    }

    pub(crate) fn text(
        self,
        name: &str,
        get: impl for<'a> Fn(&'a R) -> Option<&'a str> + Send + 'static,
    ) -> Self {
        let gather =
            move |rows: &[&R], _, texts: &mut Texts| texts.extend(rows.iter().map(|row| get(row)));
        self.add(name, Builder::Texts(Box::new(gather)))
    }

    pub(crate) fn list(
        self,
        name: &str,
        get: impl for<'a> Fn(&'a R) -> &'a [i64] + Send + 'static,
    ) -> Self {
        self.other(name, move |rows| {
            let mut list = ListPrimitiveChunkedBuilder::<Int64Type>::new(
                PlSmallStr::EMPTY,
                rows.len(),
                0,
                DataType::Int64,
            );
            rows.iter().for_each(|row| list.append_slice(get(row)));
            list.finish().into_series()
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|(known, _)| known == name)
    }

    pub(crate) fn frame(&self, rows: &[&R], offset: UnixOffset) -> PolarsResult<DataFrame> {
        let column = |(values, (name, _)): (Values, &(PlSmallStr, _))| {
            Ok(values.into_series()?.with_name(name.clone()).into_column())
        };
        let columns = self
            .values(rows, offset)
            .into_iter()
            .zip(&self.columns)
            .map(column);
        DataFrame::new(rows.len(), columns.collect::<PolarsResult<_>>()?)
    }

    /// The bytes of a file.
    pub(crate) fn encode(&self, rows: &[&R], offset: UnixOffset) -> PolarsResult<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, self.frame(&[], offset)?.schema(), &self.delta)?;
        for group in rows.chunks(GROUP_ROWS) {
            writer.add_values(group.len(), self.values(group, offset).into_iter())?;
        }
        writer.finish()?;
        bytes.shrink_to_fit();
        Ok(bytes)
    }

    fn values(&self, rows: &[&R], offset: UnixOffset) -> Vec<Values> {
        let start = |(_, builder): &(_, Builder<R>)| match builder {
            Builder::Ints(_) => Values::Ints(Cells::default()),
            Builder::Texts(_) => Values::Texts(Texts::default()),
            Builder::Other(build) => Values::Other(build(rows)),
        };
        let mut columns: Vec<_> = self.columns.iter().map(start).collect();
        for piece in rows.chunks(PIECE_ROWS) {
            for ((_, builder), values) in self.columns.iter().zip(&mut columns) {
                match (builder, values) {
                    (Builder::Ints(gather), Values::Ints(cells)) => gather(piece, offset, cells),
                    (Builder::Texts(gather), Values::Texts(texts)) => gather(piece, offset, texts),
                    _ => {}
                }
            }
        }
        columns
    }
}

/// An integer that is stored as Int64, which every reader of Parquet knows.
pub(crate) trait Integer {
    fn bits(self) -> i64;
}

macro_rules! integers {
    ($($type:ty: $value:ident => $bits:expr),*) => {$(
        impl Integer for $type {
            #[inline]
            fn bits(self) -> i64 {
                let $value = self;
                $bits
            }
        }
    )*};
}

integers!(
    i32: n => n.into(), u32: n => n.into(), i64: n => n, u64: n => n as i64,
    std::num::NonZeroU32: n => n.get().into(), std::num::NonZeroU64: n => n.get() as i64
);
