//! The table `aie_events`.

use std::sync::Arc;

use monitor_core::aie::{Source, Trace};
use monitor_core::ids::UnixOffset;

use crate::columns::Columns;
use crate::store::{Date, Store, StoreError};

const GROUP_ROWS: usize = 1 << 16;
/// The first stores have the table without rows, and without these.
pub(crate) const LATER_COLUMNS: [&str; 5] = ["time_ns", "trace", "is_cut", "pc", "count"];

/// A trace, with its name and the Unix time at which it was taken.
pub type Taken = (String, i64, Trace);

pub(crate) struct Row {
    time_ns: i64,
    trace: Arc<(String, Vec<String>)>,
    source: Source,
    slot: u8,
    cycles: Option<(u64, u64, bool)>,
    at: Option<(u16, u64)>,
}

pub(crate) fn columns() -> Columns<Row> {
    Columns::<Row>::new()
        .int("tile_column", |row| Some(i64::from(row.source.column)))
        .int("tile_row", |row| Some(i64::from(row.source.row)))
        .text("module", |row| Some(row.source.module.as_str()))
        .int("slot", |row| Some(i64::from(row.slot)))
        .text("event", |row| Some(&row.trace.1[usize::from(row.slot)]))
        .rising("start_cycle", |row| Some(row.cycles?.0))
        .rising("end_cycle", |row| Some(row.cycles?.1))
        .int("time_ns", |row| Some(row.time_ns))
        .text("trace", |row| Some(&row.trace.0))
        .flag("is_cut", |row| Some(row.cycles?.2))
        .int("pc", |row| Some(i64::from(row.at?.0)))
        .int("count", |row| Some(row.at.map_or(1, |(_, count)| count)))
}

/// Adds the traces to a store, in one file for each date.
pub fn write(store: &Store, traces: &[Taken]) -> Result<(), StoreError> {
    let columns = columns();
    for file in traces.chunk_by(|a, b| Date::of(a.1) == Date::of(b.1)) {
        let mut rows = file.iter().flat_map(|(name, time_ns, trace)| {
            trace.streams.iter().flat_map(move |stream| {
                let trace = Arc::new((
                    name.clone(),
                    stream.names.iter().map(|(name, _)| name.clone()).collect(),
                ));
                let spans = stream
                    .spans
                    .iter()
                    .map(|span| (span.slot, Some((span.start, span.end, span.is_cut)), None));
                let counts = stream
                    .counts
                    .iter()
                    .map(|((slot, pc), count)| (*slot, None, Some((*pc, *count))));
                spans.chain(counts).map(move |(slot, cycles, at)| Row {
                    time_ns: *time_ns,
                    trace: Arc::clone(&trace),
                    source: stream.source,
                    slot,
                    cycles,
                    at,
                })
            })
        });
        let groups =
            std::iter::from_fn(|| Some(rows.by_ref().take(GROUP_ROWS).collect::<Vec<_>>()));
        let groups = groups
            .enumerate()
            .take_while(|(index, group)| *index == 0 || !group.is_empty());
        let frames = groups
            .map(|(_, group)| columns.frame(&group.iter().collect::<Vec<_>>(), UnixOffset(0)));
        store.write("aie_events", Date::of(file[0].1), frames, &columns.delta)?;
    }
    Ok(())
}
