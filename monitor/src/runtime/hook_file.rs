//! Puts the hook, which this binary carries, where a job can load it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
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
        let parents = [
            Some(tempfile::env::temp_dir().into()),
            Some("/tmp".into()),
            Some("/dev/shm".into()),
            std::env::var_os("XDG_RUNTIME_DIR"),
            std::env::var_os("HOME"),
        ];
        for parent in parents.into_iter().flatten().map(PathBuf::from) {
            match Self::create_in(&parent) {
                Ok(folder) => return Ok(folder),
                Err(error) => refusals.push(format!("{}: {error}", parent.display())),
            }
        }
        bail!(
            "there is no place for the hook ({}); set TMPDIR to a folder that is writable and \
             allows programs",
            refusals.join("; ")
        )
    }

    fn create_in(parent: &Path) -> Result<Self> {
        let parent = parent.canonicalize()?;
        if parent.as_os_str().len() > MAX_PARENT_BYTES {
            bail!("the path is too long for a socket");
        }
        check_listable(&parent)?;
        check_loadable(&parent)?;
        let folder = Self(
            tempfile::Builder::new()
                .prefix("monitor-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir_in(parent)?,
        );
        folder.write_hook()?;
        Ok(folder)
    }

    /// Makes the folder and the hook again if they are gone, as after a clean-up of `/tmp`.
    pub fn restore(&self) -> Result<()> {
        if !self.path().exists() {
            fs::DirBuilder::new().mode(0o700).create(self.path())?;
        }
        let folder = fs::symlink_metadata(self.path())?;
        if !folder.is_dir() || !is_trusted(&folder) {
            bail!("another user has taken the name {}", self.path().display());
        }
        if !self.hook().exists() {
            self.write_hook()?;
        }
        Ok(())
    }

    fn write_hook(&self) -> Result<()> {
        fs::set_permissions(self.path(), PermissionsExt::from_mode(0o711))?;
        if !fits_file_size_limit() {
            return Ok(());
        }
        // Under another name at first, since a job that loaded half of it would crash.
        let mut draft = tempfile::NamedTempFile::new_in(self.path())?;
        draft.write_all(LIBRARY)?;
        // Readable by all, whatever the umask: the job may change its user.
        fs::set_permissions(&draft, PermissionsExt::from_mode(0o555))?;
        draft.persist(self.hook())?;
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn hook(&self) -> PathBuf {
        self.0.path().join(format!("{HOOK_FILE_STEM}.so"))
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("socket")
    }
}

/// Whether this process may write a file as large as the hook.
pub fn fits_file_size_limit() -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize);
    limit
        .current
        .is_none_or(|bytes| bytes >= LIBRARY.len() as u64)
}

/// Keeps the hook for jobs that outlive this command, and returns its path.
///
/// The name depends on the content, so a file that running jobs have mapped is never overwritten.
pub fn install(socket: &Path, chosen: Option<&Path>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    LIBRARY.hash(&mut hasher);
    let name = format!("{HOOK_FILE_STEM}-{:016x}.so", hasher.finish());
    if let Some(folder) = chosen {
        return make_folder(folder)
            .and_then(|folder| install_in(&folder, &name))
            .with_context(|| format!("--hook-dir {} cannot hold the hook", folder.display()));
    }
    let mut refusals = Vec::new();
    for folder in usual_folders(socket) {
        // The daemon's copy is for every job, also for those that preload it.
        let installed = make_folder(&folder).and_then(|folder| {
            check_listable(&folder)?;
            install_in(&folder, &name)
        });
        match installed {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{}: {error}", folder.display())),
        }
    }
    bail!(
        "there is no place for the hook ({}); give `monitor env` a folder with --hook-dir",
        refusals.join("; ")
    )
}

fn usual_folders(socket: &Path) -> Vec<PathBuf> {
    let mut folders = vec![socket.with_file_name(""), "/var/lib/monitor".into()];
    if let Some(home) = std::env::home_dir() {
        folders.push(home.join(".cache/monitor"));
    }
    folders
}

/// Whether root or this user owns the file. Any other owner could change it after it is checked.
fn is_trusted(file: &fs::Metadata) -> bool {
    file.uid() == 0 || file.uid() == rustix::process::geteuid().as_raw()
}

/// Makes the folder if need be, and returns its canonical path. An empty path is the current one.
fn make_folder(folder: &Path) -> Result<PathBuf> {
    let folder = Path::new(".").join(folder);
    fs::create_dir_all(&folder)?;
    Ok(folder.canonicalize()?)
}

fn install_in(folder: &Path, name: &str) -> Result<PathBuf> {
    check_loadable(folder)?;
    let path = folder.join(name);

    if !is_trusted(&folder.metadata()?) {
        bail!("it is another user's");
    }
    if !fs::symlink_metadata(&path).is_ok_and(|file| file.is_file() && is_trusted(&file))
        || fs::read(&path)? != LIBRARY
    {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(LIBRARY)?;
        draft
            .as_file()
            .set_permissions(PermissionsExt::from_mode(0o555))?;
        draft.persist(&path)?;
    }
    // The link is only a convenience, and this user may not be allowed to write it.
    let _ = link_as_newest(folder, name);
    Ok(path)
}

/// Links a fixed name to the newest hook, for use in a pod's template. A running process keeps the
/// file that the link named when it was loaded.
fn link_as_newest(folder: &Path, name: &str) -> std::io::Result<()> {
    let link = folder.join(format!("{HOOK_FILE_STEM}.so"));
    if link.exists() && fs::read_link(&link)? == Path::new(name) {
        return Ok(());
    }
    let draft = tempfile::Builder::new()
        .make_in(folder, |draft| std::os::unix::fs::symlink(name, draft))?;
    Ok(draft.persist(link)?)
}

/// Refuses a path that ROCm's variables would split.
pub fn check_listable(path: &Path) -> Result<()> {
    for (separator, name) in [(' ', "space"), (':', "colon"), ('"', "double quote")] {
        if path.to_string_lossy().contains(separator) {
            bail!(
                "the path has a {name}, which a list such as LD_PRELOAD or HSA_TOOLS_LIB cannot hold"
            );
        }
    }
    Ok(())
}

fn check_loadable(folder: &Path) -> Result<()> {
    if rustix::fs::statvfs(folder)?
        .f_flag
        .contains(StatVfsMountFlags::NOEXEC)
    {
        bail!("it is mounted noexec");
    }
    Ok(())
}
