//! What is known of a process's kernels before they finish: their names, their graphs and their
//! usual length.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use monitor_wire::record::MAX_GRAPH_NODES;

use super::recent::Recent;
use crate::decode::{Symbol, kernel_name};
use crate::name::{Category, Name};

/// What an entry of a map takes besides its text.
const ENTRY_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Kernels {
    /// By key, weighed in bytes.
    symbols: Recent<Symbol, { 8 << 20 }>,
    /// The keys of each graph's nodes, by its number, weighed in bytes.
    graphs: Recent<Vec<u64>, { 8 << 20 }>,
    /// The last two durations, by the hash of the name.
    durations: Recent<[Option<i64>; 2], { 1 << 14 }>,
}

impl Kernels {
    pub(super) fn define(&mut self, key: u64, symbol: Symbol) {
        let bytes = match &symbol {
            Symbol::Mangled(bytes) => bytes.len(),
            Symbol::Decoded(name) => name.full.len(),
        };
        self.symbols.remove(key);
        self.symbols.insert(key, symbol, bytes + ENTRY_BYTES);
    }

    pub(super) fn bytes(&self) -> usize {
        self.symbols.bytes() + self.graphs.bytes() + self.durations.bytes()
    }

    /// Takes the nodes of a graph from `first` on. They must follow those that it has.
    pub(super) fn add_nodes(&mut self, graph: u64, first: u64, keys: &[u64]) {
        let mut nodes = self
            .graphs
            .remove(graph)
            .filter(|_| first > 0)
            .unwrap_or_default();
        if nodes.len() as u64 == first && nodes.len() + keys.len() <= MAX_GRAPH_NODES {
            nodes.extend(keys);
            let bytes = size_of_val(&nodes[..]) + ENTRY_BYTES;
            self.graphs.insert(graph, nodes, bytes);
        }
    }

    pub(super) fn nodes(&self, graph: Option<NonZeroU64>) -> Option<&[u64]> {
        self.graphs.peek(graph?.get()).map(Vec::as_slice)
    }

    /// Keeps a graph from being forgotten.
    pub(super) fn note_replay(&mut self, graph: NonZeroU64) {
        self.graphs.get(graph.get());
    }

    pub(super) fn name(&mut self, key: u64) -> Option<Arc<Name>> {
        let symbol = self.symbols.get(key)?;
        let name = match symbol {
            Symbol::Mangled(bytes) => Arc::new(kernel_name(bytes)),
            Symbol::Decoded(name) => name.clone(),
        };
        *symbol = Symbol::Decoded(name.clone());
        Some(name)
    }

    #[inline]
    pub(super) fn note_duration(&mut self, name: &Name, duration_ns: i64) {
        match self.durations.get(name.key()) {
            Some(last) => *last = [Some(duration_ns), last[0]],
            None => self
                .durations
                .insert(name.key(), [Some(duration_ns), None], 1),
        }
    }

    pub(super) fn has_finished(&self, name: &Name) -> bool {
        self.durations.peek(name.key()).is_some()
    }

    /// The shorter of its last two runs, so that one stall does not hide the next. A collective has
    /// no usual length, since it lasts for as long as it waits.
    pub(super) fn usual_duration(&self, name: &Name) -> Duration {
        match self.durations.peek(name.key()) {
            Some([Some(last), Some(before)]) if name.category != Category::Collective => {
                Duration::from_nanos(*last.min(before) as u64)
            }
            _ => Duration::ZERO,
        }
    }
}
