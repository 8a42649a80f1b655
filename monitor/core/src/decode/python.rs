//! The records of Python's stacks and threads.

use std::num::NonZeroU64;
use std::sync::Arc;

use monitor_wire::python;
use monitor_wire::record::{self, IN_BACKWARD, Record};
use rustc_hash::FxHashMap;

use super::{DecodeError, notice, split};
use crate::ids::{BootTime, CallId, ProcessId};
use crate::rows::{PythonFrame, PythonThread};
use crate::text;

/// Past this many bytes, the texts so far are no longer shared with new frames.
const MAX_SHARED_BYTES: usize = 1 << 20;

/// What the hook says of a process's Python code.
#[derive(Debug)]
pub enum PythonEvent {
    /// The frames of the stack with this id.
    Stack(NonZeroU64, Vec<PythonFrame>),
    /// A call was made from a stack, or in the backward pass, or both.
    Call {
        /// The call.
        id: CallId,
        /// The stack.
        stack: Option<NonZeroU64>,
        /// Whether it is part of the backward pass.
        is_backward: bool,
    },
    /// The user's line that a working thread was at.
    Sample(PythonThread),
    /// The whole stack of a thread, in a process that makes no calls.
    Thread(PythonThread),
    /// The interpreter whose frames are read, or why they are not.
    Status(Result<String, String>),
}

/// The names of functions and files, which most stacks share.
#[derive(Debug, Default)]
pub(super) struct Texts {
    shared: FxHashMap<Box<[u8]>, Arc<str>>,
    pub(super) bytes: usize,
}

/// The id of a stack, if it is one that a hook can give.
pub(super) fn stack_id(number: u64) -> Option<NonZeroU64> {
    NonZeroU64::new(number).filter(|id| id.get() < 1 << 53)
}

impl Texts {
    pub(super) fn decode(
        &mut self,
        tag: u16,
        payload: &[u8],
        process: ProcessId,
    ) -> Result<PythonEvent, DecodeError> {
        Ok(match tag {
            record::InStack::TAG => {
                let record::InStack { id, stack, flags } = split(payload)?.0;
                PythonEvent::Call {
                    id: CallId(id),
                    stack: stack_id(stack),
                    is_backward: flags & IN_BACKWARD != 0,
                }
            }
            record::PythonStack::TAG => {
                let (record::PythonStack { id }, frames) = split(payload)?;
                let id = stack_id(id).ok_or(DecodeError::Name(id))?;
                PythonEvent::Stack(id, self.frames(frames))
            }
            record::PythonThread::TAG => {
                let (record, frames): (record::PythonThread, _) = split(payload)?;
                let thread = PythonThread {
                    time: BootTime::clamped(record.time_ns),
                    process,
                    tid: Some(record.tid).filter(|tid| *tid != 0),
                    frames: self.frames(frames),
                };
                match (record.is_sample, thread.frames.len()) {
                    (0, 1..) => PythonEvent::Thread(thread),
                    (1, 1) => PythonEvent::Sample(thread),
                    _ => return Err(DecodeError::Short),
                }
            }
            _ => {
                let (record::PythonStatus { is_read }, text) = split(payload)?;
                let text = notice(text);
                PythonEvent::Status(if is_read == 0 { Err(text) } else { Ok(text) })
            }
        })
    }

    fn frames(&mut self, bytes: &[u8]) -> Vec<PythonFrame> {
        let frames = python::decode(bytes).map(|frame| PythonFrame {
            file: self.text(frame.file),
            line: frame.line,
            function: self.text(frame.function),
        });
        frames.collect()
    }

    fn text(&mut self, bytes: &[u8]) -> Arc<str> {
        if let Some(text) = self.shared.get(bytes) {
            return text.clone();
        }
        if self.bytes > MAX_SHARED_BYTES {
            *self = Self::default();
        }
        let text = Arc::<str>::from(text::from_bytes(bytes));
        self.bytes += bytes.len() + text.len() + size_of::<(Box<[u8]>, Arc<str>)>();
        self.shared.insert(bytes.into(), text.clone());
        text
    }
}
