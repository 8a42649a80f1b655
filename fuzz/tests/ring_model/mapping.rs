//! Stands in for the shared memory, with words that loom watches.

use std::cell::Cell;
use std::io;
use std::os::fd::BorrowedFd;
use std::panic::Location;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

thread_local! {
    /// The line of `ring.rs` that runs as `Relaxed`. All of loom's threads share one real thread.
    pub static WEAKENED: Cell<Option<u32>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub struct Word {
    value: AtomicU64,
    /// Written with each store, so that loom reports two stores that nothing orders.
    shadow: UnsafeCell<()>,
}

#[track_caller]
fn effective(order: Ordering) -> Ordering {
    if WEAKENED.get() == Some(Location::caller().line()) {
        Ordering::Relaxed
    } else {
        order
    }
}

impl Word {
    #[track_caller]
    pub fn load(&self, order: Ordering) -> u64 {
        self.value.load(effective(order))
    }

    #[track_caller]
    pub fn store(&self, value: u64, order: Ordering) {
        self.shadow.with_mut(|_| ());
        self.value.store(value, effective(order));
    }
}

impl std::ops::Deref for Word {
    type Target = AtomicU64;

    fn deref(&self) -> &AtomicU64 {
        &self.value
    }
}

#[derive(Clone, Debug)]
pub struct Mapping(Rc<[Word]>);

// The signatures are those of the real mapping.
#[allow(clippy::unused_self)]
impl Mapping {
    pub fn of(words: usize) -> Self {
        Self(
            (0..words)
                .map(|_| Word {
                    value: AtomicU64::new(0),
                    shadow: UnsafeCell::new(()),
                })
                .collect(),
        )
    }

    pub fn new(_: BorrowedFd<'_>, _: usize, _: bool) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn reuse(&self, _: BorrowedFd<'_>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn words(&self) -> &[Word] {
        &self.0
    }

    pub fn detach(&self) {}
}
