//! The operations that have been captured into graphs. NCCL says nothing when they are replayed.

use rustc_hash::FxHashMap;

use super::communicators::Request;
use crate::notices;

/// Past this many in all, those so far are forgotten. Their kernels are then matched by name.
const MAX_OPERATIONS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(super) struct Captured {
    pub(super) request: Request,
    pub(super) node: u64,
}

#[derive(Default)]
pub(super) struct Graphs {
    /// By handle, in the order of capture.
    sources: FxHashMap<usize, Vec<Captured>>,
    executables: FxHashMap<usize, Vec<Captured>>,
    /// The latest clone of each node of the sources. Instantiation clones every node, and it is
    /// the clones that run.
    clones: FxHashMap<u64, u64>,
    operations: usize,
}

impl Graphs {
    pub(super) fn add(&mut self, graph: usize, captured: Captured) {
        self.make_room();
        self.operations += 1;
        self.clones.insert(captured.node, captured.node);
        self.sources.entry(graph).or_default().push(captured);
    }

    pub(super) fn forget(&mut self, graph: usize) {
        for captured in self.sources.remove(&graph).unwrap_or_default() {
            self.clones.remove(&captured.node);
            self.operations -= 1;
        }
    }

    pub(super) fn note_clone(&mut self, original: u64, clone: u64) {
        if let Some(latest) = self.clones.get_mut(&original) {
            *latest = clone;
        }
    }

    pub(super) fn instantiate(&mut self, executable: usize, graph: usize) {
        if let Some(old) = self.executables.remove(&executable) {
            self.operations -= old.len();
        }
        let Some(mut operations) = self.sources.get(&graph).cloned() else {
            return;
        };
        for captured in &mut operations {
            captured.node = self.clones.get(&captured.node).copied().unwrap_or(0);
        }
        self.make_room();
        self.operations += operations.len();
        self.executables.insert(executable, operations);
    }

    pub(super) fn operations_of(&self, executable: usize) -> &[Captured] {
        self.executables.get(&executable).map_or(&[], Vec::as_slice)
    }

    fn make_room(&mut self) {
        if self.operations >= MAX_OPERATIONS {
            notices::warn(
                "the process has too many collectives in graphs, so some lose their communicator",
            );
            *self = Self::default();
        }
    }
}
