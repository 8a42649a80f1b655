//! Works out `label` and `class` from `name`, for files that were written without them.

use std::sync::{Arc, Mutex, PoisonError};

use monitor_core::name::Name;
use polars_core::prelude::*;
use rustc_hash::FxHashMap;

use crate::tables;

/// The columns that the files of an earlier release lack.
pub const COLUMNS: [&str; 2] = ["label", "class"];
/// The column that they are derived from.
pub(super) const SOURCE: &str = "name";
/// Bounds the memory of the cache, in bytes of names.
const MAX_BYTES: usize = 16 << 20;

/// Whether a table has [`COLUMNS`] and a file with this schema does not.
pub fn are_missing(table: &str, schema: &Schema) -> bool {
    let has_labels =
        tables::find(table).is_some_and(|table| table.later_columns.contains(&COLUMNS[0]));
    has_labels && !are_in(schema)
}

/// Whether a file with this schema was written with labels.
pub(super) fn are_in(schema: &Schema) -> bool {
    schema.contains(COLUMNS[0])
}

/// Derives [`COLUMNS`] from names. It caches the results, since files mostly repeat the same
/// names, and its clones share the cache.
#[derive(Clone, Default)]
pub struct Labeller(Arc<Mutex<Cache>>);

#[derive(Default)]
struct Cache {
    names: FxHashMap<Box<str>, Arc<Name>>,
    bytes: usize,
}

impl Labeller {
    /// Adds [`COLUMNS`] to a frame that has `name`.
    pub(super) fn add_to(&self, frame: &mut DataFrame) -> PolarsResult<()> {
        for column in self.columns(frame.column(SOURCE)?)? {
            frame.with_column(column)?;
        }
        Ok(())
    }

    /// Returns [`COLUMNS`] for a column of names. A null name gives nulls.
    pub fn columns(&self, names: &Column) -> PolarsResult<[Column; 2]> {
        let mut distinct = Vec::new();
        let mut positions = FxHashMap::<&str, IdxSize>::default();
        let mut rows = PrimitiveChunkedBuilder::<IdxType>::new(PlSmallStr::EMPTY, names.len());
        for full in names.str()?.iter() {
            let Some(full) = full else {
                rows.append_null();
                continue;
            };
            let position = positions.entry(full).or_insert_with(|| {
                distinct.push(self.name(full));
                distinct.len() as IdxSize - 1
            });
            rows.append_value(*position);
        }
        let rows = rows.finish();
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
