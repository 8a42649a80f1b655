//! Keeps a value for each distinct name, and bounds the number of names so that memory is bounded.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use monitor_core::name::without_memory;
use rustc_hash::FxHashMap;

/// A group may hold a histogram of 35 kB.
const MAX_GROUPS: usize = 8000;
/// The group of all names that come after the bound is reached.
const OTHERS: &str = "(others)";
/// The name of a row whose name is null.
pub(crate) const UNNAMED: &str = "(unnamed)";

/// The index of a name in its [`Groups`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Group(u32);

#[derive(Default)]
pub(crate) struct Groups<T> {
    by_name: FxHashMap<Arc<str>, Group>,
    all: Vec<(Arc<str>, T)>,
}

impl<T: Default> Groups<T> {
    /// The group of a name. It is made if it is new.
    pub(crate) fn of(&mut self, name: &str) -> Group {
        let name = if self.all.len() < MAX_GROUPS || self.by_name.contains_key(name) {
            name
        } else {
            OTHERS
        };
        if let Some(group) = self.by_name.get(name) {
            return *group;
        }
        let name = Arc::<str>::from(name);
        let group = Group(self.all.len() as u32);
        self.all.push((name.clone(), T::default()));
        self.by_name.insert(name, group);
        group
    }

    /// The group of a range. PyTorch appends a number to each instance of an operator. It is
    /// dropped, or every instance would be a group of its own.
    pub(crate) fn of_range(&mut self, name: &str) -> Group {
        let numbered = [", seq = ", ", op_id = "]
            .iter()
            .filter_map(|suffix| name.find(suffix))
            .min();
        self.of(&name[..numbered.unwrap_or(name.len())])
    }

    /// The group of a label. Copies in one direction share a group, whatever their memory.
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
