//! The calls that work may still be joined to. They expire by age and number, never at the first match.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use monitor_wire::api::Class;
use slab::Slab;

use super::{PATIENCE, runs_on_its_stream};
use crate::ids::{BootTime, CallId};
use crate::name::Name;
use crate::rows::{Activity, Caller};

/// Past this many, the longest unused go first.
pub(super) const MAX_ORIGINS: usize = 400_000;
/// For work that has not come: a kernel may hang for long and still end. Also for a graph's later nodes.
const LONG_LIFE: Duration = Duration::from_hours(1);
/// For the further records of a copy or memset that has had its first.
const TRANSFER_LIFE: Duration = Duration::from_secs(30);
/// For a call that is not expected to make work. On AMD an allocation or a module load can.
const OTHER_LIFE: Duration = Duration::from_secs(2);
/// A vendor's id that comes again after this long has wrapped around.
const WRAP_AGE: Duration = Duration::from_mins(1);

type IdMap<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<Neighbourly>>;

/// Keeps runs of 16 ids together in a table. Ids come in order, and scattering each would miss the cache each time.
#[derive(Default)]
struct Neighbourly(u64);

impl Hasher for Neighbourly {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes
            .iter()
            .fold(self.0, |id, byte| id << 8 | u64::from(*byte));
    }

    fn write_u32(&mut self, id: u32) {
        self.0 = id.into();
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = id;
    }

    fn finish(&self) -> u64 {
        // The low bits choose the place, and the top seven tell the entries of a group apart.
        let (run, member) = (
            (self.0 >> 4)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(26),
            self.0 & 15,
        );
        (run & !15 | member) ^ member << 60
    }
}

/// What is known under one correlation id.
#[derive(Debug)]
pub(super) struct Origin {
    pub(super) caller: Option<Caller>,
    pub(super) range: Option<Arc<Name>>,
    pub(super) returned: Option<(BootTime, i32)>,
    pub(super) vendor_id: Option<NonZeroU32>,
    pub(super) stream_handle: Option<u64>,
    /// The ordinal and stream of its first work.
    pub(super) device: Option<u32>,
    pub(super) stream: Option<u32>,
    pub(super) captured: bool,
    /// How many records of its work have come.
    pub(super) records: u32,
    /// The key of the kernel, or the number of the graph, that it launched.
    pub(super) subject: Option<NonZeroU64>,
    /// Its row of `calls` is still being held.
    pub(super) unwritten: bool,
    used: BootTime,
}

#[derive(Debug)]
struct Alias {
    /// None if two calls claim the vendor's id. A wrong id is worse than none.
    id: Option<CallId>,
    made: BootTime,
}

pub(super) enum Lookup<'a> {
    Found(CallId, &'a mut Origin),
    NotYet,
    Never,
}

#[derive(Debug, Default)]
pub(super) struct Origins {
    /// Apart from their index, because a table under steady turnover is mostly empty.
    all: Slab<(CallId, Origin)>,
    by_id: IdMap<CallId, usize>,
    aliases: IdMap<NonZeroU32, Alias>,
}

impl Origin {
    #[inline]
    pub(super) fn note_work(&mut self, row: &Activity, now: Option<BootTime>) {
        if !self.has_work() {
            self.device = row.device;
            self.stream = self.stream.or(row
                .stream
                .filter(|_| self.class().is_some_and(runs_on_its_stream)));
        }
        self.records = self.records.saturating_add(1);
        self.used = now.unwrap_or(self.used);
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.records > 0
    }

    /// The key of the kernel that it launched.
    pub(super) fn kernel(&self) -> Option<u64> {
        self.subject
            .filter(|_| self.class() == Some(Class::Launch))
            .map(NonZeroU64::get)
    }

    #[inline]
    pub(super) fn class(&self) -> Option<Class> {
        self.caller.map(|caller| caller.api.api().class)
    }

    #[inline]
    pub(super) fn in_flight(&self) -> bool {
        let runs = !self.captured && self.returned.is_none_or(|(_, result)| result == 0);
        runs && self.class().is_some_and(|class| {
            class.enqueues() && (!self.has_work() || class == Class::GraphLaunch)
        })
    }

