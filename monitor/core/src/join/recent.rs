//! A map that forgets what has not been used for long, and so stays within a bound.

use std::mem;

use rustc_hash::FxHashMap;

use super::memory::map_bytes;

/// The entries are in two generations. Once the weights of the newer add up to `LIMIT`, the older
/// is dropped.
#[derive(Debug)]
pub(super) struct Recent<V, const LIMIT: usize> {
    /// Each value with its weight.
    newer: FxHashMap<u64, (V, usize)>,
    older: FxHashMap<u64, (V, usize)>,
    weight: usize,
    /// The weight of `older` when it was `newer`.
    older_weight: usize,
}

impl<V, const LIMIT: usize> Default for Recent<V, LIMIT> {
    fn default() -> Self {
        Self {
            newer: FxHashMap::default(),
            older: FxHashMap::default(),
            weight: 0,
            older_weight: 0,
        }
    }
}

impl<V, const LIMIT: usize> Recent<V, LIMIT> {
    pub(super) fn insert(&mut self, key: u64, value: V, weight: usize) {
        if self.weight >= LIMIT {
            self.older = mem::take(&mut self.newer);
            self.older_weight = mem::take(&mut self.weight);
        }
        self.weight += weight;
        self.newer.insert(key, (value, weight));
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<V> {
        let older = self.older.remove(&key);
        let newer = self.newer.remove(&key);
        if let Some((_, weight)) = &newer {
            self.weight -= weight;
        }
        newer.or(older).map(|(value, _)| value)
    }

    /// The bytes of its tables, and at most of its values if those are weighed in bytes.
    pub(super) fn bytes(&self) -> usize {
        map_bytes(&self.newer) + map_bytes(&self.older) + self.weight + self.older_weight
    }

    /// The value, without counting as a use.
    pub(super) fn peek(&self, key: u64) -> Option<&V> {
        self.newer
            .get(&key)
            .or_else(|| self.older.get(&key))
            .map(|(value, _)| value)
    }

    #[inline]
    pub(super) fn get(&mut self, key: u64) -> Option<&mut V> {
        if !self.older.is_empty()
            && !self.newer.contains_key(&key)
            && let Some((value, weight)) = self.older.remove(&key)
        {
            self.insert(key, value, weight);
        }
        self.newer.get_mut(&key).map(|(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_used_outlives_any_number_that_are_not() {
        let mut recent = Recent::<u64, 10>::default();
        recent.insert(0, 7, 1);
        for key in 1..1000 {
            recent.insert(key, key, 1);
            assert_eq!(recent.get(0), Some(&mut 7));
        }
        assert!(recent.newer.len() + recent.older.len() <= 20);
        assert_eq!(recent.peek(1), None);
    }
}
