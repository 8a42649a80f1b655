//! Puts the hook, which this binary carries, where a job can load it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use monitor_wire::HOOK_FILE_STEM;
use rustix::fs::StatVfsMountFlags;
use tempfile::TempDir;

const LIBRARY: &[u8] = include_bytes!(env!("MONITOR_HOOK_LIBRARY"));
/// A socket's whole path must fit in 107 bytes.
const MAX_PARENT_BYTES: usize = 80;

/// A folder with the hook and room for the socket. It is removed when dropped.
pub struct RunFolder(TempDir);

impl RunFolder {
    /// Makes it in the first temporary folder from which code may be loaded.
    pub fn create() -> Result<Self> {
        let mut refusals = Vec::new();
        let chosen =
            ["TMPDIR", "XDG_RUNTIME_DIR", "HOME"].map(|name| std::env::var_os(name).map(PathBuf::from));
        let [tmpdir, runtime, home] = chosen;
        for parent in
            [tmpdir, Some("/tmp".into()), Some("/dev/shm".into()), runtime, home].into_iter().flatten()
        {
            match Self::create_in(&parent) {
                Ok(folder) => return Ok(folder),
                Err(error) => refusals.push(format!("{}: {error}", parent.display())),
            }
        }
        bail!(
            "there is no place for the hook ({}); set TMPDIR to a folder that is writable and allows programs",
            refusals.join("; ")
        )
    }

    fn create_in(parent: &std::path::Path) -> Result<Self> {
        let parent = parent.canonicalize()?;
        if parent.as_os_str().len() > MAX_PARENT_BYTES {
            bail!("the path is too long for a socket");
        }
        if parent.to_string_lossy().contains([' ', ':', '"']) {
            bail!("the path cannot stand in a list of libraries");
        }
        if rustix::fs::statvfs(&parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            bail!("it is mounted noexec");
        }
        let folder = Self(
            tempfile::Builder::new()
                .prefix("monitor-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir_in(parent)?,
        );
        fs::write(folder.hook(), LIBRARY)?;
        // Readable by all, whatever the umask: the job may change its user.
        fs::set_permissions(folder.hook(), PermissionsExt::from_mode(0o555))?;
        fs::set_permissions(folder.0.path(), PermissionsExt::from_mode(0o711))?;
        Ok(folder)
    }

    pub fn hook(&self) -> PathBuf {
        self.0.path().join(format!("{HOOK_FILE_STEM}.so"))
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("socket")
    }
}
