//! The ranges that a hook has said are open.

use std::collections::BTreeMap;
use std::sync::Arc;

use monitor_wire::record::{self, MAX_RANGE_NAME_BYTES, NO_DEPTH};
use rustc_hash::FxHashMap;

use super::{DecodeError, plausible};
use crate::ids::{BootTime, ProcessId};
use crate::name::Name;
use crate::rows::Range;

/// Past this many, the oldest is given out without its end.
const MAX_OPEN: usize = 1 << 14;
/// PyTorch numbers its ranges, so names may never repeat.
const MAX_SHARED_NAMES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Ranges {
    open: BTreeMap<u64, Range>,
    names: FxHashMap<Box<[u8]>, Arc<Name>>,
    /// The bytes of the keys and the texts in `names`.
    shared_bytes: usize,
}

impl Ranges {
    /// Takes a record, and returns the row that is complete, if any.
    pub(super) fn add(
        &mut self,
        record: &record::Range,
        name: &[u8],
        process: ProcessId,
        now: BootTime,
    ) -> Result<Option<Range>, DecodeError> {
        let start = plausible(record.start_ns, now).ok_or(DecodeError::Range(record.id))?;
        let row = Range {
            process,
            tid: record.tid,
            name: self.name(&name[..name.len().min(MAX_RANGE_NAME_BYTES)]),
            depth: Some(record.depth).filter(|depth| *depth != NO_DEPTH),
            start,
            end: plausible(record.end_ns, now).filter(|end| start <= *end),
        };
        if record.end_ns != 0 {
            self.open.remove(&record.id);
            return Ok(Some(row));
        }
        self.open.insert(record.id, row);
        if self.open.len() <= MAX_OPEN {
            return Ok(None);
        }
        Ok(self.open.pop_first().map(|(_, oldest)| oldest))
    }

    pub(super) fn name_of(&self, id: u64) -> Option<Arc<Name>> {
        Some(self.open.get(&id)?.name.clone())
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.open.remove(&id);
    }

    pub(super) fn bytes(&self) -> usize {
        let open = self
            .open
            .values()
            .map(|row| size_of::<Range>() + row.name.text_bytes());
        open.sum::<usize>() + self.shared_bytes
    }

    pub(super) fn take_open(&mut self) -> impl Iterator<Item = Range> + use<> {
        std::mem::take(&mut self.open).into_values()
    }

    fn name(&mut self, text: &[u8]) -> Arc<Name> {
        if let Some(name) = self.names.get(text) {
            return name.clone();
        }
        if self.names.len() >= MAX_SHARED_NAMES {
            self.names.clear();
            self.shared_bytes = 0;
        }
        let name = Arc::new(Name::of_range(text));
        self.shared_bytes += text.len() + name.text_bytes();
        self.names.insert(text.into(), name.clone());
        name
    }
}
