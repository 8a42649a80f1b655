//! The NVTX and ROCTx ranges that jobs mark.

use std::sync::LazyLock;

use monitor_core::rows::Range;
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `ranges`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    shedding: Some(Reason::WriterBehindRanges),
    convert: Some(convert(columns(), |rows| rows.ranges.iter().collect())),
    ..Table::new("ranges", "start_ns", Retention::Raw, &columns())
});

fn columns() -> Columns<Range> {
    Columns::<Range>::new()
        .process(|row| Some(row.process))
        .unstored()
        .int("tid", |row| Some(row.tid))
        .name("name", |row| Some(&row.name), |name| &name.full)
        .int("depth", |row| row.depth)
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| row.end)
        .int("duration_ns", |row| Some(row.end?.ns() - row.start.ns()))
}
