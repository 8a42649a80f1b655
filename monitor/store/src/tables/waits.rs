//! A row for each call that was still open when the monitor looked.

use std::sync::LazyLock;

use monitor_core::rows::Wait;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `waits`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    is_urgent: true,
    convert: Some(convert(columns(), |rows| rows.waits.iter().collect())),
    ..Table::new("waits", "time_ns", Retention::Small, &columns())
});

fn columns() -> Columns<Wait> {
    Columns::<Wait>::new()
        .time("time_ns", |row| Some(row.time))
        .process(|row| Some(row.call.process))
        .unstored()
        .int("tid", |row| Some(row.call.caller.tid))
        .text("api", |row| Some(&row.call.caller.api.api().name))
        .int("correlation_id", |row| Some(row.call.id.0))
        .time("start_ns", |row| Some(row.call.caller.start))
        .int("stream", |row| row.call.stream)
}
