//! The range in which each node of a graph was captured. The hook keeps it, because a graph may
//! outlive the monitor that saw its capture.

use std::mem;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use monitor_vendor::lock;
use rustc_hash::FxHashMap;

use crate::ranges::Range;

/// The bounds of one generation.
const MAX_NODES: usize = 200_000;
const MAX_NAME_BYTES: usize = 4 << 20;

/// Ranges by node id. A node's records may come after its graph is destroyed, so nodes are dropped
/// by age: when `recent` is full it replaces `older`, and a node that is used moves back to
/// `recent`.
#[derive(Default)]
pub(super) struct Nodes {
    recent: FxHashMap<u64, Arc<Range>>,
    older: FxHashMap<u64, Arc<Range>>,
    name_bytes: usize,
    /// The address of the range that was last counted, which the next node is likely to share.
    counted: usize,
}

/// Locks the nodes. Never hold the lock while calling CUPTI, whose callbacks take it.
pub(super) fn all() -> MutexGuard<'static, Nodes> {
    static NODES: LazyLock<Mutex<Nodes>> = LazyLock::new(Mutex::default);
    lock(&NODES)
}

impl Nodes {
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    pub(super) fn set(&mut self, node: u64, range: Option<Arc<Range>>) {
        self.older.remove(&node);
        let Some(range) = range else {
            self.recent.remove(&node);
            return;
        };
        if self.recent.len() >= MAX_NODES || self.name_bytes >= MAX_NAME_BYTES {
            *self = Self {
                older: mem::take(&mut self.recent),
                ..Self::default()
            };
        }
        let address = Arc::as_ptr(&range).addr();
        if self.counted != address {
            self.counted = address;
            self.name_bytes += range.name.len();
        }
        self.recent.insert(node, range);
    }

    pub(super) fn get(&mut self, node: u64) -> Option<Arc<Range>> {
        if let Some(range) = self.recent.get(&node) {
            return Some(range.clone());
        }
        let range = self.older.get(&node).cloned()?;
        self.set(node, Some(range.clone()));
        Some(range)
    }
}
