//! Gives freed memory back to the system, so that the daemon's size follows its load and not its peak.

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(2);

/// Above the rows of one step under full load. Mapped anew each time, they would cost a quarter of the daemon's CPU.
const LARGEST_REUSED: i32 = 8 << 20;

/// Never returns. Left alone, glibc lets each thread keep the scratch memory of its largest flush or merge.
pub(super) async fn keep_small() {
    // SAFETY: `mallopt` takes two integers and sets a parameter under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_REUSED);
        libc::mallopt(libc::M_TRIM_THRESHOLD, LARGEST_REUSED);
    }
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        // SAFETY: `malloc_trim` locks each arena and releases only pages that hold no allocation.
        unsafe { libc::malloc_trim(0) };
    }
}
