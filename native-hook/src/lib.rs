//! The library that a GPU driver loads into a watched program. It passes the device's work to the monitor.
//!
//! The program comes first: nothing here waits for the monitor after start-up, prints, or lets a panic out.

mod link;
mod mailbox;
mod names;
mod notices;
mod nvidia;
mod worker;

use std::ffi::c_int;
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
    guarded(|| {
        ONCE.call_once(|| {
            if !std::env::var(env::HOOK).is_ok_and(|value| value.eq_ignore_ascii_case("off")) {
                std::panic::set_hook(Box::new(|_| {}));
                worker::start(nvidia::start());
            }
        });
    });
    1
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
