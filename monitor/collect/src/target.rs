//! Tells the files that are probed from all others, by name.

use std::path::Path;

use monitor_wire::HOOK_FILE_STEM;
use monitor_wire::api::Library;

/// A kind of file that is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
