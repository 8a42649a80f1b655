//! Matches frees to allocations, and sums the allocations that are left.

use std::collections::BTreeMap;

use monitor_store::read::{InOrder, hull};
use monitor_wire::api::{self, Class};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Unfreed;

/// Following this many allocations takes about 100 MB.
const MAX_LIVE: usize = 1_500_000;

/// What a function does to memory.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    Allocate { on_host: bool },
    Free,
}

impl Effect {
    pub(super) fn of(name: &str) -> Option<Self> {
        let api = api::by_name(name)?;
        match api.class {
            Class::Alloc => Some(Self::Allocate {
                on_host: api.takes_host_memory(),
            }),
            Class::Free => Some(Self::Free),
            _ => None,
        }
    }
}

/// A process and an address.
type Key = (i64, i64);

struct Allocation {
    time: i64,
    bytes: i64,
    on_host: bool,
}

#[derive(Default)]
pub(super) struct Allocations {
    pending: InOrder<(Key, Effect, i64)>,
    live: FxHashMap<Key, Allocation>,
    /// The first and last call of each process.
    spans: FxHashMap<i64, (i64, i64)>,
    /// The processes that allocated while [`MAX_LIVE`] was reached.
    overflowed: FxHashSet<i64>,
}

impl Allocations {
    #[inline]
    pub(super) fn note_call(&mut self, process: i64, time: i64) {
        self.spans
            .entry(process)
            .and_modify(|span| *span = hull(*span, (time, time)))
            .or_insert((time, time));
    }

    pub(super) fn push(
        &mut self,
        process: i64,
        (start, end): (i64, i64),
        effect: Effect,
        address: i64,
        bytes: i64,
    ) {
        // This puts a free before the reuse of its address, even if the two calls overlap.
        let time = match effect {
            Effect::Free => start,
            Effect::Allocate { .. } => end,
        };
        self.pending.push(time, ((process, address), effect, bytes));
    }

    pub(super) fn advance(&mut self, horizon: i64) {
        for (time, (key @ (process, _), effect, bytes)) in self.pending.take_until(horizon) {
            match effect {
                Effect::Free => {
                    self.live.remove(&key);
                }
                Effect::Allocate { on_host } if self.live.len() < MAX_LIVE => {
                    self.live.insert(
                        key,
                        Allocation {
                            time,
                            bytes,
                            on_host,
                        },
                    );
                }
                Effect::Allocate { .. } => {
                    self.overflowed.insert(process);
                }
            }
        }
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = Unfreed> {
        self.advance(i64::MAX);
        let mut all = BTreeMap::new();
        for (
            (process, _),
            Allocation {
                time,
                bytes,
                on_host,
            },
        ) in self.live
        {
            let unfreed = all.entry((process, on_host)).or_insert_with(|| Unfreed {
                process,
                memory: if on_host { "host" } else { "device" },
                count: 0,
                bytes: 0,
                bytes_by_quarter: [0; 4],
                count_by_quarter: [0; 4],
                complete: !self.overflowed.contains(&process),
            });
            let (first, last) = self.spans.get(&process).copied().unwrap_or_default();
            let quarter = ((time - first) / ((last - first) / 4 + 1)).clamp(0, 3) as usize;
            unfreed.count += 1;
            unfreed.bytes = unfreed.bytes.saturating_add(bytes);
            unfreed.count_by_quarter[quarter] += 1;
            unfreed.bytes_by_quarter[quarter] =
                unfreed.bytes_by_quarter[quarter].saturating_add(bytes);
        }
        all.into_values()
    }
}
