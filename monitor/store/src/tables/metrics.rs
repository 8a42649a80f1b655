//! Samples of devices, and of what processes use of them.

use std::sync::LazyLock;

use monitor_core::rows::Metric;
use monitor_wire::api::Vendor;
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `metrics`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    shedding: Some(Reason::WriterBehindSamples),
    convert: Some(convert(columns(), |rows| rows.metrics.iter().collect())),
    ..Table::new("metrics", "time_ns", Retention::Raw, &columns())
});

fn columns() -> Columns<Metric> {
    Columns::<Metric>::new()
        .time("time_ns", |row| Some(row.time))
        .text("vendor", |row| row.vendor.map(Vendor::as_str))
        .int("device", |row| row.device)
        .process(|row| row.process)
        .unstored()
        .text("metric", |row| Some(row.metric))
        .int("link", |row| row.link)
        .float("value", |row| Some(row.value))
        .text("unit", |row| Some(row.unit))
}
