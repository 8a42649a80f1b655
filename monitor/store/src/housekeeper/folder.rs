//! An open folder. The housekeeper reaches every file through one, so that it follows no symbolic
//! link.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::partition::Partition;

pub(super) struct Folder(File);

impl Folder {
    /// The store's own path is the user's choice, and may be a link.
    pub(super) fn open(root: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::open(root, flags, Mode::empty())?;
        Ok(Self(folder.into()))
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

    /// The bytes of disk that a plain file uses. For anything else it returns `None`.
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
        let removed = fs::unlinkat(&self.0, name, AtFlags::empty());
        found(removed.map_err(Into::into))?;
        Ok(())
    }

    /// The kernel refuses unless the folder is empty, so a file that has just arrived is safe.
    fn remove_if_empty(&self, name: &str) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR);
    }

    /// Enters a host's folder in a partition. `self` is the store.
    pub(super) fn enter_partition(&self, partition: &Partition, host: &str) -> io::Result<Self> {
        self.enter(&partition.table)?
            .enter(&partition.date_folder())?
            .enter(&format!("host={host}"))
    }

    /// Removes a host's folder in a partition, and then the date's, if they are empty. `self` is
    /// the store.
    pub(super) fn remove_partition_if_empty(&self, partition: &Partition, host: &str) {
        let Ok(table) = self.enter(&partition.table) else {
            return;
        };
        if let Ok(date) = table.enter(&partition.date_folder()) {
            date.remove_if_empty(&format!("host={host}"));
            table.remove_if_empty(&partition.date_folder());
        }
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

/// Turns "not found" into `None`. A link or a file in the place of a folder counts as absent.
pub(super) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
