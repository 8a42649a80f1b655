//! Sums the columns of a table by key with Polars, in memory that grows only with the keys.

use monitor_store::read::{ReadError, Reader};
use polars::prelude::*;

/// Rows are gathered until there are this many, so that small files share the cost of a query.
const BATCH_ROWS: usize = 1 << 16;

/// What to sum.
pub(super) struct Grouping {
    pub(super) table: &'static str,
    /// The columns that are read.
    pub(super) columns: &'static [&'static str],
    /// The keys, in the order in which the result is sorted.
    pub(super) keys: fn() -> Vec<Expr>,
    /// The values that are summed.
    pub(super) values: fn() -> Vec<Expr>,
}

/// The sums of the rows that have been read.
pub(super) struct GroupedSums {
    grouping: &'static Grouping,
    /// Rows that have not been summed yet.
    batch: DataFrame,
    sums: Option<DataFrame>,
}

impl GroupedSums {
    pub(super) fn new(grouping: &'static Grouping) -> Self {
        Self {
            grouping,
            batch: DataFrame::empty(),
            sums: None,
        }
    }

    /// Adds the selected rows of a host.
    pub(super) fn read(&mut self, reader: &Reader<'_>, host: &str) -> Result<(), ReadError> {
        let Grouping { table, columns, .. } = *self.grouping;
        let files = reader.files(table, host, &reader.selection)?;
        reader.decode(
            (table, &files, &reader.selection),
            Some(columns),
            |rows, _| rows.select(columns.iter().copied()),
            |_, rows| Ok(self.add(rows)?),
        )
    }

    fn add(&mut self, rows: DataFrame) -> PolarsResult<()> {
        if self.batch.height() == 0 {
            self.batch = rows;
        } else if rows.height() > 0 {
            self.batch.vstack_mut_owned(rows)?;
        }
        if self.batch.height() >= BATCH_ROWS {
            self.sum_batch()?;
        }
        Ok(())
    }

    fn sum_batch(&mut self) -> PolarsResult<()> {
        let batch = std::mem::take(&mut self.batch);
        if batch.height() == 0 {
            return Ok(());
        }
        let mut columns = (self.grouping.keys)();
        let key_count = columns.len();
        // A job chooses some of these values, and sums of 64 bits could wrap.
        for value in (self.grouping.values)() {
            columns.push(value.cast(DataType::Int128));
        }
        let mut rows = batch.lazy().select(columns).collect()?;
        if let Some(earlier) = self.sums.take() {
            rows.vstack_mut_owned(earlier)?;
        }
        let names = rows.get_column_names_owned();
        let (keys, values) = names.split_at(key_count);
        let by: Vec<_> = keys.iter().cloned().map(col).collect();
        let sums: Vec<_> = values.iter().map(|name| col(name.clone()).sum()).collect();
        let sorted = rows
            .lazy()
            .group_by(by)
            .agg(sums)
            .sort(keys.to_vec(), SortMultipleOptions::default());
        self.sums = Some(sorted.collect()?);
        Ok(())
    }

    /// A row for each key, with nulls first. There is no frame if no row was read.
    pub(super) fn finish(mut self) -> PolarsResult<Option<DataFrame>> {
        self.sum_batch()?;
        Ok(self.sums)
    }
}

/// A column of sums, each clamped to 64 bits.
pub(super) fn clamped(sums: &DataFrame, name: &str) -> PolarsResult<Vec<i64>> {
    let mut values = Vec::new();
    for sum in sums.column(name)?.i128()?.iter() {
        values.push(sum.unwrap_or(0).clamp(i64::MIN.into(), i64::MAX.into()) as i64);
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    static BY_NAME: Grouping = Grouping {
        table: "",
        columns: &["name", "count"],
        keys: || vec![col("name")],
        values: || vec![col("count")],
    };

    #[test]
    fn sums_span_batches_and_do_not_wrap() -> PolarsResult<()> {
        let mut sums = GroupedSums::new(&BY_NAME);
        sums.add(df!("name" => vec!["b"; BATCH_ROWS], "count" => vec![1_i64; BATCH_ROWS])?)?;
        sums.add(df!("name" => [Some("b"), None], "count" => [Some(2_i64), None])?)?;
        sums.add(df!("name" => ["a", "a"], "count" => [i64::MAX, i64::MAX])?)?;
        let sums = sums.finish()?.expect("rows were added");
        let names: Vec<_> = sums.column("name")?.str()?.iter().collect();
        assert_eq!(names, [None, Some("a"), Some("b")]);
        assert_eq!(
            clamped(&sums, "count")?,
            [0, i64::MAX, BATCH_ROWS as i64 + 2]
        );
        Ok(())
    }

    #[test]
    fn no_rows_give_no_frame() -> PolarsResult<()> {
        assert!(GroupedSums::new(&BY_NAME).finish()?.is_none());
        Ok(())
    }
}
