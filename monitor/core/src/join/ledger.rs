//! What a process's calls leave standing: its allocations, each thread's last launch, what has been waited for.

use monitor_wire::api::Class;
use rustc_hash::FxHashMap;

use super::streams::MAX_STREAMS;
use crate::ids::{BootTime, CallId};
use crate::rows::Call;

/// Further allocations are left out of the sum.
const MAX_ALLOCATIONS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    allocations: FxHashMap<u64, u64>,
    pub(super) allocated_bytes: u64,
    pub(super) last_calls: FxHashMap<u32, CallId>,
    /// By stream handle, and for all streams: the launches before this have run, whether or not that was reported.
    passed: FxHashMap<u64, BootTime>,
    all_passed: Option<BootTime>,
    /// A launch before this whose end the hook has not seen may have its work under another id.
    pub(super) excused: Option<BootTime>,
}

impl Ledger {
    #[inline]
    pub(super) fn add(&mut self, call: &Call) {
        self.last_calls.insert(call.caller.tid, call.id);
        if !matches!(call.returned, Some((_, 0))) {
            return;
        }
        let api = call.caller.api.api();
        match (api.class, call.address) {
            (Class::Alloc, Some(address))
                if self.allocations.len() < MAX_ALLOCATIONS && !api.takes_host_memory() =>
            {
                let bytes = call.bytes.unwrap_or(0);
                let replaced = self.allocations.insert(address, bytes).unwrap_or(0);
                self.allocated_bytes = self
                    .allocated_bytes
                    .wrapping_add(bytes)
                    .wrapping_sub(replaced);
            }
            (Class::Free, Some(address)) => {
                self.allocated_bytes = self
                    .allocated_bytes
                    .wrapping_sub(self.allocations.remove(&address).unwrap_or(0))
            }
            (Class::Sync, _) => match call.stream_handle {
                Some(handle) => self.pass(handle, call.caller.start),
                None if !api.name.contains("Event") => {
                    self.all_passed = self.all_passed.max(Some(call.caller.start))
                }
                None => {}
            },
            _ => {}
        }
    }

    #[inline]
    pub(super) fn pass(&mut self, handle: u64, until: BootTime) {
        if let Some(passed) = self.passed.get_mut(&handle) {
            *passed = until.max(*passed);
            return;
        }
        if self.passed.len() >= MAX_STREAMS {
            self.passed.clear();
        }
        self.passed.insert(handle, until);
    }

    /// Whether a launch is known to have run. A thread's own stream has no handle, so any will do for it.
    pub(super) fn has_passed(&self, handle: Option<u64>, start: BootTime) -> bool {
        let passed = handle.map_or_else(
            || [0, 2].iter().filter_map(|own| self.passed.get(own)).max(),
            |handle| self.passed.get(&handle),
        );
        Some(start) < passed.copied().max(self.all_passed)
    }
}
