//! Works out `label` and `class` from `name`, for files that were written without them.

use std::sync::{Arc, Mutex, PoisonError};

use monitor_core::name::Name;
use polars::prelude::*;
use rustc_hash::FxHashMap;

/// The columns that the files of an earlier release lack.
pub(crate) const COLUMNS: [&str; 2] = ["label", "class"];
/// Bounds the memory of the cache, in bytes of names.
const MAX_BYTES: usize = 16 << 20;

/// Whether a table has [`COLUMNS`] and a file with this schema does not.
pub(crate) fn are_missing(table: &str, schema: &Schema) -> bool {
    matches!(table, "activity" | "kernel_stats") && !schema.contains("label")
}

/// Remembers the names that it has seen, since each file repeats those of the last.
#[derive(Clone, Default)]
pub(crate) struct Labeller(Arc<Mutex<Cache>>);

#[derive(Default)]
struct Cache {
    names: FxHashMap<Box<str>, Arc<Name>>,
    bytes: usize,
}

impl Labeller {
    /// Adds [`COLUMNS`] to a frame that has `name`.
    pub(super) fn add_to(&self, frame: &mut DataFrame) -> PolarsResult<()> {
        for column in self.columns(frame.column("name")?)? {
            frame.with_column(column)?;
        }
        Ok(())
    }

    /// Fills the nulls of [`COLUMNS`] as the rows are read.
    pub(crate) fn fill(&self, rows: LazyFrame) -> LazyFrame {
        let filled = |index: usize| {
            let labeller = self.clone();
            let derive = move |names: Column| Ok(labeller.columns(&names)?[index].clone());
            col(COLUMNS[index]).fill_null(col("name").map(derive, |_, field| Ok(field.clone())))
        };
        rows.with_columns([filled(0), filled(1)])
    }

    fn columns(&self, names: &Column) -> PolarsResult<[Column; 2]> {
        let mut distinct = Vec::new();
        let mut positions = FxHashMap::default();
        let mut position = |full| {
            *positions.entry(full).or_insert_with(|| {
                distinct.push(self.name(full));
                distinct.len() as IdxSize - 1
            })
        };
        let rows: IdxCa = names
            .str()?
            .iter()
            .map(|full| full.map(&mut position))
            .collect();
        let labels: Vec<_> = distinct.iter().map(|name| &*name.label).collect();
        let classes: Vec<_> = distinct.iter().map(|name| name.class.as_str()).collect();
        Ok([
            Column::new(COLUMNS[0].into(), labels).take(&rows)?,
            Column::new(COLUMNS[1].into(), classes).take(&rows)?,
        ])
    }

    fn name(&self, full: &str) -> Arc<Name> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(name) = cache.names.get(full) {
            return name.clone();
        }
        if cache.bytes > MAX_BYTES {
            *cache = Cache::default();
        }
        let name = Arc::new(Name::of_stored(full));
        cache.bytes += full.len();
        cache.names.insert(full.into(), name.clone());
        name
    }
}
