//! The tables and views of rocpd's schema version 3.

use std::fmt::Write;

/// The columns of each table besides `id` and `guid`. A column is an integer unless it ends in
/// `:text`, `:real` or `:json`. With `>table` it is the id of a row of that table. A table that has
/// `nid` also has `extdata`.
pub(super) const TABLES: [(&str, &str); 19] = [
    ("string", "string:text"),
    (
        "info_node",
        "hash machine_id:text system_name:text hostname:text release:text version:text
         hardware_name:text domain_name:text",
    ),
    (
        "info_process",
        "nid>info_node ppid pid init fini start end command:text environment:json",
    ),
    (
        "info_thread",
        "nid>info_node ppid pid>info_process tid name:text start end",
    ),
    (
        "info_agent",
        "nid>info_node pid>info_process type:text absolute_index logical_index type_index uuid
         name:text model_name:text vendor_name:text product_name:text user_name:text",
    ),
    ("info_queue", "nid>info_node pid>info_process name:text"),
    ("info_stream", "nid>info_node pid>info_process name:text"),
    (
        "info_pmc",
        "nid>info_node pid>info_process agent_id>info_agent target_arch:text event_code
         instance_id name:text symbol:text description:text long_description:text component:text
         units:text value_type:text block:text expression:text is_constant is_derived",
    ),
    (
        "info_code_object",
        "nid>info_node pid>info_process agent_id>info_agent uri:text load_base load_size
         load_delta storage_type:text",
    ),
    (
        "info_kernel_symbol",
        "nid>info_node pid>info_process code_object_id>info_code_object kernel_name:text
         display_name:text kernel_object kernarg_segment_size kernarg_segment_alignment
         group_segment_size private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count",
    ),
    (
        "track",
        "nid>info_node pid>info_process tid>info_thread name_id>string",
    ),
    (
        "event",
        "category_id>string stack_id parent_stack_id correlation_id call_stack:json
         line_info:json extdata:json",
    ),
    (
        "arg",
        "event_id>event position type:text name:text value:text extdata:json",
    ),
    (
        "pmc_event",
        "event_id>event pmc_id>info_pmc value:real extdata:json",
    ),
    (
        "region",
        "nid>info_node pid>info_process tid>info_thread start end name_id>string event_id>event",
    ),
    (
        "sample",
        "track_id>track timestamp event_id>event extdata:json",
    ),
    (
        "kernel_dispatch",
        "nid>info_node pid>info_process tid>info_thread agent_id>info_agent
         kernel_id>info_kernel_symbol dispatch_id queue_id>info_queue stream_id>info_stream start
         end private_segment_size group_segment_size workgroup_size_x workgroup_size_y
         workgroup_size_z grid_size_x grid_size_y grid_size_z region_name_id>string
         event_id>event",
    ),
    (
        "memory_copy",
        "nid>info_node pid>info_process tid>info_thread start end name_id>string
         dst_agent_id>info_agent dst_address src_agent_id>info_agent src_address size
         queue_id>info_queue stream_id>info_stream region_name_id>string event_id>event",
    ),
    (
        "memory_allocate",
        "nid>info_node pid>info_process tid>info_thread agent_id>info_agent type:text level:text
         start end address size queue_id>info_queue stream_id>info_stream event_id>event",
    ),
];

/// The SQL that creates the schema. Each table's name ends in `suffix`, and a view has the name
/// without it.
pub(super) fn create(guid: &str, suffix: &str) -> String {
    let mut sql = format!(
        "CREATE TABLE rocpd_metadata{suffix} \
             (id INTEGER PRIMARY KEY, tag TEXT NOT NULL, value TEXT NOT NULL);
         CREATE VIEW rocpd_metadata AS SELECT * FROM rocpd_metadata{suffix};
         INSERT INTO rocpd_metadata{suffix} (tag, value)
             VALUES ('schema_version', '3'), ('uuid', '{suffix}'), ('guid', '{guid}');"
    );
    for (table, columns) in TABLES {
        let mut definitions: Vec<_> = columns
            .split_whitespace()
            .map(|column| definition(column, suffix))
            .collect();
        if columns.starts_with("nid") {
            definitions.push(definition("extdata:json", suffix));
        }
        let definitions = definitions.join(", ");
        let _ = write!(
            sql,
            "CREATE TABLE rocpd_{table}{suffix} \
                 (id INTEGER PRIMARY KEY, guid TEXT NOT NULL DEFAULT '{guid}', {definitions});
             CREATE VIEW rocpd_{table} AS SELECT * FROM rocpd_{table}{suffix};"
        );
    }
    let _ = write!(
        sql,
        "CREATE UNIQUE INDEX strings{suffix} ON rocpd_string{suffix} (string);"
    );
    sql + include_str!("views.sql")
}

fn definition(column: &str, suffix: &str) -> String {
    if let Some((name, table)) = column.split_once('>') {
        return format!(r#""{name}" INTEGER REFERENCES rocpd_{table}{suffix} (id)"#);
    }
    match column.split_once(':') {
        Some((name, "json")) => format!(r#""{name}" JSONB NOT NULL DEFAULT '{{}}'"#),
        Some((name, kind)) => format!(r#""{name}" {}"#, kind.to_uppercase()),
        None => format!(r#""{column}" INTEGER"#),
    }
}
