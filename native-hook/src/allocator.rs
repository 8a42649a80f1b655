//! The hook's allocator: `malloc`, and a reserve for when that fails.
//!
//! Rust aborts the process if an allocation fails. A program may use up its limit on memory, handle
//! that and go on, and the hook must not end it meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use linked_list_allocator::Heap;
use monitor_vendor::lock;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

const RESERVE_BYTES: usize = 8 << 20;

static RESERVE: Mutex<Heap> = Mutex::new(Heap::empty());
/// The reserve's address, or 0 if there is none.
static RESERVE_START: AtomicUsize = AtomicUsize::new(0);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Maps the reserve. It takes no memory until it is used.
pub(crate) fn set_reserve_aside() {
    let mut reserve = lock(&RESERVE);
    if RESERVE_START.load(Relaxed) != 0 {
        return;
    }
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address. The memory is never unmapped, and only the heap, which
    // is still empty, gets it.
    unsafe {
        if let Ok(start) = mmap_anonymous(ptr::null_mut(), RESERVE_BYTES, access, MapFlags::PRIVATE)
        {
            reserve.init(start.cast(), RESERVE_BYTES);
            RESERVE_START.store(start.addr(), Relaxed);
        }
    }
}

#[cold]
fn take_from_reserve(layout: Layout) -> *mut u8 {
    let taken = lock(&RESERVE).allocate_first_fit(layout);
    taken.map_or(ptr::null_mut(), NonNull::as_ptr)
}

#[inline]
fn is_in_reserve(memory: *mut u8) -> bool {
    let start = RESERVE_START.load(Relaxed);
    start != 0 && (start..start + RESERVE_BYTES).contains(&memory.addr())
}

// SAFETY: each block comes from one of two allocators, and its address shows which takes it back.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let memory = unsafe { System.alloc(layout) };
        if memory.is_null() {
            take_from_reserve(layout)
        } else {
            memory
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, and a block is not null.
        unsafe {
            if is_in_reserve(memory) {
                lock(&RESERVE).deallocate(NonNull::new_unchecked(memory), layout);
            } else {
                System.dealloc(memory, layout);
            }
        }
    }
}
