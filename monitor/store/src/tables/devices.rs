//! What each GPU or NPU is.

use std::sync::LazyLock;

use monitor_core::rows::Device;

use super::table::{Retention, Rewrite, Table, convert};
use crate::columns::Columns;

/// The table `devices`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    rewrite: Rewrite::LatestRows {
        key: &["vendor", "device"],
        end_column: None,
    },
    convert: Some(convert(columns(), |rows| rows.devices.iter().collect())),
    ..Table::new("devices", "time_ns", Retention::Context, &columns())
});

fn columns() -> Columns<Device> {
    Columns::<Device>::new()
        .time("time_ns", |row| Some(row.time))
        .text("vendor", |row| Some(row.vendor.as_str()))
        .int("device", |row| Some(row.device))
        .text("uuid", |row| row.uuid.as_deref())
        .text("name", |row| row.name.as_deref())
        .text("pci_bus_id", |row| row.pci_bus_id.as_deref())
        .int("memory_bytes", |row| row.memory_bytes)
        .text("driver_version", |row| row.driver_version.as_deref())
}
