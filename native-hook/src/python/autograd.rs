//! Gives a launch of PyTorch's backward pass the stack of the forward operation that it differentiates.
//!
//! The backward pass runs on threads without Python frames. Each of its nodes has the number that its
//! thread's counter had in the forward pass, so forward stacks are filed under that counter.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::AcqRel;

use super::stacks::{Slot, Stack};
use super::symbol;
use crate::{ranges, thread_id};

/// More than the nodes of the forward passes that await their backward pass at one time.
const FILED: usize = 1 << 16;
/// A key has the node's number above the thread's id.
const THREAD_BITS: u32 = 22;
/// In these releases of PyTorch 2, a node is held by a `std::shared_ptr`.
const KNOWN_RELEASES: std::ops::RangeInclusive<u32> = 4..=11;

/// A `std::shared_ptr<Node>`. C++ returns it through a hidden pointer, as C does a struct this large.
#[repr(C)]
struct SharedNode {
    node: *const Node,
    counts: *const Counts,
    _padding: std::mem::MaybeUninit<usize>,
}

#[repr(C)]
struct Node {
    _vtable: usize,
    /// The weak pointer of `enable_shared_from_this`.
    itself: *const Node,
    own_counts: *const Counts,
    number: u64,
}

#[repr(C)]
struct Counts {
    _vtable: usize,
    owners: AtomicI32,
}

pub(super) struct Autograd {
    next_number: unsafe extern "C" fn() -> u64,
    /// Negative outside a backward pass.
    current_task: unsafe extern "C" fn() -> c_int,
    current_node: Option<unsafe extern "C" fn() -> SharedNode>,
    forward: Box<[Slot]>,
    /// The stack of the last call, if that was made by `backward()`.
    caller: Slot,
}

impl Autograd {
    /// PyTorch's functions, if it is loaded.
    pub(super) fn find() -> Option<Self> {
        // SAFETY: nothing is loaded, and the handle is kept so that the library stays.
        let library = unsafe {
            libc::dlopen(
                c"libtorch_cpu.so".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            )
        };
        if library.is_null() {
            return None;
        }
        // SAFETY: the mangled names fix the parameters, and the first two have always returned integers.
        unsafe {
            let current_task: unsafe extern "C" fn() -> c_int =
                symbol(library, c"_ZN5torch8autograd25get_current_graph_task_idEv")?;
            let is_known = release(current_task as *const c_void)
                .is_some_and(|it| KNOWN_RELEASES.contains(&it));
            Some(Self {
                next_number: symbol(library, c"_ZN2at15sequence_number4peekEv")?,
                current_task,
                current_node: symbol(library, c"_ZN5torch8autograd16get_current_nodeEv")
                    .filter(|_| is_known),
                forward: Slot::many(FILED),
                caller: Slot::default(),
            })
        }
    }

    pub(super) fn knows_nodes(&self) -> bool {
        self.current_node.is_some()
    }

    #[inline]
    pub(super) fn is_in_backward(&self) -> bool {
        // SAFETY: it only reads a variable of the calling thread.
        unsafe { (self.current_task)() >= 0 }
    }

    /// Files the stack of a call under the last node that its thread has made. A backward pass makes nodes
    /// too if it runs part of the model again, or is itself differentiated.
    #[inline]
    pub(super) fn file(&self, stack: Option<&'static Stack>, is_backward: bool) {
        // SAFETY: it only reads a variable of the calling thread.
        let Some(number) = unsafe { (self.next_number)() }.checked_sub(1) else {
            return;
        };
        if !is_backward {
            ranges::lend();
            self.caller.set(0, stack.filter(|it| it.calls_backward));
        }
        let key = number << THREAD_BITS | u64::from(thread_id::current());
        let slot = &self.forward[number as usize % FILED];
        let (_, old_key) = slot.get();
        if old_key >> THREAD_BITS != number || old_key == 0 {
            slot.set(key, stack);
        } else if old_key != key {
            // Each thread counts by itself, so the node could be either's.
            slot.set(key, None);
        }
    }

    /// The stack of the running node's forward operation, or else that of `backward()`.
    #[inline]
    pub(super) fn forward_stack(&self) -> Option<&'static Stack> {
        let filed = self.node_number().and_then(|number| {
            let (stack, key) = self.forward[number as usize % FILED].get();
            stack.filter(|_| key >> THREAD_BITS == number)
        });
        filed.or_else(|| self.caller.get().0)
    }

    #[inline]
    fn node_number(&self) -> Option<u64> {
        // SAFETY: the release is one in which it returns a shared pointer to a node. The engine holds
        // that node while it runs, so the reference that is given back here is never the last.
        unsafe {
            let shared = self.current_node?();
            let node = shared.node.as_ref()?;
            (*shared.counts).owners.fetch_sub(1, AcqRel);
            (node.itself == shared.node && node.own_counts == shared.counts).then_some(node.number)
        }
    }
}

/// The minor number of PyTorch 2, from the `version.py` above the library that has a function.
fn release(function: *const c_void) -> Option<u32> {
    // SAFETY: zeros are a valid value, and the name that it is given lives as long as the library.
    let library = unsafe {
        let mut about = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(function, &raw mut about) == 0 || about.dli_fname.is_null() {
            return None;
        }
        CStr::from_ptr(about.dli_fname).to_str().ok()?
    };
    let text = std::fs::read_to_string(Path::new(library).with_file_name("../version.py")).ok()?;
    let (_, rest) = text.split_once("__version__ = '2.")?;
    rest.split_once('.')?.0.parse().ok()
}
