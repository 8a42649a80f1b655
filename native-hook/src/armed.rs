//! Whether the hook may act. It may not in a forked child, where its thread is gone and its locks
//! may be held.

use std::sync::atomic::{AtomicBool, Ordering};

static ARMED: AtomicBool = AtomicBool::new(true);

#[inline]
pub(crate) fn is_armed() -> bool {
    ARMED.load(Ordering::Relaxed)
}

/// Turns the hook off for the rest of the process's life. Async-signal-safe.
pub(crate) fn disarm() {
    ARMED.store(false, Ordering::Relaxed);
}
