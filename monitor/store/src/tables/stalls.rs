//! What was known of a process whose device had work and made no progress.

use std::sync::LazyLock;

use monitor_core::rows::Stall;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `stalls`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    is_urgent: true,
    convert: Some(convert(columns(), |rows| rows.stalls.iter().collect())),
    ..Table::new("stalls", "time_ns", Retention::Small, &columns())
});

fn columns() -> Columns<Stall> {
    Columns::<Stall>::new()
        .time("time_ns", |row| Some(row.time))
        .process(|row| Some(row.process))
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| Some(row.ending?.1))
        .int("duration_ns", |row| Some(row.duration_ns()))
        .text("outcome", |row| Some(row.ending?.0.as_str()))
        .text("vendor", |row| Some(row.stuck.as_ref()?.vendor.as_str()))
        .int("device", |row| row.stuck.as_ref()?.device)
        .int("stream", |row| row.stuck.as_ref()?.stream)
        .text("name", |row| Some(&row.stuck.as_ref()?.name.as_ref()?.full))
        .text("label", |row| {
            Some(&row.stuck.as_ref()?.name.as_ref()?.label)
        })
        .text("class", |row| {
            Some(row.stuck.as_ref()?.name.as_ref()?.class.as_str())
        })
        .int("candidates", |row| Some(row.stuck.as_ref()?.candidates))
        .int("outstanding", |row| Some(row.outstanding))
        .int("correlation_id", |row| {
            Some(row.stuck.as_ref()?.launch?.0.0)
        })
        .time("launch_start_ns", |row| {
            Some(row.stuck.as_ref()?.launch?.1.start)
        })
        .int("stack_id", |row| row.stuck.as_ref()?.launch?.1.stack)
        .text("range", |row| {
            Some(&row.stuck.as_ref()?.range.as_ref()?.full)
        })
        .text("api", |row| Some(&row.call?.caller.api.api().name))
        .int("tid", |row| Some(row.call?.caller.tid))
        .time("call_start_ns", |row| Some(row.call?.caller.start))
}
