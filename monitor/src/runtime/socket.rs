//! The daemon's files: the hooks' socket, the control socket beside it, and the lock that guards
//! both.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub const DEFAULT: &str = "/run/monitor/monitor.sock";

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
    _file: File,
    pub path: PathBuf,
}

impl SocketLock {
    /// Takes the socket, and clears away what a killed holder left.
    pub fn take(socket: &Path) -> Result<Self> {
        let mut file = open_lock_file(socket).with_context(|| {
            format!(
                "cannot use {}; run as root, or choose another with --socket",
                socket.display()
            )
        })?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let holder = std::io::read_to_string(&file).unwrap_or_default();
                bail!(
                    "another monitor (pid {}) is using {}; stop it, or choose another with \
                     --socket",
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
        let lock = Self {
            _file: file,
            path: socket.to_owned(),
        };
        lock.remove_sockets();
        Ok(lock)
    }

    fn remove_sockets(&self) {
        for path in [self.path.clone(), control_path(&self.path)] {
            if fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket()) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

impl Drop for SocketLock {
    fn drop(&mut self) {
        self.remove_sockets();
    }
}

fn open_lock_file(socket: &Path) -> std::io::Result<File> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(socket.with_file_name(""))?;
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
