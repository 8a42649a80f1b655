//! Reads single cells of a frame's columns, without expanding those that hold one value.
//!
//! A column that a frame lacks reads as null. The frames must be in one chunk, as those in
//! [`Frames`](crate::Frames) are.

use std::ops::Range;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use polars_arrow::array::{Array, PrimitiveArray, Utf8ViewArray};
use polars_core::prelude::*;

/// An Int64 column.
#[derive(Clone, Copy)]
pub enum IntColumn<'a> {
    /// Every row has this value.
    Same(Option<i64>),
    /// No row is null.
    Dense(&'a [i64]),
    /// Some rows are.
    Sparse(&'a PrimitiveArray<i64>),
}

impl<'a> IntColumn<'a> {
    /// The column of this name.
    pub fn of(frame: &'a DataFrame, name: &str) -> Self {
        let Some(column) = find(frame, name) else {
            return Self::Same(None);
        };
        if let Some(column) = column.as_scalar_column() {
            return Self::Same(column.scalar().value().extract());
        }
        match column.try_i64().map(ChunkedArray::downcast_as_array) {
            Some(array) if array.has_nulls() => Self::Sparse(array),
            Some(array) => Self::Dense(array.values()),
            None => Self::Same(None),
        }
    }

    /// The value in a row.
    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        match self {
            Self::Same(value) => *value,
            Self::Dense(values) => Some(values[row]),
            Self::Sparse(array) => array.get(row),
        }
    }

    /// The value in a row of a column of 32-bit numbers, such as devices and streams.
    #[inline]
    pub fn get_u32(&self, row: usize) -> Option<u32> {
        self.get(row).map(|value| value as u32)
    }

    /// The value in a row of a column of unsigned numbers, such as sizes and addresses.
    #[inline]
    pub fn get_u64(&self, row: usize) -> Option<u64> {
        self.get(row).map(|value| value as u64)
    }
}

/// A String column.
#[derive(Clone, Copy)]
pub enum TextColumn<'a> {
    /// Every row has this value.
    Same(Option<&'a str>),
    /// Rows differ.
    Each(&'a Utf8ViewArray),
}

impl<'a> TextColumn<'a> {
    /// The column of this name.
    pub fn of(frame: &'a DataFrame, name: &str) -> Self {
        let Some(column) = find(frame, name) else {
            return Self::Same(None);
        };
        if let Some(column) = column.as_scalar_column() {
            return Self::Same(column.scalar().value().get_str());
        }
        match column.try_str() {
            Some(texts) => Self::Each(texts.downcast_as_array()),
            None => Self::Same(None),
        }
    }

    /// The value in a row.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&'a str> {
        match self {
            Self::Same(text) => *text,
            Self::Each(array) => array.get(row),
        }
    }

    /// A cheap stand-in for the value in a row. Rows with equal tags have equal values, and in a
    /// frame that [`Columns`](super::Columns) has built the reverse mostly holds too.
    #[inline]
    pub fn tag(&self, row: usize) -> u128 {
        match self {
            Self::Each(array) if array.is_valid(row) => array.views()[row].as_u128(),
            _ => u128::MAX,
        }
    }
}

/// A column of Unix times, read on the boot clock.
#[derive(Clone, Copy)]
pub struct TimeColumn<'a> {
    unix_ns: IntColumn<'a>,
    offset: UnixOffset,
}

impl<'a> TimeColumn<'a> {
    /// The column of this name, in a frame that was built with `offset`.
    pub fn of(frame: &'a DataFrame, name: &str, offset: UnixOffset) -> Self {
        Self {
            unix_ns: IntColumn::of(frame, name),
            offset,
        }
    }

    /// The value in a row.
    #[inline]
    pub fn get(&self, row: usize) -> Option<BootTime> {
        let since_boot = self.unix_ns.get(row)?.saturating_sub(self.offset.0);
        Some(BootTime::clamped(since_boot.max(0) as u64))
    }
}

/// The columns `process` and `pid`.
#[derive(Clone, Copy)]
pub struct ProcessColumn<'a> {
    key: IntColumn<'a>,
    pid: IntColumn<'a>,
}

impl<'a> ProcessColumn<'a> {
    /// Those of this frame.
    pub fn of(frame: &'a DataFrame) -> Self {
        Self {
            key: IntColumn::of(frame, "process"),
            pid: IntColumn::of(frame, "pid"),
        }
    }

    /// The process of a row. Its pid is 0 if the frame has none.
    #[inline]
    pub fn get(&self, row: usize) -> Option<ProcessId> {
        Some(ProcessId {
            key: self.key.get(row)?,
            pid: self.pid.get(row).unwrap_or(0) as i32,
        })
    }
}

/// Splits rows into runs in which `key` does not change.
pub fn runs<K: PartialEq>(
    mut rows: Range<usize>,
    key: impl Fn(usize) -> K,
) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = rows.next()?;
        let first = key(start);
        rows.start = rows
            .clone()
            .find(|row| key(*row) != first)
            .unwrap_or(rows.end);
        Some(start..rows.start)
    })
}

fn find<'a>(frame: &'a DataFrame, name: &str) -> Option<&'a Column> {
    frame.columns().iter().find(|column| column.name() == name)
}
