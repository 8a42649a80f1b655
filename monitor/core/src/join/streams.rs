//! What the work seen so far says about a process's streams.

use monitor_wire::api::PER_THREAD_STREAM;
use rustc_hash::FxHashMap;

use super::memory::map_bytes;
use crate::ids::BootTime;
use crate::rows::{Activity, Call, Predecessor};

/// A program that makes streams without end has them forgotten past this many.
pub(super) const MAX_STREAMS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Streams {
    /// The start of the last work and the latest end, by ordinal and stream.
    last: FxHashMap<(u32, u32), (BootTime, Option<BootTime>)>,
    /// The ordinal and stream behind a handle. None once it has stood for two, as after reuse.
    handles: FxHashMap<u64, Option<(u32, u32)>>,
    /// `last` has been cleared, so a stream that is not in it may have had work before.
    forgot: bool,
}

impl Streams {
    pub(super) fn bytes(&self) -> usize {
        map_bytes(&self.last) + map_bytes(&self.handles)
    }

    /// Appends work to its stream, in order of start, and returns what came before it.
    #[inline]
    pub(super) fn append(&mut self, row: &Activity) -> Predecessor {
        let (Some(key), Some(start)) = (row.device.zip(row.stream), row.start) else {
            return Predecessor::Unknown;
        };
        if let Some((last_start, last_end)) = self.last.get_mut(&key) {
            if start < *last_start {
                return Predecessor::Unknown;
            }
            let predecessor = last_end.map_or(Predecessor::Unknown, Predecessor::Ended);
            *last_start = start;
            *last_end = row
                .end
                .map(|end| last_end.map_or(end, |last| last.max(end)));
            return predecessor;
        }
        if self.last.len() >= MAX_STREAMS {
            self.last.clear();
            self.forgot = true;
        }
        self.last.insert(key, (start, row.end));
        if self.forgot {
            Predecessor::Unknown
        } else {
            Predecessor::None
        }
    }

    /// Notes that work launched on `handle` ran on this device and stream.
    #[inline]
    pub(super) fn learn(&mut self, handle: u64, ordinal: u32, stream: u32) {
        if self.handles.get(&handle) == Some(&Some((ordinal, stream))) {
            return;
        }
        if self.handles.len() >= MAX_STREAMS {
            self.handles.clear();
        }
        let known = self
            .handles
            .entry(handle)
            .or_insert(Some((ordinal, stream)));
        *known = known.filter(|known| *known == (ordinal, stream));
    }

    /// The ordinal and stream that a handle stands for, if it has stood for only one.
    pub(super) fn behind(&self, handle: u64) -> Option<(u32, u32)> {
        *self.handles.get(&handle)?
    }
}

/// Whether the call's stream handle means the same stream on every thread.
#[inline]
pub(super) fn names_one_stream(call: &Call) -> bool {
    match call.stream_handle {
        Some(0) => !call.caller.api.api().per_thread_stream,
        handle => handle != Some(PER_THREAD_STREAM),
    }
}
