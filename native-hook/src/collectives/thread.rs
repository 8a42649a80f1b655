//! What one thread is doing in NCCL, and the launches that it has made there.

use std::cell::RefCell;

/// A group over more communicators than this is tied to its launches only by the plugin.
const MAX_LAUNCHES: usize = 16;

/// A launch that may carry operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launch {
    /// The call with this id ran a kernel.
    Ran(u64),
    /// It became this node of a graph.
    Captured { graph: usize, node: u64 },
}

pub(super) struct Thread {
    /// How many of NCCL's ranges it is in.
    pub(super) ranges: u32,
    /// How many groups it has begun and not ended.
    pub(super) groups: u32,
    /// Whether it has issued operations since it last left NCCL outside any group.
    pub(super) has_issued: bool,
    pub(super) last_launch: Option<Launch>,
    last_node: Option<Launch>,
    /// The launches within its outermost range, and their number.
    launches: [Launch; MAX_LAUNCHES],
    launched: usize,
}

thread_local! {
    static THREAD: RefCell<Thread> = const {
        RefCell::new(Thread {
            ranges: 0,
            groups: 0,
            has_issued: false,
            last_launch: None,
            last_node: None,
            launches: [Launch::Ran(0); MAX_LAUNCHES],
            launched: 0,
        })
    };
}

#[inline]
pub(super) fn with_thread(body: impl FnOnce(&mut Thread)) {
    THREAD.with(|thread| {
        // Only a signal handler that calls the GPU's libraries could find it borrowed.
        if let Ok(mut thread) = thread.try_borrow_mut() {
            body(&mut thread);
        }
    });
}

impl Thread {
    pub(super) fn forget_launches(&mut self) {
        self.launched = 0;
        self.last_launch = None;
    }

    /// The launches within its outermost range. There are none if there were too many.
    pub(super) fn launches(&self) -> &[Launch] {
        self.launches.get(..self.launched).unwrap_or_default()
    }

    #[inline]
    fn add_launch(&mut self, id: u64, is_captured: bool) {
        let node = self.last_node.take();
        self.last_launch = match id {
            _ if is_captured => node,
            0 => None,
            _ => Some(Launch::Ran(id)),
        };
        if self.ranges > 0
            && let Some(launch) = self.last_launch
        {
            if let Some(place) = self.launches.get_mut(self.launched) {
                *place = launch;
            }
            self.launched += 1;
        }
    }
}

/// Notes that this thread has launched a kernel, in the call `id`.
#[inline]
pub(crate) fn note_launch(id: u64, is_captured: bool) {
    with_thread(|thread| thread.add_launch(id, is_captured));
}

/// The same for a launch through the CUDA runtime. Outside NCCL's ranges it is the program's own,
/// since NCCL launches through the driver.
#[inline]
pub(crate) fn note_runtime_launch(id: u64, is_captured: bool) {
    with_thread(|thread| {
        if thread.ranges > 0 {
            thread.add_launch(id, is_captured);
        } else {
            thread.last_launch = None;
        }
    });
}

/// Notes that this thread has added a node to a graph.
pub(crate) fn note_node(graph: usize, node: u64) {
    with_thread(|thread| thread.last_node = Some(Launch::Captured { graph, node }));
}
