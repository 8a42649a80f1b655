//! Sends each name once, and a small id for it from then on.

use std::sync::{LazyLock, Mutex, MutexGuard};

use monitor_wire::record::{MAX_NAME_BYTES, MAX_NAMES, MAX_TOTAL_NAME_BYTES, Name, Record};
use monitor_wire::ring::Writer;
use rustc_hash::FxHashMap;

use crate::link::Link;

/// The names that one ring has carried. They are keyed by their text: vendors reuse addresses.
#[derive(Default)]
pub(crate) struct Names {
    link: Option<&'static Link>,
    ids: FxHashMap<Box<[u8]>, u32>,
    bytes: usize,
}

/// The names of `link`. An id is good only while this is held.
pub(crate) fn of(link: &'static Link) -> MutexGuard<'static, Names> {
    static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);
    let mut names = crate::lock(&NAMES);
    if !names.link.is_some_and(|known| std::ptr::eq(known, link)) {
        *names = Names {
            link: Some(link),
            ..Names::default()
        };
    }
    names
}

impl Names {
    /// Starts again now if need be, so that the next `count` ids are good together.
    pub(crate) fn make_room(&mut self, count: usize) {
        if self.ids.len() + count > MAX_NAMES as usize
            || self.bytes + count * MAX_NAME_BYTES > MAX_TOTAL_NAME_BYTES
        {
            *self = Self {
                link: self.link,
                ..Self::default()
            };
        }
    }

    /// The id of `name`, or `None` if it is new and the ring is full. [`Self::make_room`] comes first.
    pub(crate) fn id(&mut self, ring: &Writer, name: &[u8]) -> Option<u32> {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        if let Some(id) = self.ids.get(name) {
            return Some(*id);
        }
        let id = self.ids.len() as u32 + 1;
        (Name { id: id.into() }).push(ring, name).then(|| {
            self.ids.insert(name.into(), id);
            self.bytes += name.len();
            id
        })
    }
}
