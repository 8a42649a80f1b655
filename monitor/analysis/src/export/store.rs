//! Writes the selected rows as a store of their own, in few files.

use std::collections::BTreeMap;
use std::path::Path;

use monitor_store::parquet::sorted;
use monitor_store::read::{ReadError, Reader};
use monitor_store::{Date, STAGING, Store, StoreError, tables};
use polars::prelude::{DataFrame, PlSmallStr};

/// The rows of a file are sorted in memory, so there are about this many at most.
const FILE_ROWS: usize = 1 << 18;

/// Rows of one date and schema that have not been written yet.
struct Pending {
    date: Date,
    rows: DataFrame,
    /// The columns that are delta-encoded.
    delta: Vec<PlSmallStr>,
}

impl Pending {
    fn write(self, store: &Store, table: &str) -> Result<(), StoreError> {
        store.write(table, self.date, [sorted(self.rows)], &self.delta)?;
        Ok(())
    }
}

/// Fills the folder `root`, and returns the number of rows of each table.
pub fn to_parquet(reader: &Reader<'_>, root: &Path) -> Result<BTreeMap<String, u64>, ReadError> {
    let mut counts = BTreeMap::new();
    for table in reader.tables() {
        let mut count = 0;
        for host in reader.hosts() {
            count += copy_table(reader, table, host, root)?;
        }
        counts.insert(table.to_owned(), count);
    }
    write_empty_tables(reader, root, &counts)?;
    let _ = std::fs::remove_dir(root.join(STAGING));
    Ok(counts)
}

/// Copies one host's rows of a table, and returns their number.
fn copy_table(reader: &Reader<'_>, table: &str, host: &str, root: &Path) -> Result<u64, ReadError> {
    let store = Store::open(root, Some(host))?;
    let files = reader.files(table, host, &reader.selection)?;
    let mut pending = Vec::<Pending>::new();
    let mut count = 0;
    reader.decode(
        (table, &files, &reader.selection),
        None,
        |rows, delta| Ok((rows, delta)),
        |index, (rows, delta)| {
            count += rows.height() as u64;
            let date = files[index].date;
            let alike = pending
                .iter_mut()
                .find(|open| open.date == date && open.rows.schema() == rows.schema());
            if let Some(open) = alike {
                open.rows.vstack_mut_owned(rows)?;
            } else if rows.height() > 0 {
                pending.push(Pending { date, rows, delta });
            }
            for full in pending.extract_if(.., |open| {
                open.rows.height() >= FILE_ROWS || open.date < date
            }) {
                full.write(&store, table)?;
            }
            Ok(())
        },
    )?;
    for rest in pending {
        rest.write(&store, table)?;
    }
    Ok(count)
}

/// Gives each table without rows an empty file, so that another tool's query of it is no error.
fn write_empty_tables(
    reader: &Reader<'_>,
    root: &Path,
    counts: &BTreeMap<String, u64>,
) -> Result<(), ReadError> {
    let names: Vec<_> = tables::all().map(|table| table.name).collect();
    let Some((host, (first, _))) = reader.hosts().next().zip(reader.span(&names)?) else {
        return Ok(());
    };
    let store = Store::open(root, Some(host))?;
    let date = Date::of(first.max(reader.selection.since.unwrap_or(first)));
    for table in tables::all() {
        if counts[table.name] == 0 {
            store.write(table.name, date, [Ok(table.empty_frame())], &[])?;
        }
    }
    Ok(())
}
