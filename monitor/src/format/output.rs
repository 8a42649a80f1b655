//! A file or folder that appears whole or not at all.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{Builder, NamedTempFile, TempDir};

/// A hidden draft beside the path. It is removed unless it is finished.
pub struct Draft<T> {
    hidden: T,
    path: PathBuf,
    may_replace: bool,
}

fn beside<T>(
    path: &Path,
    mode: u32,
    make: impl FnOnce(&Builder<'_, '_>, &Path) -> std::io::Result<T>,
) -> Result<Draft<T>> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    ensure!(
        folder.is_dir(),
        "cannot write {}: there is no folder {}",
        path.display(),
        folder.display()
    );
    // The user's umask applies, as to any new file.
    let draft = make(
        Builder::new()
            .prefix(".monitor-")
            .permissions(Permissions::from_mode(mode)),
        folder,
    );
    Ok(Draft {
        hidden: draft.with_context(|| format!("cannot write {}", path.display()))?,
        path,
        may_replace: false,
    })
}

impl Draft<NamedTempFile> {
    pub fn file(path: &Path, may_replace: bool) -> Result<Self> {
        if let Ok(known) = path.metadata() {
            ensure!(
                known.is_file(),
                "{} is not a plain file; name one",
                path.display()
            );
            ensure!(
                may_replace,
                "{} exists; --force replaces it",
                path.display()
            );
        }
        // A symbolic link is followed, so that its target is replaced and the link stays.
        let draft = beside(
            &path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            0o666,
            |builder, folder| builder.tempfile_in(folder),
        )?;
        Ok(Self {
            may_replace,
            ..draft
        })
    }

    pub fn draft(&self) -> &NamedTempFile {
        &self.hidden
    }

    /// Adds the last bytes, and gives it its name.
    pub fn finish(self, bytes: &[u8]) -> Result<()> {
        let path = self.path.clone();
        self.persist(bytes)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn persist(mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.hidden.write_all(bytes)?;
        // Synced first, or a crash could leave the name on an empty file.
        self.hidden.as_file().sync_data()?;
        if self.may_replace {
            self.hidden.persist(&self.path)?;
        } else {
            // Another program may have taken the name meanwhile.
            self.hidden.persist_noclobber(&self.path)?;
        }
        Ok(())
    }
}

impl Draft<TempDir> {
    pub fn folder(path: &Path) -> Result<Self> {
        let is_free = !path.exists()
            || path
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_none());
        ensure!(
            is_free,
            "{} exists and is not an empty folder; name a new one",
            path.display()
        );
        beside(path, 0o777, |builder, folder| builder.tempdir_in(folder))
    }

    pub fn path(&self) -> &Path {
        self.hidden.path()
    }

    pub fn finish(self) -> Result<()> {
        std::fs::rename(self.hidden.path(), &self.path)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
