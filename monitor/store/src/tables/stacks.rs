//! The native and Python stacks that calls came from, with a row for each frame.

use std::num::NonZeroU64;
use std::sync::LazyLock;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::rows::{Frame, Rows};
use polars_core::prelude::{DataFrame, PolarsResult};

use super::table::{Retention, Rewrite, Table};
use crate::columns::Columns;

/// The table `stacks`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    rewrite: Rewrite::WholeFiles,
    later_columns: &["line"],
    convert: Some(Box::new(frame)),
    ..Table::new("stacks", "time_ns", Retention::Context, &columns())
});

struct StackFrame {
    time: BootTime,
    process: ProcessId,
    stack: NonZeroU64,
    depth: u32,
    frame: Frame,
}

fn frame(rows: &Rows, offset: UnixOffset) -> Option<PolarsResult<DataFrame>> {
    let mut frames = Vec::new();
    for stack in &rows.stacks {
        for (frame, depth) in stack.frames.iter().zip(0..) {
            frames.push(StackFrame {
                time: stack.time,
                process: stack.process,
                stack: stack.id,
                depth,
                frame: frame.clone(),
            });
        }
    }
    let frames: Vec<_> = frames.iter().collect();
    (!frames.is_empty()).then(|| columns().frame(&frames, offset))
}

fn columns() -> Columns<StackFrame> {
    Columns::<StackFrame>::new()
        .time("time_ns", |row| Some(row.time))
        .unstored()
        .process(|row| Some(row.process))
        .unstored()
        .int("stack_id", |row| Some(row.stack))
        .int("depth", |row| Some(row.depth))
        .text("function", |row| row.frame.function.as_deref())
        .text("module", |row| row.frame.module.as_deref())
        .int("address", |row| row.frame.address)
        .int("line", |row| row.frame.line)
}
