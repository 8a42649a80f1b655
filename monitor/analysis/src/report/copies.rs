//! Sums copies by direction and kind of host memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use monitor_core::rows::Memory;

use super::Copies;
use crate::groups::{Group, Groups};

/// A direction, and a kind of host memory.
type CopyKind = (Option<Group>, Option<&'static str>);

pub(super) struct CopySums {
    end_of_first_quarter: i64,
    pub(super) directions: Groups<()>,
    sums: BTreeMap<CopyKind, Copies>,
}

/// The kind of host memory that a value of `src_memory` or `dst_memory` names. Static managed
/// memory counts as managed.
pub(super) fn host_memory(column: &str) -> Option<&'static str> {
    [
        Memory::Pageable,
        Memory::Pinned,
        Memory::Managed,
        Memory::Host,
    ]
    .into_iter()
    .map(Memory::as_str)
    .find(|name| column.starts_with(name))
}

impl CopySums {
    pub(super) fn new(end_of_first_quarter: i64) -> Self {
        Self {
            end_of_first_quarter,
            directions: Groups::default(),
            sums: BTreeMap::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, kind: CopyKind, start: Option<i64>, duration_ns: i64, bytes: i64) {
        let sums = self.sums.entry(kind).or_default();
        sums.count += 1;
        sums.bytes = sums.bytes.saturating_add(bytes);
        sums.total_ns = sums.total_ns.saturating_add(duration_ns);
        if start >= Some(self.end_of_first_quarter) {
            sums.after_first_quarter_ns = sums.after_first_quarter_ns.saturating_add(duration_ns);
        }
    }

    /// The kind that took longest comes first.
    pub(super) fn finish(self) -> Vec<Copies> {
        let mut all = Vec::new();
        for ((direction, host_memory), sums) in self.sums {
            let direction = direction.map(|direction| self.directions.name(direction).to_string());
            all.push(Copies {
                direction,
                host_memory,
                ..sums
            });
        }
        all.sort_by_key(|copies| Reverse(copies.total_ns));
        all
    }
}
