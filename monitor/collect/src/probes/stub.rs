//! Locates the empty function in the monitor's own executable that probes are tried on.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use super::ProbeError;
use crate::{arch, maps};

/// The file and offset of [`arch::trial_stub`].
pub(super) fn site() -> Result<(File, u64), ProbeError> {
    let pid = std::process::id() as i32;
    let address = arch::trial_stub as *const () as u64;
    let code = maps::code_of(pid)
        .map_err(ProbeError::Attach)?
        .into_iter()
        .find(|code| code.addresses.contains(&address))
        .ok_or(ProbeError::Missing("the monitor's own code"))?;
    // This path works even after an upgrade has replaced the file. But it leads to the dynamic
    // loader if the monitor was started through that.
    let file = match File::open("/proc/self/exe") {
        Ok(file) if file.metadata().is_ok_and(|found| found.ino() == code.inode) => file,
        _ => code.open(pid).map_err(ProbeError::Attach)?,
    };
    Ok((file, address - code.addresses.start + code.offset))
}
