//! What the join knows of the present: where a process is stuck, if it is.

use monitor_wire::api::{Class, Vendor};
use rustc_hash::FxHashMap;

use super::Join;
use crate::ids::BootTime;
use crate::rows::{Call, Outstanding, Source};

impl Join {
    /// Device memory that has been allocated and not freed.
    pub fn allocated_bytes(&self) -> u64 {
        self.ledger.allocated_bytes
    }

    /// Counts no launch before `until` as outstanding. While probes come and go, its work may have another id.
    pub fn excuse_launches(&mut self, until: BootTime) {
        self.ledger.all_passed = Some(until);
    }

    /// The launches that have not returned, as when a hung device has let its queue fill. They have no
    /// return probe, so only the want of the hook's word shows them.
    pub fn open_launches(&mut self) -> Vec<Call> {
        let mut open = Vec::new();
        self.ledger.last_calls.retain(|_, id| {
            let Some((origin, caller)) =
                self.origins.get(*id).and_then(|origin| Some((&*origin, origin.caller?)))
            else {
                return false;
            };
            let api = caller.api.api();
            if self.traced
                && api.class == Class::Launch
                && api.library.vendor() == Vendor::Nvidia
                && origin.returned.is_none()
                && !origin.has_work
            {
                open.push(Call {
                    stream_handle: origin.stream_handle,
                    ..Call::entered(self.process, Source::Probe, *id, caller)
                });
            }
            true
        });
        open.iter_mut().for_each(|call| self.locate(call));
        open
    }

    /// The launches whose work has not been reported, by stream.
    pub fn outstanding(&self) -> Vec<Outstanding> {
        let mut streams = FxHashMap::<_, (u64, BootTime)>::default();
        for origin in
            self.origins.iter().filter(|origin| self.traced && !origin.has_work && origin.in_flight())
        {
            let Some(caller) = origin.caller.filter(|caller| caller.api.api().class.is_launch()) else {
                continue;
            };
            if !self.ledger.has_passed(origin.stream_handle, caller.start) {
                let key = (caller.api.api().library.vendor(), origin.stream_handle, origin.stream);
                let (count, oldest) = streams.entry(key).or_insert((0, caller.start));
                (*count, *oldest) = (*count + 1, caller.start.min(*oldest));
            }
        }
        let describe = |((vendor, handle, stream), (count, oldest)): ((_, Option<u64>, Option<u32>), _)| {
            let behind = handle.and_then(|handle| self.streams.behind(handle));
            let device = self.devices.index(vendor, behind.map(|(ordinal, _)| ordinal));
            Outstanding { device, stream: stream.or(behind.map(|(_, stream)| stream)), count, oldest }
        };
        streams.into_iter().map(describe).collect()
    }
}
