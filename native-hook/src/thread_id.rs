//! The calling thread's id, cached so that a launch makes no system call for it.

use std::cell::Cell;

thread_local!(static TID: Cell<u32> = const { Cell::new(0) });

#[inline]
pub(crate) fn current() -> u32 {
    if TID.get() == 0 {
        TID.set(rustix::thread::gettid().as_raw_pid() as u32);
    }
    TID.get()
}

/// Clears the cache in every forked child, whose thread has a new id.
pub(crate) fn forget_at_fork() {
    extern "C" fn forget() {
        TID.set(0);
    }
    // SAFETY: the handler is async-signal-safe, and this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(forget)) };
}
