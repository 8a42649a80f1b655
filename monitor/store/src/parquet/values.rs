//! A column of one row group, in the form that Parquet's pages are made from.

use polars_core::prelude::*;

use crate::columns::{Cells, IntColumn, TextColumn, Texts};

/// A row in one of several frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowIndex {
    pub(crate) frame: u32,
    pub(crate) row: u32,
}

pub(super) enum Values {
    Ints(Cells<i64>),
    Texts(Texts),
    /// Of the few columns of other types, which Polars encodes.
    Other(Series),
}

impl Values {
    /// All rows of a column.
    pub(super) fn of(column: &Column) -> Self {
        let series = column.as_materialized_series();
        if let Some(chunks) = series.try_i64() {
            let mut cells = Cells::with_room(series.len());
            for chunk in chunks.downcast_iter() {
                cells.extend(chunk.iter().map(Option::<&i64>::copied));
            }
            Self::Ints(cells)
        } else if let Some(chunks) = series.try_str() {
            let mut texts = Texts::with_room(series.len());
            for chunk in chunks.downcast_iter() {
                texts.extend(chunk.iter());
            }
            Self::Texts(texts)
        } else {
            Self::Other(series.clone())
        }
    }

    /// Some rows of a column of several frames. Joining and sorting the frames first would copy
    /// every cell twice more, and expand the columns that hold one value.
    pub(super) fn gather(
        frames: &[DataFrame],
        name: &str,
        kind: &DataType,
        rows: &[RowIndex],
    ) -> PolarsResult<Self> {
        Ok(match kind {
            DataType::Int64 => Self::Ints(gather_ints(frames, name, rows)),
            DataType::String => Self::Texts(gather_texts(frames, name, rows)),
            _ => Self::Other(gather_other(frames, name, kind, rows)?),
        })
    }
}

fn gather_ints(frames: &[DataFrame], name: &str, rows: &[RowIndex]) -> Cells<i64> {
    let columns: Vec<_> = frames
        .iter()
        .map(|frame| IntColumn::of(frame, name))
        .collect();
    if let Some(IntColumn::Same(first)) = columns.first()
        && columns
            .iter()
            .all(|column| matches!(column, IntColumn::Same(value) if value == first))
    {
        return Cells::repeated(*first, rows.len());
    }
    if let Some(slices) = without_nulls(&columns) {
        let values = rows
            .iter()
            .map(|at| slices[at.frame as usize][at.row as usize]);
        return Cells::without_nulls(values.collect());
    }
    let mut cells = Cells::with_room(rows.len());
    cells.extend(
        rows.iter()
            .map(|at| columns[at.frame as usize].get(at.row as usize)),
    );
    cells
}

/// The values of each column, if each has one in memory for every row.
fn without_nulls<'a>(columns: &[IntColumn<'a>]) -> Option<Vec<&'a [i64]>> {
    let mut slices = Vec::with_capacity(columns.len());
    for column in columns {
        let IntColumn::Dense(values) = column else {
            return None;
        };
        slices.push(*values);
    }
    Some(slices)
}

fn gather_texts(frames: &[DataFrame], name: &str, rows: &[RowIndex]) -> Texts {
    let columns: Vec<_> = frames
        .iter()
        .map(|frame| TextColumn::of(frame, name))
        .collect();
    if let Some(TextColumn::Same(first)) = columns.first()
        && columns
            .iter()
            .all(|column| matches!(column, TextColumn::Same(text) if text == first))
    {
        return Texts::repeated(*first, rows.len());
    }
    let mut texts = Texts::with_room(rows.len());
    // A short string is within its row's view. A run of them must have one address, to be hashed once.
    let mut last_tag = None;
    let mut last_text = None;
    texts.extend(rows.iter().map(|at| {
        let column = &columns[at.frame as usize];
        let tag = Some((at.frame, column.tag(at.row as usize)));
        if tag != last_tag {
            last_tag = tag;
            last_text = column.get(at.row as usize);
        }
        last_text
    }));
    texts
}

fn gather_other(
    frames: &[DataFrame],
    name: &str,
    kind: &DataType,
    rows: &[RowIndex],
) -> PolarsResult<Series> {
    let mut joined = Series::new_empty(name.into(), kind);
    let mut starts = Vec::with_capacity(frames.len());
    for frame in frames {
        starts.push(joined.len() as IdxSize);
        joined.append(frame.column(name)?.as_materialized_series())?;
    }
    let positions: Vec<_> = rows
        .iter()
        .map(|at| starts[at.frame as usize] + at.row)
        .collect();
    joined.rechunk().take_slice(&positions)
}
