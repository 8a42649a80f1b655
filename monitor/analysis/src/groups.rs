//! Sums by name, for a bounded number of names.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use monitor_core::name::without_memory;
use rustc_hash::FxHashMap;

/// Each may hold 35 kB of distinct durations.
const MAX_GROUPS: usize = 8000;
/// Stands for all names past the bound.
const OTHERS: &str = "(others)";
/// Stands for a null.
pub(crate) const UNNAMED: &str = "(unnamed)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Group(u32);

#[derive(Default)]
pub(crate) struct Groups<T> {
    by_name: FxHashMap<Arc<str>, Group>,
    all: Vec<(Arc<str>, T)>,
}

impl<T: Default> Groups<T> {
    pub(crate) fn of(&mut self, name: &str) -> Group {
        let name = if self.all.len() < MAX_GROUPS || self.by_name.contains_key(name) {
            name
        } else {
            OTHERS
        };
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let (name, group) = (Arc::<str>::from(name), Group(self.all.len() as u32));
            self.all.push((name.clone(), T::default()));
            self.by_name.insert(name, group);
            group
        })
    }

    /// The group of a range. PyTorch numbers each instance of an operator, which would make each a group.
    pub(crate) fn of_range(&mut self, name: &str) -> Group {
        let numbered = [", seq = ", ", op_id = "]
            .iter()
            .filter_map(|suffix| name.find(suffix))
            .min();
        self.of(&name[..numbered.unwrap_or(name.len())])
    }

    /// The group of a label. Copies of one direction are one, whatever their memory.
    pub(crate) fn of_label(&mut self, label: &str) -> Group {
        self.of(without_memory(label))
    }

    pub(crate) fn name(&self, group: Group) -> &Arc<str> {
        &self.all[group.0 as usize].0
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        self.by_name.get(name).map(|group| &self[*group])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.all.iter().map(|(name, sums)| (&**name, sums))
    }
}

impl<T> Index<Group> for Groups<T> {
    type Output = T;

    fn index(&self, group: Group) -> &T {
        &self.all[group.0 as usize].1
    }
}

impl<T> IndexMut<Group> for Groups<T> {
    fn index_mut(&mut self, group: Group) -> &mut T {
        &mut self.all[group.0 as usize].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_ranges_are_one_group_and_names_past_the_bound_another() {
        let mut groups = Groups::<u64>::default();
        assert_eq!(
            groups.of_range("aten::mm, seq = 1, op_id = 7"),
            groups.of_range("aten::mm, op_id = 8")
        );
        for number in 0..MAX_GROUPS + 4 {
            let group = groups.of(&number.to_string());
            groups[group] += 1;
        }
        assert_eq!(groups.iter().last(), Some((OTHERS, &5)));
    }
}
