//! An NPU trace as text, and as the JSON of Chrome's trace viewer.

use std::fmt::Write;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use monitor_core::aie::Trace;
use monitor_core::aie::summary::Tile;

use crate::format::json::to_json;
use crate::format::table::{Table, or_dash};
use crate::format::units::{count, counted, percent};

/// When a trace was taken, in Unix nanoseconds. Only its file's modification time tells.
pub fn time_taken(path: &Path) -> i64 {
    let written = path.metadata().and_then(|file| file.modified());
    let written = written.unwrap_or_else(|_| SystemTime::now());
    written
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as i64
}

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
            let name = match &event.port {
                Some(port) => format!("{} ({port})", event.event),
                None => event.event.clone(),
            };
            table.row([
                event.slot.to_string(),
                name,
                count(event.count),
                or_dash(event.cycles.map(count)),
                or_dash(event.share.map(|share| percent(share, 1.0))),
            ]);
        }
        table.write(&mut out);
    }
    out.trim_end().to_owned() + "\n"
}

/// In mlir-aie's layout, where `ts` is in cycles and a tile's row comes first.
pub fn chrome(trace: &Trace) -> String {
    let mut heads = String::new();
    let mut body = String::new();
    for (pid, stream) in trace.streams.iter().enumerate() {
        let source = stream.source;
        let names = stream
            .names
            .each_ref()
            .map(|(name, _)| to_json(name, false));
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
        let mut edges = Vec::new();
        for span in &stream.spans {
            edges.push((span.start, true, span.slot, false));
            edges.push((span.end, false, span.slot, span.is_cut));
        }
        edges.sort_unstable();
        for (cycle, begins, slot, is_cut) in edges {
            let name = &names[usize::from(slot)];
            let phase = if begins { 'B' } else { 'E' };
            let mark = if is_cut { r#""cut": true"# } else { "" };
            let _ = writeln!(
                body,
                r#"{{"name": {name}, "ts": {cycle}, "ph": "{phase}", "pid": {pid}, "tid": {slot}, "args": {{{mark}}}}},"#
            );
        }
    }
    format!("[{}]\n", (heads + &body).trim_end_matches([',', '\n']))
}
