//! Locates the empty function in the monitor's own executable that probes are tried on.

use super::ProbeError;
use crate::held_file::HeldFile;
use crate::{arch, maps};

/// The file and offset of [`arch::trial_stub`].
pub(super) fn site() -> Result<(HeldFile, u64), ProbeError> {
    let pid = std::process::id() as i32;
    let address = arch::trial_stub as *const () as u64;
    let code = maps::code_of(pid)
        .map_err(ProbeError::Attach)?
        .into_iter()
        .find(|code| code.addresses.contains(&address))
        .ok_or(ProbeError::Missing("the monitor's own code"))?;
    // This path works even after an upgrade has replaced the file. But it leads to the dynamic
    // loader if the monitor was started through that.
    let file = match HeldFile::at("/proc/self/exe".as_ref()) {
        Ok(file) if file.inode() == code.inode => file,
        _ => code.hold(pid).map_err(ProbeError::Attach)?,
    };
    Ok((file, address - code.addresses.start + code.offset))
}
