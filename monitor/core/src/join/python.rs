//! Takes what is known of a process's Python code.

use std::fmt::Write;
use std::num::NonZeroU64;

use monitor_wire::python::MAX_THREADS;

use super::Join;
use crate::ids::{BootTime, CallId};
use crate::rows::PythonThread;
use crate::steps::Phase;
use crate::text::printable;

/// The text of all threads' stacks is cut after the frame that passes this.
const MAX_TEXT_BYTES: usize = 32 << 10;
/// The threads of one reading take at most about this much memory.
const MAX_THREAD_BYTES: usize = 1 << 20;

/// The stacks of a process that has stopped making calls. The thread that made the last comes first.
#[derive(Debug, Default)]
pub(super) struct Threads {
    all: Vec<PythonThread>,
    pub(super) bytes: usize,
}

impl Threads {
    /// The user's own line in the first thread.
    pub(super) fn line(&self) -> Option<String> {
        let own = self.all.first()?.frames.iter().find(|it| it.is_own())?;
        Some(own.short())
    }

    /// A line for each thread, and an indented one for each of its frames.
    pub(super) fn text(&self) -> Option<String> {
        let mut text = String::new();
        for thread in &self.all {
            let _ = match thread.tid {
                Some(tid) => writeln!(text, "thread {tid}"),
                None => writeln!(text, "another thread"),
            };
            for frame in &thread.frames {
                if text.len() > MAX_TEXT_BYTES {
                    return Some(text);
                }
                let _ = writeln!(text, "  {}", printable(&frame.to_string()));
            }
        }
        (!text.is_empty()).then_some(text)
    }
}

impl Join {
    /// Takes the Python stack of a call, and the part of a training step that it is in.
    #[inline]
    pub fn add_python(
        &mut self,
        id: CallId,
        stack: Option<NonZeroU64>,
        phase: Phase,
        now: BootTime,
    ) {
        let pending = self.pending_calls.entry(id, now);
        pending.python_stack = stack;
        pending.phase = phase;
        if self.threads.bytes > 0 {
            self.threads = Threads::default();
        }
    }

    /// Takes the stack of a thread. It holds until the next reading, or the next call.
    pub fn add_python_thread(&mut self, thread: PythonThread) {
        if self
            .threads
            .all
            .first()
            .is_some_and(|it| it.time != thread.time)
        {
            self.threads = Threads::default();
        }
        if self.threads.all.len() < MAX_THREADS && self.threads.bytes < MAX_THREAD_BYTES {
            let texts = thread
                .frames
                .iter()
                .map(|it| it.file.len() + it.function.len());
            self.threads.bytes += size_of_val(&thread.frames[..]) + texts.sum::<usize>();
            self.threads.all.push(thread);
        }
    }

    /// Where its Python threads are, if it has stopped making calls.
    pub fn python_threads(&self) -> &[PythonThread] {
        &self.threads.all
    }
}
