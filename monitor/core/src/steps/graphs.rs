//! Says which launches of graphs begin a step. A step may be a chain of graphs that always follow each
//! other, and a server picks one of several graphs for each step.

use rustc_hash::FxHashMap;

const MAX_GRAPHS: usize = 8192;

#[derive(Debug)]
struct Graph {
    /// The graph that has come before it each time, if one has.
    follows: Option<u32>,
    /// The step that it was last in.
    step: u64,
}

#[derive(Debug, Default)]
pub(super) struct Graphs {
    known: FxHashMap<u32, Graph>,
    /// The last graph, and when it was launched.
    last: Option<(u32, i64)>,
    step: u64,
    /// How many graphs this step has had, and the one before.
    lengths: (u32, u32),
}

impl Graphs {
    /// Takes a piece of a graph's work, and returns whether a step begins with it.
    #[inline]
    pub(super) fn begins_step(&mut self, graph: u32, launched: i64) -> bool {
        if self.last.is_some_and(|(_, time)| launched <= time) {
            return false;
        }
        let previous = self.last.replace((graph, launched)).map(|(graph, _)| graph);
        if self.known.len() >= MAX_GRAPHS {
            self.known.clear();
        }
        // Among steps of one graph each, a new graph is likely a step too.
        let is_alone = self.lengths == (1, 1) && !self.known.contains_key(&graph);
        let known = self.known.entry(graph).or_insert(Graph {
            follows: previous,
            step: 0,
        });
        if known.follows != previous || known.step == self.step {
            known.follows = None;
        }
        let begins = is_alone || known.follows.is_none();
        if begins {
            self.step += 1;
            self.lengths = (0, self.lengths.0);
        }
        known.step = self.step;
        self.lengths.0 = self.lengths.0.saturating_add(1);
        begins
    }

    pub(super) fn bytes(&self) -> usize {
        self.known.capacity() * size_of::<(u32, Graph)>()
    }
}
