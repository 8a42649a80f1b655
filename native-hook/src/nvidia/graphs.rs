//! The kernels of each graph, in the order of their capture. They let the monitor name a node that
//! hangs.

use std::num::NonZeroU64;
use std::ptr;
use std::sync::{LazyLock, Mutex, MutexGuard};

use monitor_vendor::lock;
use monitor_wire::record::{GraphNodes, MAX_GRAPH_NODES, Record};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use crate::link::{self, Link};

/// Past this many nodes in all, the graphs so far are forgotten.
const MAX_NODES: usize = 1 << 20;
const NODES_PER_RECORD: usize = 2048;

struct Executable {
    /// Unlike its handle, this is never used again.
    number: NonZeroU64,
    nodes: Vec<u64>,
    told: Option<&'static Link>,
}

/// The graphs and their executables, by handle. A node is its symbol's key, or 0 if it is a
/// transfer or has no known name.
#[derive(Default)]
pub(super) struct Graphs {
    sources: FxHashMap<usize, Vec<u64>>,
    executables: FxHashMap<usize, Executable>,
    nodes: usize,
    instantiated: u64,
}

/// Locks the graphs. Never hold the lock while calling CUPTI, whose callbacks take it.
pub(super) fn all() -> MutexGuard<'static, Graphs> {
    static GRAPHS: LazyLock<Mutex<Graphs>> = LazyLock::new(Mutex::default);
    lock(&GRAPHS)
}

impl Graphs {
    /// Starts a graph, whose handle may have been another's.
    pub(super) fn create(&mut self, graph: usize) {
        self.make_room();
        self.nodes += 1;
        if let Some(old) = self.sources.insert(graph, Vec::new()) {
            self.nodes -= old.len() + 1;
        }
    }

    pub(super) fn add_node(&mut self, graph: usize, symbol: Option<NonZeroU64>) {
        if let Some(nodes) = self
            .sources
            .get_mut(&graph)
            .filter(|nodes| nodes.len() <= MAX_GRAPH_NODES)
        {
            nodes.push(symbol.map_or(0, NonZeroU64::get));
            self.nodes += 1;
        }
    }

    pub(super) fn instantiate(&mut self, executable: usize, graph: usize) {
        if let Some(old) = self.executables.remove(&executable) {
            self.nodes -= old.nodes.len();
        }
        let known = self
            .sources
            .get(&graph)
            .filter(|nodes| (1..=MAX_GRAPH_NODES).contains(&nodes.len()));
        let Some(nodes) = known.cloned() else { return };
        self.make_room();
        self.nodes += nodes.len();
        let number = NonZeroU64::MIN.saturating_add(self.instantiated);
        self.instantiated += 1;
        self.executables.insert(
            executable,
            Executable {
                number,
                nodes,
                told: None,
            },
        );
    }

    /// The number of a graph that is being launched. The current monitor is told its nodes once.
    pub(super) fn announce(&mut self, executable: usize) -> Option<NonZeroU64> {
        let link = link::current()?;
        let graph = self.executables.get_mut(&executable)?;
        if !graph.told.is_some_and(|told| ptr::eq(told, link)) {
            for (index, nodes) in graph.nodes.chunks(NODES_PER_RECORD).enumerate() {
                let record = GraphNodes {
                    graph: graph.number.get(),
                    first: (index * NODES_PER_RECORD) as u64,
                };
                if !record.push(&link.ring, nodes.as_bytes()) {
                    return None;
                }
            }
            graph.told = Some(link);
        }
        Some(graph.number)
    }

    pub(super) fn forget(&mut self) {
        *self = Self {
            instantiated: self.instantiated,
            ..Self::default()
        };
    }

    fn make_room(&mut self) {
        if self.nodes > MAX_NODES {
            self.forget();
        }
    }
}
