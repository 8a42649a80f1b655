//! What a process's calls have established so far: its allocations, each thread's last call, and
//! which launches are known to have finished.

use monitor_wire::api::{Class, PER_THREAD_STREAM};
use rustc_hash::FxHashMap;

use super::memory::map_bytes;
use super::streams::MAX_STREAMS;
use crate::ids::{BootTime, CallId};
use crate::rows::Call;

/// Further allocations are left out of the sum.
const MAX_ALLOCATIONS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct CallState {
    /// The bytes at each address.
    allocations: FxHashMap<u64, u64>,
    pub(super) allocated_bytes: u64,
    /// By thread.
    pub(super) last_calls: FxHashMap<u32, CallId>,
    /// By stream handle, and for all streams: the launches before this have run, whether or not
    /// that was reported.
    finished_until: FxHashMap<u64, BootTime>,
    all_finished_until: Option<BootTime>,
    /// A launch before this whose end the hook has not seen may have its work under another id.
    pub(super) cleared_until: Option<BootTime>,
}

impl CallState {
    pub(super) fn bytes(&self) -> usize {
        map_bytes(&self.allocations) + map_bytes(&self.last_calls) + map_bytes(&self.finished_until)
    }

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
                    .wrapping_sub(self.allocations.remove(&address).unwrap_or(0));
            }
            (Class::Sync, _) => match call.stream_handle {
                Some(handle) => self.note_finished(handle, call.caller.start),
                None if !api.waits_for_event() => {
                    self.all_finished_until = self.all_finished_until.max(Some(call.caller.start));
                }
                None => {}
            },
            _ => {}
        }
    }

    /// Notes that all launches on a stream before `until` have finished.
    #[inline]
    pub(super) fn note_finished(&mut self, handle: u64, until: BootTime) {
        if let Some(finished) = self.finished_until.get_mut(&handle) {
            *finished = until.max(*finished);
            return;
        }
        if self.finished_until.len() >= MAX_STREAMS {
            self.finished_until.clear();
        }
        self.finished_until.insert(handle, until);
    }

    /// Whether a launch is known to have run. A launch without a handle is on its thread's own
    /// stream, for which a wait on either default handle counts.
    pub(super) fn has_finished(&self, handle: Option<u64>, start: BootTime) -> bool {
        let finished = match handle {
            Some(handle) => self.finished_until.get(&handle),
            None => [0, PER_THREAD_STREAM]
                .iter()
                .filter_map(|own| self.finished_until.get(own))
                .max(),
        };
        Some(start) < finished.copied().max(self.all_finished_until)
    }
}
