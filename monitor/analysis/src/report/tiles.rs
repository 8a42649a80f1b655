//! Sums `aie_events` by NPU tile and event.

use monitor_store::read::{ReadError, Reader};
use polars::prelude::{DataType, Expr, col, lit};

use super::TileEvent;
use super::grouped::{GroupedSums, Grouping, clamped};

static BY_EVENT: Grouping = Grouping {
    table: "aie_events",
    columns: &[
        "tile_column",
        "tile_row",
        "module",
        "event",
        "start_cycle",
        "end_cycle",
        "count",
    ],
    keys,
    values,
};

fn keys() -> Vec<Expr> {
    vec![
        or_zero("tile_column"),
        or_zero("tile_row"),
        col("module").fill_null(lit("")),
        col("event").fill_null(lit("")),
    ]
}

fn values() -> Vec<Expr> {
    let start = or_zero("start_cycle").cast(DataType::Int128);
    let end = or_zero("end_cycle").cast(DataType::Int128);
    vec![col("count"), (end - start).alias("cycles")]
}

fn or_zero(name: &str) -> Expr {
    col(name).fill_null(lit(0_i64))
}

pub(super) fn read(reader: &Reader<'_>, host: &str) -> Result<Vec<TileEvent>, ReadError> {
    let mut sums = GroupedSums::new(&BY_EVENT);
    sums.read(reader, host)?;
    let Some(sums) = sums.finish()? else {
        return Ok(Vec::new());
    };
    let tile_column = sums.column("tile_column")?.i64()?;
    let tile_row = sums.column("tile_row")?.i64()?;
    let module = sums.column("module")?.str()?;
    let event = sums.column("event")?.str()?;
    let count = clamped(&sums, "count")?;
    let cycles = clamped(&sums, "cycles")?;
    let events = (0..sums.height()).map(|row| TileEvent {
        host: host.to_owned(),
        tile_column: tile_column.get(row).unwrap_or_default(),
        tile_row: tile_row.get(row).unwrap_or_default(),
        module: module.get(row).unwrap_or_default().to_owned(),
        event: event.get(row).unwrap_or_default().to_owned(),
        count: count[row],
        cycles: cycles[row],
    });
    Ok(events.collect())
}
