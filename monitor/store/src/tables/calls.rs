//! A row for each call of a driver or runtime function.

use std::sync::LazyLock;

use monitor_core::rows::{Call, Source};
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `calls`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    shedding: Some(Reason::WriterBehindCalls),
    unwritten: Reason::WriteFailedCalls,
    later_columns: &["python_stack_id"],
    convert: Some(convert(columns(), |rows| rows.calls.iter().collect())),
    ..Table::new("calls", "start_ns", Retention::Raw, &columns())
});

fn columns() -> Columns<Call> {
    Columns::<Call>::new()
        .process(|row| Some(row.process))
        .int("tid", |row| Some(row.caller.tid))
        .text("vendor", |row| Some(row.vendor().as_str()))
        .int("device", |row| row.device)
        .text("api", |row| Some(&row.caller.api.api().name))
        .text("category", |row| {
            Some(row.caller.api.api().class.category())
        })
        .text("source", |row| match row.source {
            Source::Probe => Some("probe"),
            Source::Hook => Some("hook"),
        })
        .rising("correlation_id", |row| Some(row.id.0))
        .rising("vendor_correlation_id", |row| row.vendor_id)
        .time("start_ns", |row| Some(row.caller.start))
        .time("end_ns", |row| Some(row.returned?.0))
        .int("duration_ns", Call::duration_ns)
        .int("result", |row| Some(row.returned?.1))
        .text("error", |row| -> Option<&str> { row.error() })
        .flag("captured", |row| row.captured)
        .int("stream", |row| row.stream)
        .int("stream_handle", |row| row.stream_handle)
        .int("bytes", |row| row.bytes)
        .int("address", |row| row.address)
        .int("stack_id", |row| row.caller.stack)
        .int("python_stack_id", |row| row.python_stack)
        // Spares the live summaries a search by name.
        .int("api_number", |row| Some(u32::from(row.caller.api.number())))
        .unstored()
}
