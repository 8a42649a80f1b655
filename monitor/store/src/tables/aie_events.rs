//! The events of an NPU's tiles. They come from trace files, and not from the collector.

use std::sync::{Arc, LazyLock};

use monitor_core::aie::{Source, Stream, Trace};
use monitor_core::ids::UnixOffset;

use super::table::{Retention, Table};
use crate::columns::Columns;
use crate::store::{Date, Store, StoreError};

const GROUP_ROWS: usize = 1 << 16;

/// The table `aie_events`.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    later_columns: &["time_ns", "trace", "is_cut", "pc", "count"],
    ..Table::new("aie_events", "time_ns", Retention::Raw, &columns())
});

/// A trace, with its name and the Unix time at which it was taken.
pub type Taken = (String, i64, Trace);

/// What the rows of one tile's stream share.
struct Origin {
    trace: String,
    time_ns: i64,
    source: Source,
    /// The event that each slot traces.
    events: Vec<String>,
}

struct Row {
    origin: Arc<Origin>,
    slot: u8,
    /// The first cycle, the last, and whether the trace ended first.
    span: Option<(u64, u64, bool)>,
    /// A program counter, and how often the event happened there.
    count: Option<(u16, u64)>,
}

fn columns() -> Columns<Row> {
    Columns::<Row>::new()
        .int("tile_column", |row| {
            Some(i64::from(row.origin.source.column))
        })
        .int("tile_row", |row| Some(i64::from(row.origin.source.row)))
        .text("module", |row| Some(row.origin.source.module.as_str()))
        .int("slot", |row| Some(i64::from(row.slot)))
        .text("event", |row| {
            Some(&row.origin.events[usize::from(row.slot)])
        })
        .rising("start_cycle", |row| Some(row.span?.0))
        .rising("end_cycle", |row| Some(row.span?.1))
        .int("time_ns", |row| Some(row.origin.time_ns))
        .text("trace", |row| Some(&row.origin.trace))
        .flag("is_cut", |row| Some(row.span?.2))
        .int("pc", |row| Some(i64::from(row.count?.0)))
        .int("count", |row| Some(row.count.map_or(1, |(_, count)| count)))
}

/// Adds the traces to a store, in one file for each date.
pub fn write(store: &Store, traces: &[Taken]) -> Result<(), StoreError> {
    let columns = columns();
    for file in traces.chunk_by(|a, b| Date::of(a.1) == Date::of(b.1)) {
        let mut rows = file.iter().flat_map(|(name, time_ns, trace)| {
            let streams = trace.streams.iter();
            streams.flat_map(|stream| rows_of(name, *time_ns, stream))
        });
        // One row group at a time, so that a long trace is never in memory as rows.
        let groups = std::iter::from_fn(|| {
            let group: Vec<Row> = rows.by_ref().take(GROUP_ROWS).collect();
            let group: Vec<&Row> = group.iter().collect();
            (!group.is_empty()).then(|| columns.frame(&group, UnixOffset(0)))
        });
        let frames = std::iter::once(Ok(TABLE.empty_frame())).chain(groups);
        store.write(TABLE.name, Date::of(file[0].1), frames, &TABLE.delta)?;
    }
    Ok(())
}

fn rows_of<'a>(
    trace: &str,
    time_ns: i64,
    stream: &'a Stream,
) -> impl Iterator<Item = Row> + use<'a> {
    let origin = Arc::new(Origin {
        trace: trace.to_owned(),
        time_ns,
        source: stream.source,
        events: stream.names.iter().map(|(name, _)| name.clone()).collect(),
    });
    let spans = stream.spans.iter();
    let spans = spans.map(|span| (span.slot, Some((span.start, span.end, span.is_cut)), None));
    let counts = stream.counts.iter();
    let counts = counts.map(|((slot, pc), count)| (*slot, None, Some((*pc, *count))));
    spans.chain(counts).map(move |(slot, span, count)| Row {
        origin: Arc::clone(&origin),
        slot,
        span,
        count,
    })
}
