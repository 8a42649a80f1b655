//! What the work seen so far says about a process's streams.

use rustc_hash::FxHashMap;

use crate::ids::BootTime;
use crate::rows::{Activity, Predecessor};

/// A program that makes streams without end has them forgotten past this many.
pub(super) const MAX_STREAMS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Streams {
    /// The start of the last work and the latest end, by ordinal and stream.
    last: FxHashMap<(u32, u32), (BootTime, Option<BootTime>)>,
    /// The ordinal and stream behind a handle. None once it has stood for two, as after reuse.
    handles: FxHashMap<u64, Option<(u32, u32)>>,
    forgot: bool,
}

impl Streams {
    /// Appends work to its stream, in order of start, and returns what came before it.
    #[inline]
    pub(super) fn append(&mut self, row: &Activity) -> Predecessor {
        let (Some(key), Some(start)) = (row.device.zip(row.stream), row.start) else {
            return Predecessor::Unknown;
        };
        if let Some((last_start, last_end)) = self.last.get_mut(&key) {
            let predecessor = last_end
                .filter(|_| *last_start <= start)
                .map_or(Predecessor::Unknown, Predecessor::Ended);
            if *last_start <= start {
                (*last_start, *last_end) = (
                    start,
                    row.end
                        .map(|end| last_end.map_or(end, |last| last.max(end))),
                );
            }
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

    pub(super) fn behind(&self, handle: u64) -> Option<(u32, u32)> {
        *self.handles.get(&handle)?
    }
}
