//! The tables of rocpd's schema version 3, and the way to fill them.

use std::fmt::Write;
use std::path::Path;

use rusqlite::{Connection, Result, ToSql};
use rustc_hash::FxHashMap;

/// Past this many, strings are looked up in the file again.
const MAX_STRINGS: usize = 50_000;

/// The columns of each table besides `id` and `guid`. One is an integer unless it says `:text`, `:real` or
/// `:json`, and `>table` makes it the id of a row there. Each table that has `nid` has `extdata` too.
const TABLES: [(&str, &str); 19] = [
    ("string", "string:text"),
    ("info_node", "hash machine_id:text system_name:text hostname:text release:text version:text hardware_name:text domain_name:text"),
    ("info_process", "nid>info_node ppid pid init fini start end command:text environment:json"),
    ("info_thread", "nid>info_node ppid pid>info_process tid name:text start end"),
    (
        "info_agent",
        "nid>info_node pid>info_process type:text absolute_index logical_index type_index uuid name:text model_name:text
         vendor_name:text product_name:text user_name:text",
    ),
    ("info_queue", "nid>info_node pid>info_process name:text"),
    ("info_stream", "nid>info_node pid>info_process name:text"),
    (
        "info_pmc",
        "nid>info_node pid>info_process agent_id>info_agent target_arch:text event_code instance_id name:text symbol:text
         description:text long_description:text component:text units:text value_type:text block:text expression:text
         is_constant is_derived",
    ),
    ("info_code_object", "nid>info_node pid>info_process agent_id>info_agent uri:text load_base load_size load_delta storage_type:text"),
    (
        "info_kernel_symbol",
        "nid>info_node pid>info_process code_object_id>info_code_object kernel_name:text display_name:text kernel_object
         kernarg_segment_size kernarg_segment_alignment group_segment_size private_segment_size sgpr_count
         arch_vgpr_count accum_vgpr_count",
    ),
    ("track", "nid>info_node pid>info_process tid>info_thread name_id>string"),
    ("event", "category_id>string stack_id parent_stack_id correlation_id call_stack:json line_info:json extdata:json"),
    ("arg", "event_id>event position type:text name:text value:text extdata:json"),
    ("pmc_event", "event_id>event pmc_id>info_pmc value:real extdata:json"),
    ("region", "nid>info_node pid>info_process tid>info_thread start end name_id>string event_id>event"),
    ("sample", "track_id>track timestamp event_id>event extdata:json"),
    (
        "kernel_dispatch",
        "nid>info_node pid>info_process tid>info_thread agent_id>info_agent kernel_id>info_kernel_symbol dispatch_id
         queue_id>info_queue stream_id>info_stream start end private_segment_size group_segment_size workgroup_size_x
         workgroup_size_y workgroup_size_z grid_size_x grid_size_y grid_size_z region_name_id>string event_id>event",
    ),
    (
        "memory_copy",
        "nid>info_node pid>info_process tid>info_thread start end name_id>string dst_agent_id>info_agent dst_address
         src_agent_id>info_agent src_address size queue_id>info_queue stream_id>info_stream region_name_id>string
         event_id>event",
    ),
    (
        "memory_allocate",
        "nid>info_node pid>info_process tid>info_thread agent_id>info_agent type:text level:text start end address size
         queue_id>info_queue stream_id>info_stream event_id>event",
    ),
];

pub(super) struct Database {
    connection: Connection,
    /// What follows each table's name, so that ROCm's tools can attach several files at once.
    suffix: String,
    /// By a table and its columns.
    inserts: FxHashMap<(&'static str, &'static str), String>,
    strings: FxHashMap<Box<str>, i64>,
}

fn definition(column: &str, suffix: &str) -> String {
    match (column.split_once('>'), column.split_once(':')) {
        (Some((name, table)), _) => {
            format!(r#""{name}" INTEGER REFERENCES rocpd_{table}{suffix} (id)"#)
        }
        (_, Some((name, "json"))) => format!(r#""{name}" JSONB NOT NULL DEFAULT '{{}}'"#),
        (_, Some((name, kind))) => format!(r#""{name}" {}"#, kind.to_uppercase()),
        _ => format!(r#""{column}" INTEGER"#),
    }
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
        // A draft that fails is thrown away, so it needs no journal.
        let mut sql = format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; PRAGMA cache_size = -16000; BEGIN;
             CREATE TABLE rocpd_metadata{suffix} (id INTEGER PRIMARY KEY, tag TEXT NOT NULL, value TEXT NOT NULL);
             CREATE VIEW rocpd_metadata AS SELECT * FROM rocpd_metadata{suffix};
             INSERT INTO rocpd_metadata{suffix} (tag, value) VALUES ('schema_version', '3'), ('uuid', '{suffix}'), ('guid', '{guid}');"
        );
        for (table, columns) in TABLES {
            let columns = columns
                .split_whitespace()
                .chain(columns.starts_with("nid").then_some("extdata:json"));
            let columns = columns
                .map(|column| definition(column, &suffix))
                .collect::<Vec<_>>()
                .join(", ");
            let _ = write!(
                sql,
                "CREATE TABLE rocpd_{table}{suffix} (id INTEGER PRIMARY KEY, guid TEXT NOT NULL DEFAULT '{guid}', {columns});
                 CREATE VIEW rocpd_{table} AS SELECT * FROM rocpd_{table}{suffix};"
            );
        }
        connection.execute_batch(&format!(
            "{sql} CREATE UNIQUE INDEX strings{suffix} ON rocpd_string{suffix} (string); {}",
            include_str!("views.sql")
        ))?;
        connection.set_prepared_statement_cache_capacity(2 * TABLES.len());
        Ok(Self {
            connection,
            suffix,
            inserts: FxHashMap::default(),
            strings: FxHashMap::default(),
        })
    }

    /// Adds a row with values for `columns`, which are apart by spaces, and returns its id.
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

    pub(super) fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(id) = self.strings.get(text) {
            return Ok(*id);
        }
        if self.strings.len() >= MAX_STRINGS {
            self.strings.clear();
        }
        let sql = format!(
            "INSERT INTO rocpd_string{} (string) VALUES (?) ON CONFLICT DO UPDATE SET string = string RETURNING id",
            self.suffix
        );
        let id = self
            .connection
            .prepare_cached(&sql)?
            .query_row([text], |row| row.get(0))?;
        Ok(*self.strings.entry(text.into()).or_insert(id))
    }

    pub(super) fn finish(self) -> Result<()> {
        self.connection.execute_batch("COMMIT")?;
        self.connection.close().map_err(|(_, error)| error)
    }
}
