//! The library that a GPU driver loads into a watched program. It passes the device's work to the monitor.
//!
//! The program comes first: nothing here waits for the monitor after start-up, prints, or lets a panic out.

mod amd;
mod link;
mod loaded;
mod mailbox;
mod names;
mod notices;
mod nvidia;
mod worker;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use monitor_wire::env;

/// Cleared for good in a forked child, where our thread is gone and our locks may be held.
static ARMED: AtomicBool = AtomicBool::new(true);

/// Called by libcuda during the first `cuInit`, if `CUDA_INJECTION64_PATH` names this library.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static ONCE: Once = Once::new();
    start(|| ONCE.call_once(|| worker::add(nvidia::start())));
    1
}

/// Called by ROCr during `hsa_init`, if `HSA_TOOLS_LIB` names this library or it is preloaded.
///
/// # Safety
/// `table` must be the runtime's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(
    table: *const amd::Root,
    _version: u64,
    _failed: u64,
    _names: *const c_void,
) -> bool {
    // SAFETY: the caller's promise; the runtime has not handed the table to anyone yet.
    start(|| unsafe { table.as_ref().into_iter().for_each(|root| amd::load(root)) });
    true
}

/// Called by ROCr during the last `hsa_shut_down`.
#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    guarded(amd::unload);
}

/// Marks the library as a tool for ROCr to find among the preloaded ones. Tools load in the order of this number.
#[unsafe(no_mangle)]
pub static HSA_AMD_TOOL_PRIORITY: u32 = 1000;

fn start(vendor: impl FnOnce()) {
    guarded(|| {
        if !std::env::var(env::HOOK).is_ok_and(|value| value.eq_ignore_ascii_case("off")) {
            std::panic::set_hook(Box::new(|_| {}));
            vendor();
        }
    });
}

/// The calling thread's id, with one system call in its life.
fn tid() -> u32 {
    thread_local!(static TID: Cell<u32> = const { Cell::new(0) });
    if TID.get() == 0 {
        TID.set(rustix::thread::gettid().as_raw_pid() as u32);
    }
    TID.get()
}

fn is_armed() -> bool {
    ARMED.load(Ordering::Relaxed)
}

/// Runs the body of an entry point, unless the hook is disarmed.
#[inline]
fn guarded(body: impl FnOnce()) {
    if is_armed()
        && let Err(panic) = catch_unwind(AssertUnwindSafe(body))
    {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        notices::warn(&format!(
            "the hook met a fault of its own and went on: {}",
            text.unwrap_or("no message")
        ));
    }
}

/// Locks, also after a panic: all guarded state is valid between any two statements.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
