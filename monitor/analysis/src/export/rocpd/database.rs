//! Creates a rocpd database, and inserts rows into it.

use std::path::Path;

use rusqlite::types::Value;
use rusqlite::{Connection, Result, ToSql, params_from_iter};
use rustc_hash::FxHashMap;

use super::schema;

/// Past this many strings the cache is cleared, and they are looked up in the file again.
const MAX_STRINGS: usize = 50_000;
/// The rows that one statement appends. SQLite takes as long to start a statement as to add a row.
const BATCH_ROWS: usize = 64;

/// A table, and some of its columns separated by spaces.
type Target = (&'static str, &'static str);

/// Rows that have not been handed to SQLite yet.
struct Batch {
    /// The statement for [`BATCH_ROWS`] rows.
    sql: String,
    values: Vec<Value>,
}

pub(super) struct Database {
    connection: Connection,
    /// What follows each table's name, so that ROCm's tools can attach several files at once.
    suffix: String,
    batches: FxHashMap<Target, Batch>,
    strings: FxHashMap<Box<str>, i64>,
}

impl Database {
    /// Makes the schema in an empty file.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        let random: String =
            connection.query_row("SELECT lower(hex(randomblob(16)))", [], |row| row.get(0))?;
        let guid = [
            &random[..8],
            &random[8..12],
            &random[12..16],
            &random[16..20],
            &random[20..],
        ]
        .join("-");
        let suffix = format!("_{}", guid.replace('-', "_"));
        // The file is thrown away if the export fails, so it needs no journal.
        connection.execute_batch(
            "PRAGMA journal_mode = OFF;
             PRAGMA synchronous = OFF;
             PRAGMA foreign_keys = OFF;
             PRAGMA cache_size = -16000;
             BEGIN;",
        )?;
        connection.execute_batch(&schema::create(&guid, &suffix))?;
        connection.set_prepared_statement_cache_capacity(2 * schema::TABLES.len());
        Ok(Self {
            connection,
            suffix,
            batches: FxHashMap::default(),
            strings: FxHashMap::default(),
        })
    }

    /// Adds a row with values for `columns`, which are separated by spaces, and returns its id.
    pub(super) fn insert(
        &mut self,
        table: &'static str,
        columns: &'static str,
        values: &[&dyn ToSql],
    ) -> Result<i64> {
        let sql = insert_sql((table, columns), &self.suffix, 1);
        self.connection.prepare_cached(&sql)?.insert(values)
    }

    /// As [`Self::insert`] but faster, for a table whose rows are all added in this way and with
    /// the same `columns`. They get the ids 1, 2 and so on.
    pub(super) fn append<const COLUMNS: usize>(
        &mut self,
        table: &'static str,
        columns: &'static str,
        values: [Value; COLUMNS],
    ) -> Result<()> {
        let target = (table, columns);
        let batch = self.batches.entry(target).or_insert_with(|| Batch {
            sql: insert_sql(target, &self.suffix, BATCH_ROWS),
            values: Vec::new(),
        });
        batch.values.extend(values);
        if batch.values.len() == BATCH_ROWS * COLUMNS {
            let mut statement = self.connection.prepare_cached(&batch.sql)?;
            statement.execute(params_from_iter(&batch.values))?;
            batch.values.clear();
        }
        Ok(())
    }

    /// The id of a text in the table of strings.
    pub(super) fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(id) = self.strings.get(text) {
            return Ok(*id);
        }
        if self.strings.len() >= MAX_STRINGS {
            self.strings.clear();
        }
        let sql = format!(
            "INSERT INTO rocpd_string{} (string) VALUES (?)
             ON CONFLICT DO UPDATE SET string = string RETURNING id",
            self.suffix
        );
        let id = self
            .connection
            .prepare_cached(&sql)?
            .query_row([text], |row| row.get(0))?;
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    pub(super) fn finish(self) -> Result<()> {
        for (target @ (_, columns), batch) in self.batches {
            let rows = batch.values.len() / columns.split_whitespace().count();
            if rows > 0 {
                let sql = insert_sql(target, &self.suffix, rows);
                self.connection
                    .execute(&sql, params_from_iter(batch.values))?;
            }
        }
        self.connection.execute_batch("COMMIT")?;
        self.connection.close().map_err(|(_, error)| error)
    }
}

/// The statement that adds this many rows.
fn insert_sql((table, columns): Target, suffix: &str, rows: usize) -> String {
    let names: Vec<_> = columns
        .split_whitespace()
        .map(|name| format!(r#""{name}""#))
        .collect();
    let row = format!("({})", vec!["?"; names.len()].join(","));
    // With `OR FAIL`, SQLite does not prepare to undo the statement's earlier rows.
    format!(
        "INSERT OR FAIL INTO rocpd_{table}{suffix} ({}) VALUES {}",
        names.join(","),
        vec![row; rows].join(",")
    )
}
