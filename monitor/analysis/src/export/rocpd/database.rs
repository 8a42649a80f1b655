//! Creates a rocpd database, and inserts rows into it.

use std::path::Path;

use rusqlite::{Connection, Result, ToSql};
use rustc_hash::FxHashMap;

use super::schema;

/// Past this many strings the cache is cleared, and they are looked up in the file again.
const MAX_STRINGS: usize = 50_000;

pub(super) struct Database {
    connection: Connection,
    /// What follows each table's name, so that ROCm's tools can attach several files at once.
    suffix: String,
    /// The statement for each table and list of columns.
    inserts: FxHashMap<(&'static str, &'static str), String>,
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
            inserts: FxHashMap::default(),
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
        let sql = self.inserts.entry((table, columns)).or_insert_with(|| {
            let names = columns
                .split_whitespace()
                .map(|name| format!(r#""{name}""#))
                .collect::<Vec<_>>();
            format!(
                "INSERT INTO rocpd_{table}{} ({}) VALUES ({})",
                self.suffix,
                names.join(","),
                vec!["?"; names.len()].join(",")
            )
        });
        self.connection.prepare_cached(sql)?.insert(values)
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
        self.connection.execute_batch("COMMIT")?;
        self.connection.close().map_err(|(_, error)| error)
    }
}
