//! Sums `losses` by stage and reason.

use monitor_store::read::{ReadError, Reader};
use polars::prelude::col;

use super::Loss;
use super::grouped::{GroupedSums, Grouping, clamped};

static BY_REASON: Grouping = Grouping {
    table: "losses",
    columns: &["stage", "reason", "count"],
    keys: || vec![col("stage"), col("reason")],
    values: || {
        vec![
            col("count"),
            col("count").is_null().alias("of_unknown_size"),
        ]
    },
};

/// The losses of the hosts that have been read.
pub(crate) struct Losses(GroupedSums);

impl Losses {
    pub(crate) fn new() -> Self {
        Self(GroupedSums::new(&BY_REASON))
    }

    pub(crate) fn read(&mut self, reader: &Reader<'_>, host: &str) -> Result<(), ReadError> {
        self.0.read(reader, host)
    }

    pub(crate) fn finish(self) -> Result<Vec<Loss>, ReadError> {
        let Some(sums) = self.0.finish()? else {
            return Ok(Vec::new());
        };
        let stage = sums.column("stage")?.str()?;
        let reason = sums.column("reason")?.str()?;
        let count = clamped(&sums, "count")?;
        let of_unknown_size = clamped(&sums, "of_unknown_size")?;
        let losses = (0..sums.height()).map(|row| Loss {
            stage: stage.get(row).map(str::to_owned),
            reason: reason.get(row).map(str::to_owned),
            count: count[row],
            of_unknown_size: of_unknown_size[row] as u64,
        });
        Ok(losses.collect())
    }
}
