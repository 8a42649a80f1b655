//! The range in which each node of a graph was captured. It is kept here, since a graph outlives many a monitor.

use std::mem;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use crate::ranges::Range;

/// The bounds of one generation.
const MAX_NODES: usize = 200_000;
const MAX_NAME_BYTES: usize = 4 << 20;

/// By node id. CUPTI's records come after a graph is destroyed, so nodes go by disuse instead.
#[derive(Default)]
pub(super) struct Nodes {
    recent: FxHashMap<u64, Arc<Range>>,
    older: FxHashMap<u64, Arc<Range>>,
    name_bytes: usize,
    /// The address of the range that was last counted, which the next node is likely to share.
    counted: usize,
}

/// Never hold this while calling CUPTI, whose callbacks take it.
pub(super) fn all() -> MutexGuard<'static, Nodes> {
    static NODES: LazyLock<Mutex<Nodes>> = LazyLock::new(Mutex::default);
    crate::lock(&NODES)
}

impl Nodes {
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    pub(super) fn set(&mut self, node: u64, range: Option<Arc<Range>>) {
        self.older.remove(&node);
        let Some(range) = range else {
            return drop(self.recent.remove(&node));
        };
        if self.recent.len() >= MAX_NODES || self.name_bytes >= MAX_NAME_BYTES {
            *self = Self {
                older: mem::take(&mut self.recent),
                ..Self::default()
            };
        }
        if mem::replace(&mut self.counted, Arc::as_ptr(&range).addr()) != self.counted {
            self.name_bytes += range.name.len();
        }
        self.recent.insert(node, range);
    }

    pub(super) fn get(&mut self, node: u64) -> Option<Arc<Range>> {
        self.recent.get(&node).cloned().or_else(|| {
            let range = self.older.get(&node).cloned()?;
            self.set(node, Some(range.clone()));
            Some(range)
        })
    }
}
