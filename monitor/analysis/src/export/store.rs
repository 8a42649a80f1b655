//! Writes the selected rows as a store of their own, in few files.

use std::collections::BTreeMap;
use std::path::Path;

use polars::prelude::{DataFrame, PlSmallStr};

use crate::parquet::sorted;
use crate::read::{ReadError, Reader};
use crate::store::{Date, STAGING, Store};

/// A file's rows are sorted in memory.
const FILE_ROWS: usize = 1 << 18;

/// Rows of one date and schema that await their file.
struct Pending {
    date: Date,
    rows: DataFrame,
    delta: Vec<PlSmallStr>,
}

/// Fills the folder `root`, and returns the rows of each table.
pub fn to_parquet(reader: &Reader<'_>, root: &Path) -> Result<BTreeMap<String, u64>, ReadError> {
    let mut counts = BTreeMap::new();
    for table in reader.tables() {
        let mut count = 0;
        for host in reader.hosts() {
            let store = Store::open(root, Some(host))?;
            let write = |pending: Pending| {
                store.write(table, pending.date, [sorted(pending.rows)], &pending.delta)
            };
            let (files, mut pending) = (
                reader.files(table, host, &reader.selection)?,
                Vec::<Pending>::new(),
            );
            reader.decode(
                (table, &files, &reader.selection),
                None,
                |rows, delta| Ok((rows, delta)),
                |index, (rows, delta)| {
                    count += rows.height() as u64;
                    let date = files[index].date;
                    match pending
                        .iter_mut()
                        .find(|open| open.date == date && open.rows.schema() == rows.schema())
                    {
                        Some(open) => _ = open.rows.vstack_mut_owned(rows)?,
                        None => pending.extend((rows.height() > 0).then_some(Pending {
                            date,
                            rows,
                            delta,
                        })),
                    }
                    Ok(pending
                        .extract_if(.., |open| {
                            open.rows.height() >= FILE_ROWS || open.date < date
                        })
                        .try_for_each(write)?)
                },
            )?;
            pending.into_iter().try_for_each(write)?;
        }
        counts.insert(table.to_owned(), count);
    }
    // So that a query over a table without rows is no error.
    if let Some((host, (first, _))) = reader.hosts().next().zip(reader.span(&[
        "activity",
        "calls",
        "kernel_stats",
        "waits",
        "stalls",
        "metrics",
    ])?) {
        let (store, date) = (
            Store::open(root, Some(host))?,
            Date::of(first.max(reader.selection.since.unwrap_or(first))),
        );
        for (table, empty) in crate::tables::NAMES
            .into_iter()
            .filter(|table| counts[*table] == 0)
            .filter_map(|table| Some((table, crate::tables::empty(table)?)))
        {
            store.write(table, date, [Ok(empty)], &[])?;
        }
    }
    let _ = std::fs::remove_dir(root.join(STAGING));
    Ok(counts)
}
