//! Tells the files that are probed from all others, by name.

use std::path::Path;

use monitor_wire::HOOK_FILE_STEM;
use monitor_wire::api::Library;

use crate::maps::{self, Code};

/// A kind of file that is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Vendor(Library),
    Hook,
}

impl Target {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        if name.starts_with(HOOK_FILE_STEM) {
            Some(Self::Hook)
        } else {
            Library::of_file(name).map(Self::Vendor)
        }
    }
}

/// The mappings of a process that the probes are interested in. It may block.
pub(crate) fn libraries_of(pid: i32) -> Vec<(Code, Target)> {
    let mut libraries = Vec::new();
    for code in maps::code_of(pid).unwrap_or_default() {
        if let Some(target) = Target::of(&code.path) {
            libraries.push((code, target));
        }
    }
    libraries
}
