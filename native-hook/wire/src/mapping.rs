//! Memory that is shared with another process.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A shared mapping, seen as atomic words because the other side may write at any time.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<AtomicU64>,
    bytes: usize,
    /// False if the addresses are those of another mapping, which is never dropped.
    owns_addresses: bool,
}

// SAFETY: the memory is reached only through atomics, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `bytes` of a file that cannot shrink. With `populate`, no later access pays
    /// for a page fault.
    pub fn new(file: BorrowedFd<'_>, bytes: usize, populate: bool) -> io::Result<Self> {
        let mut flags = MapFlags::SHARED;
        flags.set(MapFlags::POPULATE, populate);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mmap(ptr::null_mut(), bytes, READ_WRITE, flags, file, 0) }?;
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            bytes,
            owns_addresses: true,
        })
    }

    /// Maps as much of another such file at the same addresses, and populates it. Whoever still
    /// uses `self` then sees that file too.
    pub fn reuse(&'static self, file: BorrowedFd<'_>) -> io::Result<Self> {
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
        let start = self.start.as_ptr().cast();
        // SAFETY: this replaces only our own range, which is never unmapped. To its users the words
        // change, which the other process could have done as well.
        if let Err(error) = unsafe { mmap(start, self.bytes, READ_WRITE, flags, file, 0) } {
            // A failure may leave a hole.
            self.detach();
            return Err(error.into());
        }
        Ok(Self {
            start: self.start,
            bytes: self.bytes,
            owns_addresses: false,
        })
    }

    /// The memory.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range is mapped and page-aligned until `self` is dropped, and any bits are a
        // valid word.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.bytes / 8) }
    }

    /// Gives the memory back but keeps the addresses valid, for threads that may still be using
    /// them.
    pub fn detach(&self) {
        // Private memory would count against the limit on the process's data.
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: this replaces only our own range, in one step. To its users the words become
        // zero, which the other process could have done as well.
        let _ =
            unsafe { mmap_anonymous(self.start.as_ptr().cast(), self.bytes, READ_WRITE, flags) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.owns_addresses {
            // SAFETY: the range is ours, and no borrow of it outlives `self`.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.bytes) };
        }
    }
}
