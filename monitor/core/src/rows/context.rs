//! The rows of `ranges` and `stacks`, which say where in the program work came from.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::PythonFrame;
use crate::ids::{BootTime, ProcessId};
use crate::name::Name;

/// An NVTX or ROCTx range.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Range {
    pub process: ProcessId,
    pub tid: u32,
    pub name: Arc<Name>,
    pub depth: Option<u32>,
    pub start: BootTime,
    pub end: Option<BootTime>,
}

/// The user stack of a call. Each frame is a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    /// It decides under which date the stack is stored.
    pub time: BootTime,
    /// Whose it is.
    pub process: ProcessId,
    /// The `stack_id` column.
    pub id: NonZeroU64,
    /// The innermost first.
    pub frames: Vec<Frame>,
}

/// One frame of a stack, or a marker that says why the outer frames are missing.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Frame {
    pub address: Option<u64>,
    pub function: Option<Arc<str>>,
    pub module: Option<Arc<str>>,
    pub line: Option<u32>,
}

impl Frame {
    /// A Python frame, whose module is its file.
    pub fn of_python(frame: &PythonFrame) -> Self {
        Self {
            address: None,
            function: Some(frame.function.clone()),
            module: Some(frame.file.clone()).filter(|file| !file.is_empty()),
            line: Some(frame.line),
        }
    }

    /// The `function` of the last frame of a stack that code without frame pointers has cut short.
    pub const NO_FRAME_POINTER: &str = "[no frame pointer]";
    /// The same for a stack that is deeper than the probes walk.
    pub const TOO_DEEP: &str = "[too deep]";
}
