//! The pass over `aie_events`.

use std::collections::BTreeMap;

use super::{Report, TileEvent};
use crate::read::{ReadError, Reader};

pub(super) fn read(reader: &Reader<'_>, host: &str, report: &mut Report) -> Result<(), ReadError> {
    let mut all = BTreeMap::<_, (i64, i64)>::new();
    let ints = [
        "tile_column",
        "tile_row",
        "start_cycle",
        "end_cycle",
        "count",
    ];
    reader.scan(
        ("aie_events", host, &reader.selection),
        ints,
        ["module", "event"],
        |chunk| {
            let mut part = BTreeMap::<_, (i64, i64)>::new();
            for row in 0..chunk.rows {
                let [column, tile_row, start, end, count] = chunk
                    .ints
                    .each_ref()
                    .map(|column| column.get(row).unwrap_or(0));
                let sums = part
                    .entry((
                        column,
                        tile_row,
                        chunk
                            .texts
                            .each_ref()
                            .map(|text| text.get(row).unwrap_or_default()),
                    ))
                    .or_default();
                *sums = (
                    sums.0.saturating_add(count),
                    sums.1.saturating_add(end.saturating_sub(start)),
                );
            }
            for ((column, row, texts), (count, cycles)) in part {
                let sums = all
                    .entry((column, row, texts.map(str::to_owned)))
                    .or_default();
                *sums = (sums.0.saturating_add(count), sums.1.saturating_add(cycles));
            }
            Ok(())
        },
    )?;
    report.aie_events.extend(all.into_iter().map(
        |((tile_column, tile_row, [module, event]), (count, cycles))| TileEvent {
            host: host.to_owned(),
            tile_column,
            tile_row,
            module,
            event,
            count,
            cycles,
        },
    ));
    Ok(())
}
