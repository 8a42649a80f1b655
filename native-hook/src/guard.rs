//! Keeps the hook's panics from reaching the program.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::armed::is_armed;
use crate::notices;

/// Runs the body of an entry point, unless the hook is disarmed. A panic becomes a warning.
#[inline]
pub(crate) fn guarded(body: impl FnOnce()) {
    if is_armed()
        && let Err(panic) = catch_unwind(AssertUnwindSafe(body))
    {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        notices::warn(&format!(
            "the hook met a fault of its own and went on: {}",
            text.unwrap_or("no message")
        ));
    }
}
