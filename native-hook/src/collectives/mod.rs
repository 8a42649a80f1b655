//! Follows the operations of NCCL and RCCL: which communicator, which number, and which launch.
//!
//! They are learnt from NCCL's NVTX `payloads` where there are any, and else from its profiler
//! `plugin` interface. The hook numbers them itself, so that the numbers agree between ranks however
//! late a monitor starts. `ledger` ties them to launches, and `graphs` keeps those that are captured.

mod communicators;
mod graphs;
mod ledger;
pub(crate) mod payloads;
mod plugin;
mod thread;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};

use monitor_vendor::lock;

use self::ledger::Ledger;
pub(crate) use self::thread::{note_launch, note_node, note_runtime_launch};

static IN_USE: AtomicBool = AtomicBool::new(false);
/// No call leaves the hook while it is held.
static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

/// Whether the process has called NCCL. Until then a launch costs only this check.
#[inline]
pub(crate) fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

fn ledger() -> MutexGuard<'static, Ledger> {
    if !are_in_use() {
        IN_USE.store(true, Relaxed);
    }
    lock(&LEDGER)
}

/// Tells the current monitor of the communicators that it does not know.
pub(crate) fn announce_communicators() {
    if are_in_use()
        && let Ok(mut ledger) = LEDGER.try_lock()
    {
        ledger.communicators.announce();
    }
}

/// Notes a new graph, whose handle may have been another's.
pub(crate) fn note_new_graph(graph: usize) {
    if are_in_use() {
        ledger().graphs.forget(graph);
    }
}

pub(crate) fn note_clone(original: u64, clone: u64) {
    if are_in_use() {
        ledger().graphs.note_clone(original, clone);
    }
}

pub(crate) fn note_instantiation(executable: usize, graph: usize) {
    if are_in_use() {
        ledger().graphs.instantiate(executable, graph);
    }
}

/// Issues the operations of a graph that the call `id` has launched.
pub(crate) fn replay(executable: usize, id: u64) {
    ledger().replay(executable, id);
}
