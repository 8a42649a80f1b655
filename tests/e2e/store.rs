//! The store keeps to its format.

use monitor_rig::vendor::Cupti;
use serde_json::json;

use crate::harness::{Run, privileged, sim};

/// The columns that format version 1 promises. More may be added.
const TABLES: [(&str, &str); 11] = [
    (
        "activity",
        "process pid vendor device stream kind category name short_name start_ns end_ns duration_ns correlation_id \
         vendor_correlation_id bytes copy_kind src_memory dst_memory peer_device grid_x grid_y grid_z block_x block_y block_z \
         graph_id graph_node_id range api tid call_start_ns launch_delay_ns queue_delay_ns stack_id",
    ),
    (
        "calls",
        "process pid tid vendor device api category source correlation_id start_ns end_ns duration_ns result error stream stream_handle bytes address stack_id",
    ),
    (
        "waits",
        "time_ns process tid api correlation_id start_ns stream",
    ),
    (
        "processes",
        "time_ns process pid ns_pid command container pod job rank world_size coverage coverage_reason library_version start_ns end_ns exit_code signal",
    ),
    (
        "devices",
        "time_ns vendor device uuid name pci_bus_id memory_bytes driver_version",
    ),
    (
        "metrics",
        "time_ns vendor device process metric link value unit",
    ),
    ("ranges", "process tid name depth start_ns end_ns"),
    ("stacks", "process stack_id depth function module address"),
    (
        "kernel_stats",
        "time_ns process vendor device kind category name count total_ns min_ns max_ns histogram",
    ),
    ("losses", "time_ns process stage reason count"),
    (
        "aie_events",
        "tile_column tile_row module slot event start_cycle end_cycle time_ns trace is_cut pc count",
    ),
];

const SCHEMA: &str =
    "select table_name, column_name, data_type from information_schema.columns order by all";

#[test]
fn every_table_has_its_columns_whether_it_has_rows_or_not() {
    let empty = Run::new().record("true", &[]);
    let schema = empty.rows(SCHEMA);
    let columns = schema.as_array().unwrap();
    for (table, names) in TABLES {
        for name in names.split_whitespace() {
            assert!(
                columns
                    .iter()
                    .any(|column| column[0] == table && column[1] == name),
                "{table}.{name} is missing"
            );
        }
    }
    let plain = ["BIGINT", "VARCHAR", "DOUBLE", "BOOLEAN", "BIGINT[]", "DATE"];
    assert!(
        columns
            .iter()
            .all(|column| plain.contains(&column[2].as_str().unwrap())),
        "{schema}"
    );
    assert_eq!(
        Run::new()
            .workload(&sim(Cupti::V13_5), "variants", &[])
            .rows(SCHEMA),
        schema
    );
}

#[test]
fn files_are_versioned_compressed_sorted_and_in_their_partition() {
    let run = Run::new().flags(&["--host", "1234", "--flush-interval", "200ms"]);
    let recording = run.workload(&sim(Cupti::V13_5), "stress", &["4", "2000", "2000"]);
    let files = format!("'{}/*/*/*/*.parquet'", recording.path().display());
    let footers = recording.row(&format!(
        "select (select count(*) from glob({files})) = count(*), any_value(decode(value)), count(distinct value)
         from parquet_kv_metadata({files}) where decode(key) = 'monitor.format_version'"
    ));
    assert_eq!(footers, json!([true, "1", 1]));
    let times = format!(
        "select distinct compression, encodings like '%DELTA_BINARY_PACKED%' from parquet_metadata({files}) where path_in_schema = 'start_ns'"
    );
    assert_eq!(recording.rows(&times), json!([["ZSTD", true]]));

    let activity = recording.row(&format!(
        "select count(*), count(distinct filename) > 1, bool_and(start_ns >= coalesce(before, 0)), any_value(host),
                bool_and(date = cast(make_timestamp_ns(start_ns) as date)), max(process) < 2 ** 53
         from (select *, lag(start_ns) over (partition by filename order by file_row_number) as before
               from read_parquet('{}/activity/*/*/*.parquet', filename = true, file_row_number = true))",
        recording.path().display()
    ));
    assert_eq!(activity, json!([8000, true, true, "host-1234", true, true]));
    assert_eq!(
        std::fs::read_dir(recording.path().join(".staging"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_process_has_its_labels_and_its_end() {
    let sim = sim(Cupti::V13_5);
    let run = Run::new()
        .on(&sim)
        .env("SLURM_JOB_ID", "77")
        .env("SLURM_PROCID", "0")
        .env("RANK", "5")
        .env("WORLD_SIZE", "8");
    let recording = run
        .start(sim.workload("scenario").unwrap(), &["exit", "exit"])
        .finish();
    let last = recording.row(
        "select job, rank, world_size, exit_code, signal, start_ns <= end_ns, command like '%scenario exit exit' from processes order by time_ns desc limit 1",
    );
    assert_eq!(last, json!(["77", 5, 8, 7, null, true, true]));
    assert_eq!(
        recording.rows("select distinct metric from metrics where value > 0 order by all"),
        json!([["monitor_cpu_time"], ["monitor_memory"]])
    );
}

#[test]
fn a_long_wait_is_listed_while_it_lasts_and_its_kernel_keeps_its_end() {
    if !privileged() {
        return;
    }
    let recording = Run::new().flags(&["--flush-interval", "200ms"]).workload(
        &sim(Cupti::V13_5),
        "scenario",
        &["long-kernel", "2000"],
    );
    let waited = "select count(*) > 0 from waits w join calls c using (process, correlation_id)
                  where w.api = 'cuStreamSynchronize' and c.duration_ns > 1e9 and w.time_ns between c.start_ns and c.end_ns";
    assert_eq!(recording.row(waited), json!([true]));
    assert_eq!(
        recording.row("select duration_ns, api from activity where name = 'long'"),
        json!([2_000_000_000, "cuLaunchKernel"])
    );
    assert_eq!(
        recording
            .count("select count(api) from activity where name != 'long'")
            .to_string(),
        recording.stdout.trim()
    );
}
