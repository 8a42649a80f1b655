//! The id of the call that a thread is in: the probe's, from the current monitor's mailbox, or else
//! one that the hook mints.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use monitor_wire::api::ApiId;
use monitor_wire::{HOOK_ID_BIT, now_ns};

use crate::link;
use crate::mailbox::{InProgress, Mailbox, Posted};

/// See [`Mailbox::take`].
#[inline]
pub(crate) fn take(api: ApiId) -> Posted {
    match mailbox() {
        Some(mailbox) => mailbox.take(api),
        None => Posted::Nothing,
    }
}

/// See [`Mailbox::peek`].
#[inline]
pub(crate) fn peek() -> Option<InProgress> {
    mailbox()?.peek()
}

/// Whether the probes report this process's launches.
#[inline]
pub(crate) fn launches_are_probed() -> bool {
    mailbox().is_some_and(Mailbox::launches_are_probed)
}

/// An id for a call that the probes gave none.
#[inline]
pub(crate) fn mint() -> u64 {
    // No program makes a call every nanosecond, so ids that start from the clock do not repeat
    // after `exec`.
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(now_ns()));
    HOOK_ID_BIT | NEXT.fetch_add(1, Relaxed)
}

#[inline]
fn mailbox() -> Option<&'static Mailbox> {
    link::current()?.mailbox.get()
}
