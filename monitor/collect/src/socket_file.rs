//! The file of a listening socket, which anyone with the right may remove or replace.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// The file is removed when this is dropped, unless another has taken its place. Drop it before the
/// socket, which keeps the inode from being used again.
#[derive(Debug)]
pub struct SocketFile {
    path: PathBuf,
    /// The device and the inode.
    identity: (u64, u64),
}

impl SocketFile {
    /// Has `bind` make a socket at `path`, and lets any user connect to it.
    ///
    /// A socket that a killed process left there is removed first. A live one is not.
    pub fn bind<S>(path: &Path, bind: impl FnOnce() -> io::Result<S>) -> io::Result<(Self, S)> {
        if is_dead_socket(path) {
            fs::remove_file(path)?;
        }
        let socket = bind()?;
        let file = Self {
            path: path.to_owned(),
            identity: identity(path)?,
        };
        fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
        Ok((file, socket))
    }

    /// Where the file was made.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the path still leads to this socket.
    pub fn is_in_place(&self) -> bool {
        identity(&self.path).is_ok_and(|found| found == self.identity)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    let metadata = fs::symlink_metadata(path)?;
    Ok((metadata.dev(), metadata.ino()))
}

fn is_dead_socket(path: &Path) -> bool {
    // A datagram socket connects without waiting, and a listener never learns of it.
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixDatagram::unbound()
            .and_then(|socket| socket.connect(path))
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
