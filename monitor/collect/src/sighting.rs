//! One look at a process from outside, without watching it.

use std::io;
use std::path::{Path, PathBuf};

use monitor_wire::api::Library;

use crate::probes::Target;
use crate::{identity, maps};

/// What a process has mapped, and was started with.
pub struct Sighting {
    pid: i32,
    environment: Vec<u8>,
    /// Its command line.
    pub command: String,
    /// The vendors' libraries, by the paths that the process knows.
    pub libraries: Vec<(Library, PathBuf)>,
    /// The hook, if it is loaded.
    pub hook: Option<PathBuf>,
}

impl Sighting {
    /// Fails if the process is gone, or may not be looked at.
    pub fn of(pid: i32) -> io::Result<Self> {
        let (code, environment) = (
            maps::code_of(pid)?,
            std::fs::read(format!("/proc/{pid}/environ"))?,
        );
        let command = identity::describe(pid, crate::now())
            .ok_or(io::ErrorKind::NotFound)?
            .0
            .command;
        let mut sighting = Self {
            pid,
            environment,
            command,
            libraries: Vec::new(),
            hook: None,
        };
        for maps::Code { path, .. } in code {
            match Target::of(&path) {
                Some(Target::Hook) => sighting.hook = Some(path),
                Some(Target::Vendor(library)) => sighting.libraries.push((library, path)),
                None => {}
            }
        }
        // A probe splits a library's mapping.
        sighting.libraries.dedup();
        Ok(sighting)
    }

    /// A variable as it was when the process started.
    pub fn variable(&self, name: &str) -> Option<String> {
        identity::raw_variable(&self.environment, name).map(monitor_core::text::from_bytes)
    }

    /// Whether a title has been written over its variables, so that [`Self::variable`] misses those that it has.
    pub fn hides_variables(&self) -> bool {
        identity::is_erased(&self.environment)
    }

    /// Where a path of the process's leads, seen from here.
    pub fn path_to(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(path) => Path::new(&format!("/proc/{}/root", self.pid)).join(path),
            Err(_) => Path::new(&format!("/proc/{}/cwd", self.pid)).join(path),
        }
    }
}
