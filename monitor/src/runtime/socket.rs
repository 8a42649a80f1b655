//! The daemon's files: the hooks' socket, the control socket beside it, and the lock that guards
//! both.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use monitor_store::RememberedFolder;

pub const DEFAULT: &str = "/run/monitor/monitor.sock";
/// How often a monitor looks whether its sockets are still there.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub fn control_path(socket: &Path) -> PathBuf {
    beside(socket, ".control")
}

fn beside(socket: &Path, suffix: &str) -> PathBuf {
    let mut path = socket.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The right to listen on a socket. The kernel gives it up when the holder dies.
pub struct SocketLock {
    file: File,
    folder: RememberedFolder,
    pub path: PathBuf,
}

impl SocketLock {
    pub fn take(socket: &Path) -> Result<Self> {
        let cannot_use = || {
            format!(
                "cannot use {}; run as root, or choose another with --socket",
                socket.display()
            )
        };
        let folder = make_folder(socket).with_context(cannot_use)?;
        let file = open_lock_file(socket).with_context(cannot_use)?;
        lock(&file, socket)?;
        Ok(Self {
            file,
            folder,
            path: socket.to_owned(),
        })
    }

    /// Makes the folder and takes the lock again if they have been removed. Fails while another
    /// monitor has the socket.
    pub fn restore(&mut self) -> Result<()> {
        if self.is_in_place() {
            return Ok(());
        }
        let file = self
            .folder
            .restore()
            .and_then(|()| open_lock_file(&self.path))
            .with_context(|| format!("cannot listen on {}", self.path.display()))?;
        lock(&file, &self.path)?;
        self.file = file;
        Ok(())
    }

    fn is_in_place(&self) -> bool {
        let found = fs::symlink_metadata(beside(&self.path, ".lock"));
        match (self.file.metadata(), found) {
            (Ok(ours), Ok(found)) => (ours.dev(), ours.ino()) == (found.dev(), found.ino()),
            _ => false,
        }
    }
}

fn make_folder(socket: &Path) -> std::io::Result<RememberedFolder> {
    let folder = socket.with_file_name("");
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(&folder)?;
    RememberedFolder::of(&folder)
}

fn open_lock_file(socket: &Path) -> std::io::Result<File> {
    // Others may not read it, because whoever can open it could hold the lock.
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(beside(socket, ".lock"))
}

fn lock(mut file: &File, socket: &Path) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            let holder = std::io::read_to_string(file).unwrap_or_default();
            bail!(
                "another monitor (pid {}) is using {}; stop it, or choose another with --socket",
                holder.trim().escape_default(),
                socket.display()
            );
        }
        result => result.with_context(|| format!("cannot lock {}", socket.display()))?,
    }
    // The pid is only for the message above.
    let _ = file
        .set_len(0)
        .and_then(|()| file.write_all(std::process::id().to_string().as_bytes()));
    Ok(())
}
