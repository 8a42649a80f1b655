//! The user's line that a working Python process was at, ten times a second.

use std::sync::LazyLock;

use monitor_core::rows::PythonThread;
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `python_samples`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    shedding: Some(Reason::WriterBehindSamples),
    convert: Some(convert(columns(), |rows| {
        rows.python_samples.iter().collect()
    })),
    ..Table::new("python_samples", "time_ns", Retention::Raw, &columns())
});

fn columns() -> Columns<PythonThread> {
    Columns::<PythonThread>::new()
        .time("time_ns", |row| Some(row.time))
        .process(|row| Some(row.process))
        .int("tid", |row| row.tid)
        .text("function", |row| Some(&*row.frames.first()?.function))
        .text("module", |row| Some(&*row.frames.first()?.file))
        .int("line", |row| Some(row.frames.first()?.line))
}
