//! Keeps hold of a job's file without keeping it open.
//!
//! Closing an open file can wait for its server, and a process cannot end before its files are
//! closed. A descriptor that only names the file (`O_PATH`) asks the server nothing.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};

use crate::pool::Pool;

static RELEASER: LazyLock<Pool> = LazyLock::new(|| Pool::new("release"));

/// The device, the inode and the time of last change.
pub(crate) type Version = (u64, u64, i64, i64);

/// A regular file, even after it is replaced or its process has ended. It may be dropped on any
/// thread.
pub(crate) struct HeldFile {
    /// Present until it is dropped.
    descriptor: Option<OwnedFd>,
    path: String,
    metadata: Metadata,
}

impl HeldFile {
    /// Takes hold of the file at `path`. It may block.
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let metadata = file.metadata()?;
        // Opening a device may have side effects.
        if !metadata.is_file() {
            return Err(io::Error::other("it is no file"));
        }
        Ok(Self {
            path: format!("/proc/self/fd/{}", file.as_raw_fd()),
            descriptor: Some(file.into()),
            metadata,
        })
    }

    /// A path that leads to the file for as long as it is held.
    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn inode(&self) -> u64 {
        self.metadata.ino()
    }

    /// What tells this file and its content from all others.
    pub(crate) fn version(&self) -> Version {
        let file = &self.metadata;
        (file.dev(), file.ino(), file.ctime(), file.ctime_nsec())
    }

    /// Opens the file for reading. That may block, and so may closing it.
    pub(crate) fn open(&self) -> io::Result<File> {
        // Without the flag, this would wait for the holder of a lease.
        File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&self.path)
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        // The last user of a file system that has been unmounted lazily waits for it to shut down.
        release(self.metadata.uid(), self.descriptor.take());
    }
}

/// Closes a descriptor of `user`'s on another thread.
pub(crate) fn release(user: u32, descriptor: Option<OwnedFd>) {
    RELEASER.run(user, move || drop(descriptor));
}
