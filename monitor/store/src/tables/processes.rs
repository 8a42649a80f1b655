//! Who each process is. It has a new row whenever that changes.

use std::sync::LazyLock;

use monitor_core::rows::Process;

use super::table::{Retention, Rewrite, Table, convert};
use crate::columns::Columns;

/// The table `processes`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    is_urgent: true,
    rewrite: Rewrite::LatestRows {
        key: &["process"],
        end_column: Some("end_ns"),
    },
    convert: Some(convert(columns(), |rows| rows.processes.iter().collect())),
    ..Table::new("processes", "time_ns", Retention::Context, &columns())
});

fn columns() -> Columns<Process> {
    Columns::<Process>::new()
        .time("time_ns", |row| Some(row.time))
        .process(|row| Some(row.id))
        .int("ns_pid", |row| row.ns_pid)
        .text("command", |row| Some(&row.command))
        .text("container", |row| row.container.as_deref())
        .text("pod", |row| row.pod.as_deref())
        .text("job", |row| row.job.as_deref())
        .int("rank", |row| row.rank)
        .int("world_size", |row| row.world_size)
        .text("coverage", |row| Some(row.coverage.as_str()))
        .text("coverage_reason", |row| row.coverage_reason.as_deref())
        .text("library_version", |row| row.library_version.as_deref())
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| row.end)
        .int("exit_code", |row| row.exit_code)
        .int("signal", |row| row.signal)
}
