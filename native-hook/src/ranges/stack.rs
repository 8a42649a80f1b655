//! The ranges that one thread has open.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use monitor_wire::loss::Loss;

use super::long::Innermost;
use super::{Domain, Range};
use crate::link;
use crate::thread_exit::AtThreadExit;

const MAX_OPEN: usize = 256;

thread_local! {
    static STACK: Cell<*const RefCell<Stack>> = const { Cell::new(ptr::null()) };
}

#[derive(Default)]
pub(super) struct Stack {
    /// In order of opening. One without a domain may be ended by any thread.
    open: Vec<(Option<Domain>, Arc<Range>)>,
    /// How many pushes found the stack full. As many pops are matched to them first.
    overflow: u32,
    innermost: Innermost,
}

/// Runs `body` on the thread's stack, if it has one.
#[inline]
pub(super) fn with_existing<T>(body: impl FnOnce(&mut Stack) -> Option<T>) -> Option<T> {
    // SAFETY: the pointer is null, or to a box that only this thread's exit frees.
    let stack = unsafe { STACK.get().as_ref() }?;
    // Only a signal handler could find it borrowed.
    body(&mut *stack.try_borrow_mut().ok()?)
}

/// Runs `body` on the thread's stack, which is made if need be.
pub(super) fn with<T>(body: impl FnOnce(&mut Stack) -> T) -> Option<T> {
    extern "C" fn free(_: *mut c_void) {
        let stack = STACK.replace(ptr::null());
        if !stack.is_null() {
            // SAFETY: the pointer came from a box, and nothing has it any more.
            drop(unsafe { Box::from_raw(stack.cast_mut()) });
        }
    }
    static FREE: AtThreadExit = AtThreadExit::new(free);
    if STACK.get().is_null() {
        STACK.set(Box::into_raw(Box::default()));
        FREE.arm();
    }
    with_existing(|stack| Some(body(stack)))
}

impl Stack {
    /// The open ranges, outermost first. After an overflow the innermost is unknown, so none is
    /// given.
    #[inline]
    pub(super) fn open_ranges(&self) -> impl DoubleEndedIterator<Item = &Arc<Range>> {
        let known = if self.overflow == 0 {
            &self.open[..]
        } else {
            &[]
        };
        known
            .iter()
            .map(|(_, range)| range)
            .filter(|range| !range.has_ended.load(Relaxed))
    }

    pub(super) fn push(&mut self, domain: Domain, open: impl FnOnce(u32) -> Arc<Range>) -> u32 {
        let depth = self.depth(domain);
        if self.has_room() {
            self.open.push((Some(domain), open(depth)));
            self.publish_innermost();
        } else {
            self.overflow = self.overflow.saturating_add(1);
            link::count(Loss::RangeOverflow, 1);
        }
        depth
    }

    pub(super) fn pop(&mut self, domain: Domain) -> Option<u32> {
        if self.overflow > 0 {
            self.overflow -= 1;
        } else {
            let innermost = self
                .open
                .iter()
                .rposition(|(owner, _)| *owner == Some(domain))?;
            self.open.remove(innermost).1.end();
            self.publish_innermost();
        }
        Some(self.depth(domain))
    }

    pub(super) fn add_started(&mut self, range: Arc<Range>) {
        if self.has_room() {
            self.open.push((None, range));
            self.publish_innermost();
        }
    }

    fn publish_innermost(&self) {
        let range = self.open_ranges().next_back();
        self.innermost.publish(range);
        super::lent::publish(range);
    }

    fn depth(&self, domain: Domain) -> u32 {
        let innermost = self.open.iter().rfind(|(owner, _)| *owner == Some(domain));
        innermost
            .map_or(0, |(_, range)| range.depth + 1)
            .saturating_add(self.overflow)
    }

    fn has_room(&mut self) -> bool {
        self.open
            .retain(|(_, range)| !range.has_ended.load(Relaxed));
        // Of the ranges that any thread may end, the oldest is the least likely to be innermost
        // again. It still gets its row when it ends.
        if self.open.len() == MAX_OPEN
            && let Some(oldest) = self.open.iter().position(|(domain, _)| domain.is_none())
        {
            self.open.remove(oldest);
        }
        self.overflow == 0 && self.open.len() < MAX_OPEN
    }
}
