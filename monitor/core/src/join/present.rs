//! What the join knows of the present: the calls that are open, and the launches whose work has not come.

use monitor_wire::api::{Class, Vendor};
use rustc_hash::FxHashMap;

use super::Join;
use super::origins::Origin;
use crate::ids::{BootTime, CallId};
use crate::rows::{Call, Caller, Outstanding, Source};

impl Join {
    /// Device memory that has been allocated and not freed.
    pub fn allocated_bytes(&self) -> u64 {
        self.ledger.allocated_bytes
    }

    /// Counts no launch before `until` as outstanding unless the hook has bound it. While probes come and go, its
    /// work may have another id.
    pub fn excuse_launches(&mut self, until: BootTime) {
        self.ledger.excused = Some(until);
    }

    /// The launches that have not returned, as when a hung device has let its queue fill. They have no
    /// return probe, so only the want of the hook's word shows them.
    pub fn open_launches(&mut self) -> Vec<Call> {
        let mut open = Vec::new();
        self.ledger.last_calls.retain(|_, id| {
            let Some((origin, caller)) = self
                .origins
                .get(*id)
                .and_then(|origin| Some((&*origin, origin.caller?)))
            else {
                return false;
            };
            let api = caller.api.api();
            if self.traced
                && api.class == Class::Launch
                && api.library.vendor() == Vendor::Nvidia
                && origin.returned.is_none()
                && !origin.has_work()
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
        let mut streams = FxHashMap::<_, Outstanding>::default();
        for (_, origin, caller) in self.unreported() {
            let vendor = caller.api.api().library.vendor();
            let stream = streams
                .entry((vendor, origin.stream_handle, origin.stream))
                .or_insert_with(|| Outstanding {
                    device: self.devices.index(vendor, self.ordinal_of(origin)),
                    stream: self.stream_of(origin),
                    count: 0,
                    oldest: caller.start,
                });
            stream.count += 1;
            stream.oldest = stream.oldest.min(caller.start);
        }
        streams.into_values().collect()
    }

    /// The launches that have not been shown to have run to their end.
    pub(super) fn unreported(&self) -> impl Iterator<Item = (CallId, &Origin, Caller)> {
        self.origins.iter().filter_map(|(id, origin)| {
            let caller = origin
                .caller
                .filter(|_| self.traced && origin.in_flight())?;
            let is_excused = origin.vendor_id.is_none() && Some(caller.start) < self.ledger.excused;
            let is_unreported = caller.api.api().class.is_launch()
                && !is_excused
                && !self.ledger.has_passed(origin.stream_handle, caller.start)
                && self.may_be_unfinished(origin, caller.api.api().library.vendor());
            is_unreported.then_some((id, origin, caller))
        })
    }

    fn may_be_unfinished(&self, origin: &Origin, vendor: Vendor) -> bool {
        let returned = origin.returned.map(|(end, _)| end);
        let by_its_end = self.progress.is_unfinished_since(vendor, returned);
        let at_all = self.progress.is_unfinished_since(vendor, None);
        if origin.has_work() {
            // It is a graph. Some of its nodes may be conditional, so their number alone proves nothing.
            let missing = self.missing_nodes(origin);
            return vendor == Vendor::Nvidia
                && missing.is_none_or(|nodes| !nodes.is_empty())
                && by_its_end == Some(true);
        }
        match vendor {
            Vendor::Nvidia if self.progress.has_lost_work => by_its_end != Some(false),
            // A launch that has not returned may be compiling its kernel.
            Vendor::Nvidia => returned.is_some() || at_all != Some(false),
            // There the hook knows every kernel, though not always its launch.
            Vendor::Amd => at_all != Some(false),
        }
    }

    /// The keys of the nodes of a graph's launch that have had no record, if the graph is known.
    pub(super) fn missing_nodes(&self, origin: &Origin) -> Option<&[u64]> {
        let nodes = self.kernels.nodes(
            origin
                .subject
                .filter(|_| origin.class() == Some(Class::GraphLaunch)),
        )?;
        Some(nodes.get(origin.records as usize..).unwrap_or_default())
    }

    /// The ordinal of a call's device, from its own work or that of its stream.
    pub(super) fn ordinal_of(&self, origin: &Origin) -> Option<u32> {
        origin
            .device
            .or_else(|| Some(self.streams.behind(origin.stream_handle?)?.0))
    }

    pub(super) fn stream_of(&self, origin: &Origin) -> Option<u32> {
        origin
            .stream
            .or_else(|| Some(self.streams.behind(origin.stream_handle?)?.1))
    }
}
