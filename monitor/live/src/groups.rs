//! Polars's grouping and sums, without its lazy engine.

use polars_core::prelude::*;

/// What to make of a column's values in each group.
#[derive(Clone, Copy)]
pub(crate) enum Aggregate {
    First,
    Sum,
    Max,
    /// The value that is nearest to this fraction of the way from the least to the greatest.
    Quantile(f64),
}

/// A row for each distinct value of `keys`.
///
/// Each output is given as its name, the column that it is made from, and how.
pub(crate) fn group(
    frame: &DataFrame,
    keys: &[&str],
    outputs: &[(&str, &str, Aggregate)],
) -> PolarsResult<DataFrame> {
    // Polars's grouping takes short cuts for a scalar column, which the sums do not all follow.
    let expanded =
        frame.apply_columns(|column| column.as_materialized_series().clone().into_column());
    let frame = DataFrame::new(frame.height(), expanded)?;
    let grouped = frame.group_by(keys)?;
    let groups = grouped.get_groups();
    let mut columns = grouped.keys();
    for (name, source, aggregate) in outputs {
        let source = frame.column(source)?;
        // SAFETY: the groups were made from this frame, so all their rows are within its columns.
        let column = unsafe {
            match aggregate {
                Aggregate::First => source.agg_first(groups),
                Aggregate::Sum => source.agg_sum(groups),
                Aggregate::Max => source.agg_max(groups),
                Aggregate::Quantile(fraction) => {
                    source.agg_quantile(groups, *fraction, QuantileMethod::Nearest)
                }
            }
        };
        columns.push(column.with_name((*name).into()));
    }
    DataFrame::new(groups.len(), columns)
}

/// One row of a frame of sums.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    frame: &'a DataFrame,
    index: usize,
}

impl<'a> Row<'a> {
    pub(crate) fn all_of(frame: &'a DataFrame) -> impl Iterator<Item = Self> {
        (0..frame.height()).map(move |index| Self { frame, index })
    }

    pub(crate) fn int(self, name: &str) -> Option<i64> {
        self.frame
            .column(name)
            .ok()?
            .get(self.index)
            .ok()?
            .extract()
    }

    pub(crate) fn text(self, name: &str) -> Option<String> {
        let texts = self.frame.column(name).ok()?.str().ok()?;
        texts.get(self.index).map(str::to_owned)
    }

    pub(crate) fn flag(self, name: &str) -> Option<bool> {
        self.frame.column(name).ok()?.bool().ok()?.get(self.index)
    }
}
