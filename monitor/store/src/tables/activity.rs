//! A row for each kernel, copy and memset, joined to the call that launched it.

use std::sync::LazyLock;

use monitor_core::rows::{Activity, Direction, Memory, Work};
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, WORK_COUNT, convert};
use crate::columns::Columns;

/// The table `activity`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    // Work that could not be timed is filed under the time when it was seen, and found by its call.
    stand_in_times: &["seen_ns", "call_start_ns"],
    shedding: Some(Reason::WriterBehindActivity),
    unwritten: Reason::WriteFailedActivity,
    unshipped: Reason::UnshippedActivity,
    filters_unowned_rows: true,
    later_columns: &["label", "class", "python_stack_id"],
    convert: Some(convert(columns(), |rows| rows.activity.iter().collect())),
    ..Table::new("activity", "start_ns", Retention::Raw, &columns())
});

fn columns() -> Columns<Activity> {
    Columns::<Activity>::new()
        .process(|row| Some(row.process))
        .text("vendor", |row| Some(row.vendor.as_str()))
        .int("device", |row| row.device)
        .int("stream", |row| row.stream)
        .text("kind", |row| Some(row.work.kind()))
        .text("category", |row| Some(row.category().as_str()))
        .name("name", |row| row.name.as_ref(), |name| &name.full)
        .name("short_name", |row| row.name.as_ref(), |name| &name.short)
        .time("start_ns", |row| row.start)
        .time("end_ns", |row| row.end)
        .int("duration_ns", Activity::duration_ns)
        .rising("correlation_id", |row| row.id.map(|id| id.0))
        .rising("vendor_correlation_id", |row| row.vendor_id)
        .int("bytes", |row| row.work.bytes())
        .text("copy_kind", |row| match row.work {
            Work::Copy { direction, .. } => direction.map(Direction::as_str),
            _ => None,
        })
        .text("src_memory", |row| match row.work {
            Work::Copy { src, .. } => src.map(Memory::as_str),
            _ => None,
        })
        .text("dst_memory", |row| match row.work {
            Work::Copy { dst, .. } | Work::Memset { dst, .. } => dst.map(Memory::as_str),
            Work::Kernel { .. } => None,
        })
        .int("peer_device", |row| match row.work {
            Work::Copy { peer, .. } => peer,
            _ => None,
        })
        .int("grid_x", |row| Some(grid(row)?[0]))
        .int("grid_y", |row| Some(grid(row)?[1]))
        .int("grid_z", |row| Some(grid(row)?[2]))
        .int("block_x", |row| Some(block(row)?[0]))
        .int("block_y", |row| Some(block(row)?[1]))
        .int("block_z", |row| Some(block(row)?[2]))
        .int("graph_id", |row| row.graph_id)
        .int("graph_node_id", |row| row.graph_node_id)
        .name("range", |row| row.range.as_ref(), |name| &name.full)
        .text("api", |row| Some(&row.caller?.api.api().name))
        .int("tid", |row| Some(row.caller?.tid))
        .time("call_start_ns", |row| Some(row.caller?.start))
        .int("launch_delay_ns", Activity::launch_delay_ns)
        .int("queue_delay_ns", Activity::queue_delay_ns)
        .int("stack_id", |row| row.caller?.stack)
        .name("label", |row| row.name.as_ref(), |name| &name.label)
        .text("class", |row| Some(row.name.as_ref()?.class.as_str()))
        .int("python_stack_id", |row| row.python_stack)
        .time("seen_ns", |row| Some(row.seen))
        .unstored()
        .int(WORK_COUNT, |_| Some(1))
        .unstored()
}

fn grid(row: &Activity) -> Option<[u32; 3]> {
    match row.work {
        Work::Kernel { grid, .. } => grid,
        _ => None,
    }
}

fn block(row: &Activity) -> Option<[u32; 3]> {
    match row.work {
        Work::Kernel { block, .. } => block,
        _ => None,
    }
}
