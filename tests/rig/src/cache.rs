//! The cache of downloads and builds under `target/rig`, which threads and processes share.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

pub(crate) fn root() -> PathBuf {
    crate::workspace().join("target/rig")
}

/// Returns the folder `group/name`, which `fill` makes at the path it is given if it is missing.
pub(crate) fn entry(
    group: &str,
    name: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let parent = root().join(group);
    let folder = parent.join(name);
    if folder.exists() {
        return Ok(folder);
    }

    let unwritable = || format!("cannot write to {}", parent.display());
    fs::create_dir_all(&parent).with_context(unwritable)?;
    let lock = File::create(parent.join(format!(".{name}.lock"))).with_context(unwritable)?;
    lock.lock().with_context(unwritable)?;
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(&parent).with_context(unwritable)?;
        let draft = scratch.path().join(name);
        fill(&draft)?;
        fs::rename(&draft, &folder).with_context(unwritable)?;
    }
    Ok(folder)
}

/// Runs a command and returns its output. `install` is the command that provides the program.
pub(crate) fn run(command: &mut Command, install: &str) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{program} is not installed; run `{install}`")
        }
        result => result.with_context(|| format!("cannot start {program}"))?,
    };
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!(
            "{program} failed ({}):\n{}",
            output.status,
            complaint.trim()
        );
    }
    Ok(output.stdout)
}
