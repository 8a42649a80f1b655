//! Names the frames of stacks on a thread of its own, because reading a large symbol table takes
//! longer than a ring can wait.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use monitor_core::ids::UnixOffset;
use monitor_core::rows::{Frame, Stack};
use monitor_ebpf::MAX_FRAMES;
use rustc_hash::FxHashMap;

use super::symbols::Module;
use super::{MAX_MAPPINGS, MAX_STACKS};
use crate::clock;
use crate::held_file::Version;
use crate::maps::Code;
use crate::pool::lock;

/// The files that are held, over all processes.
const MAX_MODULES: usize = 2 * MAX_MAPPINGS;
/// How long the end of a recording waits for a stack. A file's server may not be answering.
const LAST_WAIT: Duration = Duration::from_secs(10);
/// Parts of the paths of the libraries in which threads start.
const START_LIBRARIES: [&str; 4] = ["/libc.so", "/libc-", "/libpthread", "/ld-"];

/// A return address.
pub(super) struct Location {
    pub(super) address: u64,
    /// The file that is mapped there, and the offset in it.
    pub(super) in_file: Option<(Arc<Module>, u64)>,
}

/// A row without frames, and the addresses to make them from.
type Job = (Stack, Vec<Location>);

/// The collector's handle on the thread.
pub(crate) struct Symboliser {
    jobs: SyncSender<Job>,
    done: Receiver<Stack>,
    pub(super) unix_offset: UnixOffset,
    pub(super) modules: Modules,
}

/// The files that processes have mapped. The ranks of a job share theirs.
#[derive(Clone, Default)]
pub(super) struct Modules(Arc<Mutex<FxHashMap<Version, Weak<Module>>>>);

impl Symboliser {
    pub(crate) fn start() -> std::io::Result<Self> {
        let (jobs, waiting) = sync_channel(MAX_STACKS);
        let (finished, done) = channel();
        std::thread::Builder::new()
            .name("symbols".to_owned())
            .spawn(move || work(waiting, &finished))?;
        Ok(Self {
            jobs,
            done,
            unix_offset: clock::unix_offset(),
            modules: Modules::default(),
        })
    }

    /// Asks for the frames of a stack. Returns false if too many stacks are waiting.
    pub(super) fn submit(&self, stack: Stack, locations: Vec<Location>) -> bool {
        self.jobs.try_send((stack, locations)).is_ok()
    }

    /// The stacks that are ready.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = Stack> {
        // The wall clock may have been set.
        self.unix_offset = clock::unix_offset();
        self.done.try_iter()
    }

    /// Waits for the rest.
    pub(crate) fn finish(self) -> impl Iterator<Item = Stack> {
        drop(self.jobs);
        std::iter::from_fn(move || self.done.recv_timeout(LAST_WAIT).ok())
    }
}

impl Modules {
    /// The module of a mapping, unless its file is out of reach or too many are held. It may block.
    pub(super) fn of(&self, code: &Code, pid: i32) -> Option<Arc<Module>> {
        let file = code.hold(pid).ok()?;
        let version = file.version();
        let mut modules = lock(&self.0);
        if let Some(module) = modules.get(&version).and_then(Weak::upgrade) {
            return Some(module);
        }
        modules.retain(|_, module| module.strong_count() > 0);
        if modules.len() >= MAX_MODULES {
            return None;
        }
        let module = Arc::new(Module::new(file, &code.path));
        modules.insert(version, Arc::downgrade(&module));
        Some(module)
    }
}

fn work(waiting: Receiver<Job>, finished: &Sender<Stack>) {
    for (mut stack, locations) in waiting {
        stack.frames = frames(&locations);
        let _ = finished.send(stack);
    }
}

/// The frames of a walk. One that did not reach the thread's start gets a last frame that says so.
fn frames(locations: &[Location]) -> Vec<Frame> {
    let mut frames: Vec<_> = locations.iter().map(frame).collect();
    let why_cut = if locations.len() == MAX_FRAMES {
        Frame::TOO_DEEP
    } else if frames.iter().rev().take(2).any(is_thread_start) {
        return frames;
    } else {
        Frame::NO_FRAME_POINTER
    };
    frames.push(Frame {
        address: None,
        line: None,
        function: Some(why_cut.into()),
        module: None,
    });
    frames
}

fn frame(location: &Location) -> Frame {
    let mut frame = Frame {
        address: Some(location.address),
        line: None,
        function: None,
        module: None,
    };
    if let Some((module, offset)) = &location.in_file {
        // The call itself is just before the address that it returns to.
        frame.function = module.function_at(offset.saturating_sub(1));
        frame.module = Some(module.path.clone());
    }
    frame
}

fn is_thread_start(frame: &Frame) -> bool {
    let path = frame.module.as_deref().unwrap_or_default();
    START_LIBRARIES.iter().any(|name| path.contains(name))
        || matches!(
            frame.function.as_deref(),
            Some("main" | "_start" | "start_thread")
        )
}
