//! Builds a Polars frame from rows and a list of columns.

use monitor_core::ids::{BootTime, UnixOffset};
use polars::prelude::*;
use rustc_hash::FxHashMap;

const PIECE_ROWS: usize = 2048;

type Builder<R> = Box<dyn Fn(&[&R], UnixOffset) -> PolarsResult<Series> + Send>;

/// How a table's rows become a frame.
pub(crate) struct Columns<R> {
    columns: Vec<(PlSmallStr, Builder<R>)>,
    /// The columns that mostly rise, and so are stored as differences.
    pub(crate) delta: Vec<PlSmallStr>,
}

impl<R: 'static> Columns<R> {
    pub(crate) fn new() -> Self {
        Self { columns: Vec::new(), delta: Vec::new() }
    }

    fn add(
        mut self,
        name: &str,
        build: impl Fn(&[&R], UnixOffset) -> PolarsResult<Series> + Send + 'static,
    ) -> Self {
        self.columns.push((name.into(), Box::new(build)));
        self
    }

    /// An Int64 column. Unsigned 64-bit values keep their bits.
    pub(crate) fn int<T: Integer>(self, name: &str, get: impl Fn(&R) -> Option<T> + Send + 'static) -> Self {
        self.add(name, move |rows, _| {
            Ok(rows.iter().map(|row| get(row).map(T::bits)).collect::<Int64Chunked>().into_series())
        })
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
    pub(crate) fn time(mut self, name: &str, get: impl Fn(&R) -> Option<BootTime> + Send + 'static) -> Self {
        self.delta.push(name.into());
        self.add(name, move |rows, offset| {
            Ok(rows
                .iter()
                .map(|row| get(row).map(|time| time.unix(offset)))
                .collect::<Int64Chunked>()
                .into_series())
        })
    }

    pub(crate) fn float(self, name: &str, get: impl Fn(&R) -> Option<f64> + Send + 'static) -> Self {
        self.add(name, move |rows, _| {
            Ok(rows.iter().map(|row| get(row)).collect::<Float64Chunked>().into_series())
        })
    }

    pub(crate) fn flag(self, name: &str, get: impl Fn(&R) -> Option<bool> + Send + 'static) -> Self {
        self.add(name, move |rows, _| {
            Ok(rows.iter().map(|row| get(row)).collect::<BooleanChunked>().into_series())
        })
    }

    /// A string column. Rows share a few long names, so each is copied once and gathered from there.
    pub(crate) fn text(
        self,
        name: &str,
        get: impl for<'a> Fn(&'a R) -> Option<&'a str> + Send + 'static,
    ) -> Self {
        self.add(name, move |rows, _| {
            let mut distinct = Vec::new();
            let mut positions = FxHashMap::default();
            let mut position = |text: &'_ str| {
                *positions.entry((text.as_ptr(), text.len())).or_insert_with(|| {
                    distinct.push(text.to_owned());
                    distinct.len() as IdxSize - 1
                })
            };
            let indices: IdxCa =
                rows.iter().map(|row| get(row).map(&mut position)).collect_ca(PlSmallStr::EMPTY);
            if distinct.is_empty() {
                return Ok(Series::full_null(PlSmallStr::EMPTY, rows.len(), &DataType::String));
            }
            Series::new(PlSmallStr::EMPTY, distinct).take(&indices)
        })
    }

    pub(crate) fn list(self, name: &str, get: impl for<'a> Fn(&'a R) -> &'a [i64] + Send + 'static) -> Self {
        self.add(name, move |rows, _| {
            let mut list = ListPrimitiveChunkedBuilder::<Int64Type>::new(
                PlSmallStr::EMPTY,
                rows.len(),
                0,
                DataType::Int64,
            );
            rows.iter().for_each(|row| list.append_slice(get(row)));
            Ok(list.finish().into_series())
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|(known, _)| known == name)
    }

    pub(crate) fn frame(&self, rows: &[&R], offset: UnixOffset) -> PolarsResult<DataFrame> {
        // Each column is a pass over the rows, so they are taken in pieces that stay in the cache.
        let (first, rest) = rows.split_at(rows.len().min(PIECE_ROWS));
        let mut frame = self.piece(first, offset)?;
        for piece in rest.chunks(PIECE_ROWS) {
            frame.vstack_mut_owned(self.piece(piece, offset)?)?;
        }
        Ok(frame)
    }

    fn piece(&self, rows: &[&R], offset: UnixOffset) -> PolarsResult<DataFrame> {
        let build = |(name, build): &(PlSmallStr, Builder<R>)| {
            Ok(build(rows, offset)?.with_name(name.clone()).into_column())
        };
        DataFrame::new(rows.len(), self.columns.iter().map(build).collect::<PolarsResult<_>>()?)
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