    #[inline]
    fn life(&self) -> Duration {
        if self.unwritten {
            return LONG_LIFE;
        }
        match self.class() {
            _ if self.in_flight() => LONG_LIFE,
            None => 3 * PATIENCE,
            Some(Class::Copy | Class::Memset) => TRANSFER_LIFE,
            // One more step.
            Some(Class::Launch) if self.has_work() => Duration::ZERO,
            Some(_) => OTHER_LIFE,
        }
    }
}

impl Origins {
    #[inline]
    pub(super) fn entry(&mut self, id: CallId, now: BootTime) -> &mut Origin {
        let new = || Origin {
            caller: None,
            range: None,
            returned: None,
            vendor_id: None,
            stream_handle: None,
            device: None,
            stream: None,
            captured: false,
            records: 0,
            subject: None,
            unwritten: false,
            used: now,
        };
        let place = *self
            .by_id
            .entry(id)
            .or_insert_with(|| self.all.insert((id, new())));
        &mut self.all[place].1
    }

    #[inline]
    pub(super) fn get(&mut self, id: CallId) -> Option<&mut Origin> {
        Some(&mut self.all[*self.by_id.get(&id)?].1)
    }

    #[inline]
    pub(super) fn alias(&mut self, vendor_id: NonZeroU32, id: CallId, now: BootTime) {
        let fresh = Alias {
            id: Some(id),
            made: now,
        };
        match self.aliases.entry(vendor_id) {
            Entry::Occupied(old) if old.get().id == Some(id) => {}
            Entry::Occupied(mut old) if now.since(old.get().made) < WRAP_AGE => {
                old.get_mut().id = None
            }
            entry => drop(entry.insert_entry(fresh)),
        }
    }

    #[inline]
    pub(super) fn lookup(&mut self, row: &Activity) -> Lookup<'_> {
        if let Some(id) = row.id {
            return self
                .get(id)
                .map_or(Lookup::NotYet, |origin| Lookup::Found(id, origin));
        }
        let Some(vendor_id) = row.vendor_id else {
            return Lookup::Never;
        };
        let Some(alias) = self.aliases.get(&vendor_id) else {
            return Lookup::NotYet;
        };
        let id = alias.id;
        id.and_then(|id| Some(Lookup::Found(id, self.get(id)?)))
            .unwrap_or(Lookup::Never)
    }

    pub(super) fn peek(&self, id: CallId) -> Option<&Origin> {
        Some(&self.all[*self.by_id.get(&id)?].1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (CallId, &Origin)> {
        self.all.iter().map(|(_, (id, origin))| (*id, origin))
    }

    pub(super) fn expire(&mut self, now: BootTime) {
        self.remove(|_, origin| now.since(origin.used) > origin.life());
        if self.by_id.len() > MAX_ORIGINS {
            // Those whose work has come go before any that still waits.
            let rank = |id: &CallId, origin: &Origin| {
                (origin.unwritten || !origin.has_work(), origin.used, *id)
            };
            let mut ranks: Vec<_> = self
                .all
                .iter()
                .map(|(_, (id, origin))| rank(id, origin))
                .collect();
            let cutoff = *ranks
                .select_nth_unstable(self.by_id.len() - MAX_ORIGINS * 3 / 4)
                .1;
            self.remove(|id, origin| rank(id, origin) < cutoff);
        }
        // Only disputed ids, and the earlier ones of a call that has several, outlive their origin, so this is rare.
        if self.aliases.len() > self.by_id.len() + self.by_id.len() / 2 + 1024 {
            let live = |alias: &Alias| {
                alias.id.map_or(now.since(alias.made) < PATIENCE, |id| {
                    self.by_id.contains_key(&id)
                })
            };
            self.aliases.retain(|_, alias| live(alias));
        }
        if self.by_id.is_empty() {
            *self = Self::default();
        } else if self.all.capacity() > 8 * self.all.len() + 4096 {
            // One call that waits must not keep the room of a burst.
            self.all
                .compact(|(id, _), _, place| self.by_id.insert(*id, place).is_some());
            self.by_id.shrink_to_fit();
        }
    }

    fn remove(&mut self, expired: impl Fn(&CallId, &Origin) -> bool) {
        self.all.retain(|_, (id, origin)| {
            if !expired(id, origin) {
                return true;
            }
            self.by_id.remove(id);
            if let Some(vendor_id) = origin.vendor_id
                && let Entry::Occupied(alias) = self.aliases.entry(vendor_id)
                && alias.get().id == Some(*id)
            {
                alias.remove();
            }
            false
        });
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.by_id.len().max(self.aliases.len())
    }
}
