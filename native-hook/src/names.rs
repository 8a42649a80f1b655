//! Sends each name once, and a small id for it from then on.

use std::sync::{LazyLock, Mutex, MutexGuard};

use monitor_vendor::lock;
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

/// Locks the names that `link` has carried. An id is valid only while the lock is held.
pub(crate) fn of(link: &'static Link) -> MutexGuard<'static, Names> {
    static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);
    let mut names = lock(&NAMES);
    if !names.link.is_some_and(|known| std::ptr::eq(known, link)) {
        *names = Names {
            link: Some(link),
            ..Names::default()
        };
    }
    names
}

impl Names {
    /// The link that they were sent through.
    pub(crate) fn link(&self) -> Option<&'static Link> {
        self.link
    }

    /// Forgets all names if `count` more might not fit, so that the next `count` ids are valid
    /// together.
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

    /// The id of `name`, or `None` if it is new and the ring is full. [`Self::make_room`] comes
    /// first.
    pub(crate) fn id(&mut self, ring: &Writer, name: &[u8]) -> Option<u32> {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        if let Some(id) = self.ids.get(name) {
            return Some(*id);
        }
        let id = self.ids.len() as u32 + 1;
        let record = Name { id: id.into() };
        if !record.push(ring, name) {
            return None;
        }
        self.ids.insert(name.into(), id);
        self.bytes += name.len();
        Some(id)
    }
}
