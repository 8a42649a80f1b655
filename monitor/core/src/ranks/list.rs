//! A set of ranks, which is short to hold and to print however many it has.

use std::fmt;

use serde::{Deserialize, Serialize};

/// So many stretches are printed, and the rest are counted.
const MOST_PRINTED: usize = 8;

/// Ranks, as stretches from a first to a last.
///
/// ```
/// use monitor_core::ranks::RankList;
///
/// let present = RankList::new([3, 0, 1]);
/// assert_eq!(present.to_string(), "ranks 0, 1 and 3");
/// assert_eq!(present.others_below(512).to_string(), "ranks 2 and 4 to 511");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankList(Vec<(i64, i64)>);

impl RankList {
    /// The ranks may come in any order, and more than once.
    pub fn new(ranks: impl IntoIterator<Item = i64>) -> Self {
        let mut ranks: Vec<_> = ranks.into_iter().collect();
        ranks.sort_unstable();
        let mut stretches = Vec::<(i64, i64)>::new();
        for rank in ranks {
            match stretches.last_mut() {
                Some((_, last)) if rank <= last.saturating_add(1) => *last = rank,
                _ => stretches.push((rank, rank)),
            }
        }
        Self(stretches)
    }

    /// The ranks of a job of this size that are not in the list.
    #[must_use]
    pub fn others_below(&self, size: i64) -> Self {
        let mut others = Vec::new();
        let mut next = 0;
        for &(first, last) in self.0.iter().take_while(|(first, _)| *first < size) {
            if next < first {
                others.push((next, first - 1));
            }
            next = next.max(last.saturating_add(1));
        }
        if next < size {
            others.push((next, size - 1));
        }
        Self(others)
    }

    /// How many ranks it has.
    pub fn count(&self) -> u64 {
        self.0.iter().fold(0_u64, |sum, (first, last)| {
            sum.saturating_add(last.abs_diff(*first)).saturating_add(1)
        })
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Its ranks, in order.
    pub fn ranks(&self) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(|(first, last)| *first..=*last)
    }
}

impl fmt::Display for RankList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (printed, rest) = self.0.split_at(self.0.len().min(MOST_PRINTED));
        let mut parts = Vec::new();
        for &(first, last) in printed {
            if last.abs_diff(first) < 4 {
                parts.extend((first..=last).map(|rank| rank.to_string()));
            } else {
                parts.push(format!("{first} to {last}"));
            }
        }
        if !rest.is_empty() {
            parts.push(format!("{} more", Self(rest.to_vec()).count()));
        }
        match parts.split_last() {
            None => write!(formatter, "no rank"),
            Some((only, [])) if self.count() == 1 => write!(formatter, "rank {only}"),
            Some((only, [])) => write!(formatter, "ranks {only}"),
            Some((last, others)) => write!(formatter, "ranks {} and {last}", others.join(", ")),
        }
    }
}
