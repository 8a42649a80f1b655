//! Inspects a process once, from outside, without watching it.

use std::io;
use std::path::{Path, PathBuf};

use monitor_wire::api::Library;

use crate::target::Target;
use crate::{clock, identity, maps};

/// What a process has mapped, and was started with.
pub struct ProcessInspection {
    pid: i32,
    environment: Vec<u8>,
    /// Its command line.
    pub command: String,
    /// The vendors' libraries, by the paths that the process knows.
    pub libraries: Vec<(Library, PathBuf)>,
    /// The hook, if it is loaded.
    pub hook: Option<PathBuf>,
}

impl ProcessInspection {
    /// Fails if the process is gone, or may not be looked at.
    pub fn of(pid: i32) -> io::Result<Self> {
        let code = maps::code_of(pid)?;
        let environment = std::fs::read(format!("/proc/{pid}/environ"))?;
        let (row, _) = identity::outline(pid, clock::now()).ok_or(io::ErrorKind::NotFound)?;
        let mut inspection = Self {
            pid,
            environment,
            command: identity::command(pid).unwrap_or(row.command),
            libraries: Vec::new(),
            hook: None,
        };
        for maps::Code { path, .. } in code {
            match Target::of(&path) {
                Some(Target::Hook) => inspection.hook = Some(path),
                Some(Target::Vendor(library)) => inspection.libraries.push((library, path)),
                None => {}
            }
        }
        // A probe splits a library's mapping.
        inspection.libraries.dedup();
        Ok(inspection)
    }

    /// A variable as it was when the process started.
    pub fn variable(&self, name: &str) -> Option<String> {
        identity::raw_variable(&self.environment, name).map(monitor_core::text::from_bytes)
    }

    /// Whether a title has been written over its variables, so that [`Self::variable`] misses
    /// some that are set.
    pub fn hides_variables(&self) -> bool {
        identity::is_erased(&self.environment)
    }

    /// The path by which the monitor reaches a file that the process knows as `path`.
    pub fn path_to(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(path) => Path::new(&format!("/proc/{}/root", self.pid)).join(path),
            Err(_) => Path::new(&format!("/proc/{}/cwd", self.pid)).join(path),
        }
    }
}
