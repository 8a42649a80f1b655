//! The lab library, which changes how a program runs in order to study it. It runs kernels one at a
//! time, captures their arguments and buffers, or collects NPU traces. Unlike the hook it makes the
//! program wait, so only the commands for those modes inject it.
//!
//! This file has the entry points that the drivers call. The monitor and the library talk through
//! files in a folder: see `run`.

mod amd;
mod capture;
mod nvidia;
mod run;
mod xrt;

use std::ffi::{c_int, c_void};
use std::sync::Once;

use libloading::os::unix::{Library, RTLD_NOW};
use monitor_vendor::hsa::Root;

use crate::run::{RUN, note};

/// A function of the hook, if the run has one.
///
/// # Safety
/// `T` must be its type.
unsafe fn hook<T: Copy>(name: &str) -> Option<T> {
    let path = RUN.as_ref()?.plan.hook.as_ref()?;
    // SAFETY: the caller's promise. The hook has no initialisers and is never unloaded.
    let found =
        unsafe { Library::open(Some(path), RTLD_NOW).and_then(|hook| Ok(*hook.get::<T>(name)?)) };
    if let Err(error) = &found {
        note(&format!("cannot load the hook: {error}"));
    }
    found.ok()
}

/// Called by libcuda during the first `cuInit`.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: that is its type.
        let start_hook =
            unsafe { hook::<extern "C" fn() -> c_int>("InitializeInjectionSerialized") };
        if let Some(start_hook) = start_hook {
            start_hook();
        } else if capture::wanted().is_some()
            && let Err(reason) = nvidia::start()
        {
            note(&reason);
        }
    });
    1
}

/// Called by ROCr during `hsa_init`. The hook comes second, so it sees each packet before the gate
/// holds it back.
///
/// # Safety
/// `table` must be the runtime's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(
    table: *const Root,
    version: u64,
    failed: u64,
    names: *const c_void,
) -> bool {
    // SAFETY: the caller's promise; the runtime has not handed the table to anyone yet, and that is
    // the type.
    unsafe {
        if let Some(run) = RUN.as_ref()
            && !run.plan.aie
            && let Some(root) = table.as_ref()
            && let Err(reason) = amd::load(root, run)
        {
            note(&format!(
                "kernels are neither serialised nor captured: {reason}"
            ));
        }
        hook::<unsafe extern "C" fn(*const Root, u64, u64, *const c_void) -> bool>("OnLoad")
            .is_none_or(|load| load(table, version, failed, names))
    }
}

/// Called by ROCr during the last `hsa_shut_down`.
#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    amd::unload();
    // SAFETY: that is its type.
    if let Some(unload) = unsafe { hook::<extern "C" fn()>("OnUnload") } {
        unload();
    }
}

/// Marks the library as a tool for ROCr to find among the preloaded ones.
#[unsafe(no_mangle)]
pub static HSA_AMD_TOOL_PRIORITY: u32 = 1000;
