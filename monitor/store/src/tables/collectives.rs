//! A row for each operation of a rank, joined to its kernel.

use std::sync::LazyLock;

use monitor_core::rows::Collective;
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

/// The table `collectives`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    shedding: Some(Reason::WriterBehindCollectives),
    convert: Some(convert(columns(), |rows| rows.collectives.iter().collect())),
    ..Table::new("collectives", "call_start_ns", Retention::Raw, &columns())
});

fn columns() -> Columns<Collective> {
    Columns::<Collective>::new()
        .process(|row| Some(row.process))
        .hash("communicator", |row| row.communicator)
        .int("communicator_rank", |row| row.rank)
        .int("communicator_size", |row| row.size)
        .rising("sequence", |row| row.sequence)
        .text("operation", |row| Some(row.operation.as_str()))
        .int("bytes", |row| row.bytes)
        .int("peer", |row| row.peer)
        .rising("correlation_id", |row| row.id.map(|id| id.0))
        .int("graph_node_id", |row| row.node)
        .time("call_start_ns", |row| Some(row.call_start))
        .time("start_ns", |row| Some(row.times?.0))
        .time("end_ns", |row| Some(row.times?.1))
        .int("duration_ns", |row| {
            row.times.map(|(start, end)| end.ns() - start.ns())
        })
        .flag("finished", |row| row.is_finished)
        .int("device", |row| row.device)
        .name("label", |row| row.name.as_ref(), |name| &name.label)
}
