//! The range and the Python stack in which each node of a graph was captured. The hook keeps them,
//! because a graph may outlive the monitor that saw its capture.

use std::mem;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use monitor_vendor::lock;
use rustc_hash::FxHashMap;

use crate::python::{self, Stack};
use crate::ranges::{self, Range};

/// The bounds of one generation.
const MAX_NODES: usize = 200_000;
const MAX_NAME_BYTES: usize = 4 << 20;

/// Where a node was captured.
#[derive(Clone, Default)]
pub(super) struct Source {
    pub(super) range: Option<Arc<Range>>,
    pub(super) stack: Option<&'static Stack>,
}

impl Source {
    pub(super) fn of_this_thread() -> Option<Self> {
        let origin = python::origin();
        let range = ranges::of(origin);
        let stack = origin.and_then(|origin| origin.stack);
        (range.is_some() || stack.is_some()).then_some(Self { range, stack })
    }
}

/// Sources by node id. A node's records may come after its graph is destroyed, so nodes are dropped
/// by age: when `recent` is full it replaces `older`, and a node that is used moves back to
/// `recent`.
#[derive(Default)]
pub(super) struct Nodes {
    recent: FxHashMap<u64, Source>,
    older: FxHashMap<u64, Source>,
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

    pub(super) fn set(&mut self, node: u64, source: Option<Source>) {
        self.older.remove(&node);
        let Some(source) = source else {
            self.recent.remove(&node);
            return;
        };
        if self.recent.len() >= MAX_NODES || self.name_bytes >= MAX_NAME_BYTES {
            *self = Self {
                older: mem::take(&mut self.recent),
                ..Self::default()
            };
        }
        if let Some(range) = &source.range
            && self.counted != Arc::as_ptr(range).addr()
        {
            self.counted = Arc::as_ptr(range).addr();
            self.name_bytes += range.name.len();
        }
        self.recent.insert(node, source);
    }

    pub(super) fn get(&mut self, node: u64) -> Option<Source> {
        if let Some(source) = self.recent.get(&node) {
            return Some(source.clone());
        }
        let source = self.older.get(&node).cloned()?;
        self.set(node, Some(source.clone()));
        Some(source)
    }
}
