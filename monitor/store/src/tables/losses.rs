//! How many records were lost, where and why.

use std::sync::LazyLock;

use monitor_core::rows::Loss;
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, WORK_COUNT, convert};
use crate::columns::Columns;

/// The table `losses`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    convert: Some(convert(columns(), |rows| rows.losses.iter().collect())),
    ..Table::new("losses", "time_ns", Retention::Small, &columns())
});

pub(crate) fn columns() -> Columns<Loss> {
    Columns::<Loss>::new()
        .time("time_ns", |row| Some(row.time))
        .process(|row| row.process)
        .unstored()
        .text("stage", |row| Some(row.stage))
        .text("reason", |row| Some(row.reason))
        .int("count", |row| row.count)
        .int(WORK_COUNT, |row| {
            row.count
                .filter(|_| row.kind().is_some_and(Reason::is_of_work))
        })
        .unstored()
}
