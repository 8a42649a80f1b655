//! Finds the period of a job that repeats a sequence of work, and says nothing else of its steps.
//!
//! Work that runs once in each step comes at equal distances. One such kernel or copy is the anchor, and
//! each of its runs begins a step.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::split::Cut;

const MAX_HISTORY: usize = 1 << 14;
/// So many pieces are passed over after a full history that had no period.
const REST: usize = 4 * MAX_HISTORY;
const SEARCH_EVERY_NS: i64 = 3_000_000_000;
const LEAST_RUNS: usize = 5;
/// A faster loop is within some step, or has none.
const LEAST_STEP_NS: i64 = 1_000_000;
/// The percentage of an anchor's distances that must be equal.
const LEAST_REGULAR: usize = 85;
/// A long period is the step if it has this many kinds of work of its own, as a model has besides its
/// layers. With fewer, it is something that the job does every few steps.
const LEAST_KINDS: usize = 3;

/// A piece of work, and the cut at its start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub(super) name: u64,
    pub(super) is_kernel: bool,
    pub(super) cut: Cut,
}

#[derive(Clone, Copy, Debug)]
struct Anchor {
    name: u64,
    distance: u64,
}

#[derive(Debug, Default)]
pub(super) struct Period {
    history: Vec<Token>,
    next_search: i64,
    resting: usize,
    anchor: Option<Anchor>,
    /// The start of the step that is under way.
    open: Option<Cut>,
}

impl Period {
    /// Takes the next piece, and passes the steps that it completes to `each`. No period is looked for
    /// before `not_before`.
    #[inline]
    pub(super) fn add(&mut self, token: Token, not_before: i64, mut each: impl FnMut(Cut, Cut)) {
        if self.anchor.is_some() {
            return self.follow(token, &mut each);
        }
        if self.resting > 0 {
            self.resting -= 1;
            return;
        }
        let time = token.cut.time;
        if self.history.is_empty() {
            self.next_search = time + SEARCH_EVERY_NS;
        }
        self.history.push(token);
        let is_full = self.history.len() >= MAX_HISTORY;
        if time >= not_before && (is_full || time >= self.next_search) {
            self.next_search = time + SEARCH_EVERY_NS;
            self.search(&mut each);
        }
        if is_full && self.anchor.is_none() {
            self.history = Vec::new();
            self.resting = REST;
        }
    }

    /// Passes on the last steps. `end` is the end of all work.
    pub(super) fn finish(mut self, end: Cut, mut each: impl FnMut(Cut, Cut)) {
        if self.anchor.is_none() {
            self.search(&mut each);
        }
        self.close(end, &mut each);
    }

    fn search(&mut self, each: &mut impl FnMut(Cut, Cut)) {
        self.anchor = anchor_of(&self.history);
        if self.anchor.is_some() {
            for token in std::mem::take(&mut self.history) {
                self.follow(token, each);
            }
        }
    }

    #[inline]
    fn follow(&mut self, token: Token, each: &mut impl FnMut(Cut, Cut)) {
        let Some(anchor) = self.anchor else { return };
        if token.name == anchor.name {
            self.close(token.cut, each);
            self.open = Some(token.cut);
        } else if self
            .open
            .is_some_and(|open| token.cut.works - open.works > 8 * anchor.distance + 64)
        {
            *self = Self::default();
        }
    }

    fn close(&mut self, end: Cut, each: &mut impl FnMut(Cut, Cut)) {
        if let Some((start, anchor)) = self.open.take().zip(self.anchor)
            && 2 * (end.works - start.works) >= anchor.distance
        {
            each(start, end);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.history.capacity() * size_of::<Token>()
    }
}

fn anchor_of(history: &[Token]) -> Option<Anchor> {
    let mut runs = FxHashMap::<u64, Vec<usize>>::default();
    for (index, token) in history.iter().enumerate() {
        runs.entry(token.name).or_default().push(index);
    }
    // For each distance, the first run of each name that keeps to it.
    let mut groups = BTreeMap::<usize, Vec<usize>>::new();
    for indices in runs.values().filter(|it| it.len() >= LEAST_RUNS) {
        let (first, last) = (indices[0], indices[indices.len() - 1]);
        let mut distances: Vec<_> = indices.windows(2).map(|it| it[1] - it[0]).collect();
        let count = distances.len();
        let distance = *distances.select_nth_unstable(count / 2).1;
        let regular = distances.iter().filter(|it| **it == distance).count();
        if 100 * regular >= LEAST_REGULAR * count
            && last - first >= history.len() / 2
            && history[last].cut.time - history[first].cut.time >= LEAST_STEP_NS * count as i64
        {
            groups.entry(distance).or_default().push(first);
        }
    }
    groups.retain(|_, firsts| firsts.iter().any(|index| history[*index].is_kernel));
    let (distance, firsts) = groups
        .iter()
        .max_by_key(|(distance, firsts)| (firsts.len().min(LEAST_KINDS), **distance))?;
    Some(Anchor {
        name: history[*firsts.iter().min()?].name,
        distance: *distance as u64,
    })
}
