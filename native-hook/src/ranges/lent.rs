//! Lends the innermost range of the thread that calls PyTorch's `backward()` to the threads that run it.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use super::{Range, lock_or_give_up};

static LENT: Mutex<Option<Arc<Range>>> = Mutex::new(None);

thread_local!(static IS_LENDER: Cell<bool> = const { Cell::new(false) });

/// Makes the calling thread a lender, since it runs a forward pass.
#[inline]
pub(crate) fn lend() {
    if !IS_LENDER.replace(true) {
        publish(super::innermost().as_ref());
    }
}

/// Notes the calling thread's innermost range.
#[inline]
pub(super) fn publish(range: Option<&Arc<Range>>) {
    if IS_LENDER.get()
        && let Some(mut lent) = lock_or_give_up(&LENT)
    {
        *lent = range.cloned();
    }
}

pub(crate) fn borrowed() -> Option<Arc<Range>> {
    lock_or_give_up(&LENT)?.clone()
}
