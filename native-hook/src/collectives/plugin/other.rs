//! Finds the plugin that NCCL would have loaded if `NCCL_PROFILER_PLUGIN` did not name the hook. The
//! job may have put one on its search path after that variable was set.

use std::ffi::c_void;
use std::sync::OnceLock;

use libloading::Library;

use crate::notices;

const USUAL_NAMES: [&str; 2] = ["libnccl-profiler.so", "librccl-profiler.so"];

/// The address of its table for each version of the interface, from version 4 on.
static TABLES: [OnceLock<Option<usize>>; 3] = [const { OnceLock::new() }; 3];

/// Looks for the other plugin's table, once. `own` is the hook's.
pub(super) fn find(version: usize, own: *const c_void) {
    TABLES[version - 4].get_or_init(|| load(version).filter(|table| *table != own.addr()));
}

/// The table that [`find`] has found.
#[inline]
pub(super) fn table(version: usize) -> Option<*const c_void> {
    let address = (*TABLES[version - 4].get()?)?;
    Some(std::ptr::with_exposed_provenance(address))
}

fn load(version: usize) -> Option<usize> {
    for name in USUAL_NAMES {
        // SAFETY: NCCL would have loaded it at this very point.
        let Ok(library) = (unsafe { Library::new(name) }) else {
            continue;
        };
        let library = Box::leak(Box::new(library));
        let symbol = format!("ncclProfiler_v{version}");
        // SAFETY: only the symbol's address is taken, and the library stays loaded.
        if let Ok(table) = unsafe { library.get::<*const c_void>(symbol.as_bytes()) } {
            return Some(table.expose_provenance());
        }
        notices::warn(&format!(
            "{name} has no {symbol}, so the hook cannot pass NCCL's events on to it; set \
             NCCL_PROFILER_PLUGIN={name} to use it"
        ));
    }
    None
}
