//! A column of strings that points into shared [`Name`]s.
//!
//! A kernel's name can take kilobytes, and hundreds of frames may wait for the disk. A copy in each
//! would multiply what a job's quota of names allows.

use std::sync::Arc;

use monitor_core::name::Name;
use polars_arrow::array::{Utf8ViewArray, View};
use polars_buffer::Buffer;
use polars_core::prelude::*;
use rustc_hash::FxHashMap;

use super::cells::Cells;

/// Picks the full name, the short one or the label.
pub(super) type NamePart = fn(&Name) -> &str;

pub(super) struct Names {
    keys: Cells<u32>,
    distinct: Vec<Arc<Name>>,
    by_address: FxHashMap<*const Name, u32>,
}

/// Keeps a name alive for as long as a frame points into it.
struct SharedText(Arc<Name>, NamePart);

impl AsRef<[u8]> for SharedText {
    fn as_ref(&self) -> &[u8] {
        let Self(name, part) = self;
        part(name).as_bytes()
    }
}

impl Names {
    pub(super) fn with_room(room: usize) -> Self {
        Self {
            keys: Cells::with_room(room),
            distinct: Vec::new(),
            by_address: FxHashMap::default(),
        }
    }

    #[inline]
    pub(super) fn extend<'a>(
        &mut self,
        cells: impl ExactSizeIterator<Item = Option<&'a Arc<Name>>>,
    ) {
        let mut last = (std::ptr::null(), 0);
        self.keys.extend(cells.map(|cell| {
            let name = cell?;
            if last.0 == Arc::as_ptr(name) {
                return Some(last.1);
            }
            let key = self.by_address.entry(Arc::as_ptr(name)).or_insert_with(|| {
                self.distinct.push(Arc::clone(name));
                self.distinct.len() as u32 - 1
            });
            last = (Arc::as_ptr(name), *key);
            Some(*key)
        }));
    }

    pub(super) fn into_column(self, column: PlSmallStr, part: NamePart) -> PolarsResult<Column> {
        let names = &self.distinct;
        self.keys
            .into_text_column(column, |key| part(&names[key]), || dictionary(names, part))
    }
}

fn dictionary(names: &[Arc<Name>], part: NamePart) -> PolarsResult<StringChunked> {
    let mut views = Vec::with_capacity(names.len());
    let mut buffers = Vec::new();
    for name in names {
        let view = View::new_from_bytes(part(name).as_bytes(), buffers.len() as u32, 0);
        if !view.is_inline() {
            buffers.push(Buffer::from_owner(SharedText(Arc::clone(name), part)));
        }
        views.push(view);
    }
    let array =
        Utf8ViewArray::try_new(ArrowDataType::Utf8View, views.into(), buffers.into(), None)?;
    Ok(StringChunked::with_chunk(PlSmallStr::EMPTY, array))
}
