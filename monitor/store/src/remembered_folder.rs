//! Makes a deleted folder again as it was, so that it lets in the same users as before.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// The mode and owner of a folder, and of each folder above it.
#[derive(Clone, Debug)]
pub struct RememberedFolder {
    path: PathBuf,
    /// The folder itself comes first. The paths have no links in them.
    levels: Vec<(PathBuf, Metadata)>,
}

impl RememberedFolder {
    /// Remembers a folder that exists.
    pub fn of(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(Path::new(".").join(path))?;
        let mut levels = Vec::new();
        for level in path.canonicalize()?.ancestors() {
            levels.push((level.to_owned(), level.metadata()?));
        }
        Ok(Self { path, levels })
    }

    /// Where the folder was, with all links resolved.
    pub fn real_path(&self) -> &Path {
        &self.levels[0].0
    }

    /// Makes the folder if it is missing.
    pub fn restore(&self) -> io::Result<()> {
        if self.path.is_dir() {
            return Ok(());
        }
        for (level, metadata) in self.levels.iter().rev() {
            make_like(level, metadata)?;
        }
        // The path may have led through a link that is gone too.
        if let Some(parent) = self.path.parent() {
            fs::create_dir_all(parent)?;
        }
        make_like(&self.path, &self.levels[0].1)
    }
}

fn make_like(path: &Path, model: &Metadata) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => {}
        Err(_) if path.is_dir() => return Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(io::Error::new(
                ErrorKind::NotADirectory,
                format!("{} is not a folder", path.display()),
            ));
        }
        Err(error) => return Err(error),
    }
    // Through a descriptor, in case another user puts a link in the new folder's place.
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    // Only root may give a folder away, and some file systems have neither owners nor modes.
    let _ = fchown(&folder, None, Some(model.gid()));
    let _ = folder.set_permissions(model.permissions());
    let _ = fchown(&folder, Some(model.uid()), None);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn the_target_of_a_link_comes_back_with_the_mode_of_each_level() {
        let top = tempfile::tempdir().unwrap();
        let levels = [("private", 0o710), ("private/store", 0o2770)];
        for (name, mode) in levels {
            let path = top.path().join(name);
            fs::create_dir(&path).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
        let link = top.path().join("link");
        symlink("private/store", &link).unwrap();
        let folder = RememberedFolder::of(&link).unwrap();

        fs::remove_dir_all(top.path().join("private")).unwrap();
        folder.restore().unwrap();
        assert!(link.is_symlink() && link.is_dir());
        for (name, mode) in levels {
            let metadata = top.path().join(name).metadata().unwrap();
            assert_eq!(metadata.mode() & 0o7777, mode);
        }
    }
}
