//! An open folder. All that the keeper touches is reached through one, so no symbolic link is followed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

pub(super) struct Folder(File);

impl Folder {
    /// The store's own path is the user's choice, and may be a link.
    pub(super) fn open(root: &Path) -> io::Result<Self> {
        Ok(Self(
            fs::open(root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into(),
        ))
    }

    pub(super) fn enter(&self, name: &str) -> io::Result<Self> {
        self.file(name, OFlags::DIRECTORY).map(Self)
    }

    /// Enters a folder, which is made if it is missing.
    pub(super) fn make(&self, name: &str) -> io::Result<Self> {
        match fs::mkdirat(&self.0, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.enter(name),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        // Without `NONBLOCK`, opening a named pipe would hang.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(fs::openat(&self.0, name, flags, Mode::from_raw_mode(0o666))?.into())
    }

    pub(super) fn create(&self, name: &str) -> io::Result<File> {
        self.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    pub(super) fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// The bytes of disk that a plain file uses. Anything else has none.
    pub(super) fn disk_use(&self, name: &str) -> io::Result<Option<u64>> {
        let stat = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?;
        // Some file systems count a new file's blocks late.
        let bytes = (i128::from(stat.st_blocks) * 512).max(stat.st_size.into()) as u64;
        Ok((FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile).then_some(bytes))
    }

    pub(super) fn rename(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, name, &to.0, new_name)?)
    }

    /// Removes a file, unless it is gone already.
    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        found(fs::unlinkat(&self.0, name, AtFlags::empty()).map_err(Into::into)).map(drop)
    }

    /// The kernel refuses unless the folder is empty, so a file that has just arrived is safe.
    pub(super) fn remove_if_empty(&self, name: &str) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR);
    }

    /// Makes the folder's entries outlast a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        match self.0.sync_all() {
            // Some network file systems cannot sync a folder.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }
}

/// Tells absence from failure. A link or a file in the place of a folder counts as absent.
pub(super) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
