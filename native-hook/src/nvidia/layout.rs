//! Where the fields of CUPTI's records lie. Classic records follow the catalogue, and user-defined
//! ones come with their layout.

use std::ffi::c_char;
use std::num::NonZeroU64;

use monitor_vendor::cupti as ffi;
use monitor_wire::cupti::{Field, Kind, Type};
use monitor_wire::record::{LayoutEntry, symbol_key};

use super::text;

/// The layout of a classic record with these fields.
pub(super) fn classic(fields: &[&Field]) -> Vec<LayoutEntry> {
    let mut entries = Vec::new();
    for field in fields {
        if let Some(classic) = &field.classic {
            entries.push(LayoutEntry {
                field: field.id,
                offset: classic.offset,
                size: classic.size,
                nibble: classic.nibble,
            });
        }
    }
    entries
}

/// The layout that CUPTI gave with a buffer of user-defined records, if it is usable.
///
/// # Safety
/// `info` must be what CUPTI passed to the running callback.
pub(super) unsafe fn reported(info: &ffi::CompleteInfo, kind: Kind) -> Option<Vec<LayoutEntry>> {
    if info.struct_size < size_of::<ffi::CompleteInfo>()
        || info.layouts.is_null()
        || kind as usize >= info.count
    {
        return None;
    }
    // SAFETY: the index is within the count that CUPTI gave.
    let layout = unsafe { (*info.layouts.add(kind as usize)).as_ref() }?;
    if layout.struct_size < size_of::<ffi::RecordLayout>() {
        return None;
    }
    // A later CUPTI may lengthen the entries.
    // SAFETY: the pointer is null or to `count` entries.
    let stride = unsafe { layout.entries.as_ref() }?
        .struct_size
        .max(size_of::<ffi::FieldLayoutEntry>())
        .next_multiple_of(8);
    let mut entries = Vec::new();
    for index in 0..layout.count {
        // SAFETY: as above.
        let entry = unsafe { &*layout.entries.byte_add(index * stride) };
        if entry.offset.checked_add(entry.size)? > layout.record_size {
            return None;
        }
        entries.push(LayoutEntry {
            field: entry.field.try_into().ok()?,
            offset: entry.offset.try_into().ok()?,
            size: entry.size.try_into().ok()?,
            nibble: 0,
        });
    }
    Some(entries)
}

/// A kind's layout within one buffer, with the offsets of the fields that the hook itself reads.
pub(super) struct KindLayout {
    pub(super) entries: Vec<LayoutEntry>,
    /// The bytes up to the end of the last field.
    pub(super) length: usize,
    pub(super) strings: Vec<usize>,
    times: Vec<usize>,
    pub(super) cbid: Option<usize>,
    pub(super) node: Option<usize>,
    /// The name, start and end of a kernel.
    kernel: Option<[usize; 3]>,
}

impl KindLayout {
    pub(super) fn new(kind: Kind, entries: Vec<LayoutEntry>) -> Self {
        let named =
            |size, name: &str| offsets(kind, &entries, size, |field| field.name == name).next();
        let kernel = match (named(8, "name"), named(8, "start"), named(8, "end")) {
            (Some(name), Some(start), Some(end)) if kind == Kind::Kernel => {
                Some([name, start, end])
            }
            _ => None,
        };
        let ends = entries
            .iter()
            .map(|entry| usize::from(entry.offset) + usize::from(entry.size));
        Self {
            kernel,
            length: ends.max().unwrap_or(0),
            strings: offsets(kind, &entries, 8, |field| field.ty == Type::String).collect(),
            times: offsets(kind, &entries, 8, Field::is_time).collect(),
            cbid: named(4, "cbid"),
            node: named(8, "graph_node_id").filter(|_| kind.is_device_work()),
            entries,
        }
    }

    /// The key of the kernel that a record is of, and the nanoseconds that it ran.
    ///
    /// # Safety
    /// The name in `record` must be null or point to a C string.
    pub(super) unsafe fn kernel_duration(&self, record: &[u8]) -> Option<(NonZeroU64, u64)> {
        let [name, start, end] = self.kernel?.map(|offset| word_at(record, offset));
        // SAFETY: the caller's promise.
        let symbol = unsafe { text::name_at(name? as *const c_char) }?;
        Some((symbol_key(symbol), end?.checked_sub(start?)?))
    }

    /// The latest of a record's times.
    pub(super) fn last_time(&self, record: &[u8]) -> i64 {
        let times = self
            .times
            .iter()
            .filter_map(|&offset| word_at(record, offset));
        times.map(u64::cast_signed).max().unwrap_or(0)
    }
}

pub(super) fn word_at(record: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*record[offset..].first_chunk()?))
}

/// The offsets of the wanted fields that are `size` bytes long.
fn offsets(
    kind: Kind,
    entries: &[LayoutEntry],
    size: u16,
    is_wanted: impl Fn(&Field) -> bool,
) -> impl Iterator<Item = usize> {
    entries
        .iter()
        .filter(move |entry| {
            entry.size == size
                && kind
                    .fields()
                    .get(usize::from(entry.field))
                    .is_some_and(&is_wanted)
        })
        .map(|entry| usize::from(entry.offset))
}
