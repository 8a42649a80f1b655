//! The process's one subscription to CUPTI, and whether it is still usable.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::cupti::Cupti;

pub(super) static CUPTI: OnceLock<Cupti> = OnceLock::new();
/// Whether CUPTI may be called. It finalises itself after a fatal error.
static TRACING: AtomicBool = AtomicBool::new(false);

pub(super) fn set_tracing(is_tracing: bool) {
    TRACING.store(is_tracing, Ordering::Release);
}

/// CUPTI, from the end of a successful start until a fatal error.
pub(super) fn tracing_cupti() -> Option<&'static Cupti> {
    CUPTI.get().filter(|_| TRACING.load(Ordering::Acquire))
}
