//! A trace as text, and as the JSON of Chrome's trace viewer.

use std::fmt::Write;

use monitor_core::aie::Trace;
use monitor_core::aie::summary::Tile;

use crate::format::table::Table;
use crate::format::units::{count, counted, percent};

pub fn summary(tiles: &[Tile]) -> String {
    let mut out = String::new();
    for tile in tiles {
        let length = if tile.cycles > 0 {
            counted(tile.cycles, "cycle", "cycles")
        } else {
            "no times".to_owned()
        };
        let _ = writeln!(
            out,
            "{} at column {}, row {}: {length}{}",
            tile.module,
            tile.tile_column,
            tile.tile_row,
            if tile.complete { "" } else { ", incomplete" }
        );
        if let Some(runs) = &tile.invocations {
            let [first, min, max] =
                [runs.first_cycles, runs.min_cycles, runs.max_cycles].map(count);
            let invocations = counted(runs.count as u64, "kernel invocation", "kernel invocations");
            let _ = writeln!(
                out,
                "{invocations}: first {first}, min {min}, mean {:.2}, max {max} cycles",
                runs.mean_cycles
            );
        }
        let mut table = Table::new(&["Slot>", "Event", "Count>", "Cycles>", "Share>"]);
        for event in &tile.events {
            table.row([
                event.slot.to_string(),
                event.port.as_ref().map_or_else(
                    || event.event.clone(),
                    |port| format!("{} ({port})", event.event),
                ),
                count(event.count),
                event.cycles.map_or_else(|| "-".to_owned(), count),
                event
                    .share
                    .map_or_else(|| "-".to_owned(), |share| percent(share, 1.0)),
            ]);
        }
        table.write(&mut out);
    }
    out.trim_end().to_owned() + "\n"
}

/// In mlir-aie's layout, where `ts` is in cycles and a tile's row comes first.
pub fn chrome(trace: &Trace) -> String {
    let (mut heads, mut body) = (String::new(), String::new());
    for (pid, stream) in trace.streams.iter().enumerate() {
        let (source, names) = (
            stream.source,
            stream
                .names
                .each_ref()
                .map(|(name, _)| crate::format::json::to_json(name, false)),
        );
        let tile = format!(
            "{}_trace for tile{},{}",
            source.module.as_str(),
            source.row,
            source.column
        );
        let _ = writeln!(
            heads,
            r#"{{"name": "process_name", "ph": "M", "pid": {pid}, "args": {{"name": "{tile}"}}}},"#
        );
        for (slot, name) in names.iter().enumerate() {
            let _ = writeln!(
                heads,
                r#"{{"name": "thread_name", "ph": "M", "pid": {pid}, "tid": {slot}, "args": {{"name": {name}}}}},"#
            );
        }
        let mut edges: Vec<_> = stream
            .spans
            .iter()
            .flat_map(|span| {
                [
                    (span.start, true, span.slot, false),
                    (span.end, false, span.slot, span.is_cut),
                ]
            })
            .collect();
        edges.sort_unstable();
        for (cycle, begins, slot, is_cut) in edges {
            let (name, phase, mark) = (
                &names[usize::from(slot)],
                if begins { 'B' } else { 'E' },
                if is_cut { r#""cut": true"# } else { "" },
            );
            let _ = writeln!(
                body,
                r#"{{"name": {name}, "ts": {cycle}, "ph": "{phase}", "pid": {pid}, "tid": {slot}, "args": {{{mark}}}}},"#
            );
        }
    }
    format!("[{}]\n", (heads + &body).trim_end_matches([',', '\n']))
}
