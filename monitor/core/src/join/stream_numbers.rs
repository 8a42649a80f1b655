//! Numbers a process's streams, and follows their captures, from the arguments of its calls.
//!
//! It is used where records of work name no stream, because the hook sees only hardware queues,
//! which streams share.

use monitor_wire::api::{Class, LEGACY_STREAM};
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::map_bytes;
use super::streams::{MAX_STREAMS, names_one_stream};
use crate::rows::{Call, Source};

#[derive(Debug, Default)]
pub(super) struct StreamNumbers {
    /// The number of each handle, or of each thread's own stream. The null stream is 0.
    numbers: FxHashMap<(u64, Option<u32>), u32>,
    last_number: u32,
    capturing: FxHashSet<u32>,
}

impl StreamNumbers {
    pub(super) fn bytes(&self) -> usize {
        map_bytes(&self.numbers) + self.capturing.capacity() * size_of::<u32>()
    }

    /// Fills in the call's stream, and whether it is captured. Returns whether it may be.
    pub(super) fn describe(&mut self, call: &mut Call) -> bool {
        let api = call.caller.api.api();
        // A blocking transfer names no stream, and runs on the null one.
        let is_blocking =
            matches!(api.class, Class::Copy | Class::Memset) && !api.library.is_driver();
        let handle = call.stream_handle.or(is_blocking.then_some(0));
        call.stream = handle.map(|handle| {
            self.number(
                handle,
                &Call {
                    stream_handle: Some(handle),
                    ..*call
                },
            )
        });
        match (api.class, call.stream) {
            (Class::BeginCapture, Some(stream))
                if call.error().is_none() && self.capturing.len() < MAX_STREAMS =>
            {
                self.capturing.insert(stream);
            }
            (Class::EndCapture, Some(stream)) => {
                self.capturing.remove(&stream);
            }
            _ => {}
        }
        if !api.class.enqueues() || call.source == Source::Hook {
            return false;
        }
        // An event can draw another stream into a capture, unseen.
        let is_captured = call
            .stream
            .is_some_and(|stream| self.capturing.contains(&stream));
        call.captured = (is_captured || self.capturing.is_empty()).then_some(is_captured);
        !self.capturing.is_empty()
    }

    fn number(&mut self, handle: u64, call: &Call) -> u32 {
        let key = if names_one_stream(call) {
            (handle, None)
        } else {
            (0, Some(call.caller.tid))
        };
        if matches!(key, (0 | LEGACY_STREAM, None)) {
            return 0;
        }
        if self.numbers.len() >= MAX_STREAMS {
            self.numbers.clear();
        }
        *self.numbers.entry(key).or_insert_with(|| {
            self.last_number = self.last_number.wrapping_add(1);
            self.last_number
        })
    }
}
