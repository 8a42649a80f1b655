//! A row for each step of a process, with the parts of its time.

use std::sync::LazyLock;

use monitor_core::rows::Step;
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `steps`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    shedding: Some(Reason::WriterBehindSteps),
    convert: Some(convert(columns(), |rows| rows.steps.iter().collect())),
    ..Table::new("steps", "start_ns", Retention::Small, &columns())
});

fn columns() -> Columns<Step> {
    Columns::<Step>::new()
        .process(|row| Some(row.process))
        .rising("step", |row| Some(row.number))
        .text("method", |row| Some(row.method.as_str()))
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| Some(row.end))
        .int("duration_ns", |row| Some(row.duration_ns()))
        .int("compute_ns", |row| Some(row.busy_ns[0]))
        .int("exposed_collective_ns", |row| Some(row.busy_ns[1]))
        .int("exposed_copy_ns", |row| Some(row.busy_ns[2]))
        .int("idle_ns", |row| Some(row.idle_ns()))
        .int("activity", |row| Some(row.activity))
}
