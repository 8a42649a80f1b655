//! Keeps a process's Python stacks, and stores each under every date on which it is used.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::time::Duration;

use monitor_core::decode::PythonEvent;
use monitor_core::ids::{BootTime, DAY_NS, ProcessId};
use monitor_core::rows::{Frame, PythonFrame, PythonThread, Stack};
use monitor_core::steps::Phase;
use monitor_wire::loss::Reason;
use monitor_wire::python::MAX_FRAMES;

use super::Watched;
use crate::clock;
use crate::shared::Shared;
use crate::stacks::LONGEST_DELAY;

struct Known {
    frames: Vec<PythonFrame>,
    is_in_optimizer: bool,
    /// The last date that has its rows, and when the next must get them.
    stored: Option<(i64, BootTime)>,
}

#[derive(Default)]
pub(super) struct PythonStacks {
    /// The job chooses the ids, so this has the standard hasher.
    by_id: HashMap<NonZeroU64, Known>,
    frames: usize,
    pub(super) bytes: usize,
}

/// An optimizer may run the forward pass itself, through a closure, as under Lightning.
fn is_in_optimizer(frames: &[PythonFrame]) -> bool {
    let is_forward = |frame: &PythonFrame| {
        frame.function.contains("closure") || frame.file.contains("torch/nn/modules/")
    };
    let innermost = frames
        .iter()
        .position(|it| it.file.contains("torch/optim/"));
    innermost.is_some_and(|depth| !frames[..depth].iter().any(is_forward))
}

impl PythonStacks {
    /// Returns false if there are too many.
    fn define(&mut self, id: NonZeroU64, frames: Vec<PythonFrame>) -> bool {
        if self.by_id.contains_key(&id) {
            return true;
        }
        if self.frames + frames.len().max(1) > MAX_FRAMES {
            return false;
        }
        self.frames += frames.len().max(1);
        self.bytes += size_of::<Known>() + size_of_val(&frames[..]);
        for text in frames.iter().flat_map(|it| [&it.file, &it.function]) {
            // A text that only the decoder has besides is new.
            if std::sync::Arc::strong_count(text) <= 2 {
                self.bytes += text.len();
            }
        }
        let known = Known {
            is_in_optimizer: is_in_optimizer(&frames),
            frames,
            stored: None,
        };
        self.by_id.insert(id, known);
        true
    }

    /// Notes that a row refers to a stack. Returns whether that is in an optimizer, if it is known.
    #[inline]
    pub(super) fn refer_to(
        &mut self,
        id: NonZeroU64,
        process: ProcessId,
        now: BootTime,
        rows: &mut Vec<Stack>,
    ) -> Option<bool> {
        let known = self.by_id.get_mut(&id)?;
        if known.stored.is_none_or(|(_, due)| now >= due) {
            known.store(id, process, now, rows);
        }
        Some(known.is_in_optimizer)
    }
}

impl Known {
    #[cold]
    fn store(&mut self, id: NonZeroU64, process: ProcessId, now: BootTime, rows: &mut Vec<Stack>) {
        let offset = clock::unix_offset();
        let until_tomorrow = DAY_NS - (now + LONGEST_DELAY).unix(offset).rem_euclid(DAY_NS);
        let due = now + Duration::from_nanos(until_tomorrow as u64);
        for time in [now, now + LONGEST_DELAY] {
            let date = time.unix(offset).div_euclid(DAY_NS);
            if self.stored.is_none_or(|(last, _)| last < date) {
                let frames = self.frames.iter().map(Frame::of_python).collect();
                rows.push(Stack {
                    time,
                    process,
                    id,
                    frames,
                });
            }
            self.stored = Some((self.stored.map_or(date, |(last, _)| last.max(date)), due));
        }
    }
}

impl Watched {
    #[inline]
    pub(super) fn take_python(&mut self, event: PythonEvent, now: BootTime, shared: &mut Shared) {
        match event {
            PythonEvent::Stack(id, frames) => {
                if !self.python_stacks.define(id, frames) {
                    self.limits.refuse(Reason::TooManyNames);
                }
            }
            PythonEvent::Call {
                id,
                stack,
                is_backward,
            } => {
                let rows = &mut shared.rows.stacks;
                let is_in_optimizer =
                    stack.and_then(|it| self.python_stacks.refer_to(it, self.row.id, now, rows));
                let phase = match is_in_optimizer {
                    _ if is_backward => Phase::Backward,
                    Some(true) => Phase::Optimizer,
                    _ => Phase::Forward,
                };
                self.join
                    .add_python(id, is_in_optimizer.and(stack), phase, now);
            }
            PythonEvent::Sample(thread) => {
                let thread = self.on_host(thread, now);
                shared.rows.python_samples.push(thread);
            }
            PythonEvent::Thread(thread) => {
                let thread = self.on_host(thread, now);
                self.join.add_python_thread(thread);
            }
            PythonEvent::Status(status) => self.python = Some(status),
        }
    }

    fn on_host(&mut self, thread: PythonThread, now: BootTime) -> PythonThread {
        let tid = thread
            .tid
            .map(|tid| self.threads.on_host(&self.row, tid, now));
        PythonThread { tid, ..thread }
    }
}
