//! The library that serialises a program's kernels, captures their arguments, or collects its NPU traces. Unlike
//! the hook, it makes the program wait, so only the commands for those inject it.

mod amd;
mod capture;
mod nvidia;
mod xrt;

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, Once};

use libloading::os::unix::{Library, RTLD_NOW};
use monitor_vendor::hsa::Root;
use monitor_vendor::lock;
use monitor_wire::lab::{self, Plan};

struct Run {
    folder: PathBuf,
    plan: Plan,
}

/// None in a process that has outlived its run.
static RUN: LazyLock<Option<Run>> = LazyLock::new(|| {
    let folder = PathBuf::from(std::env::var_os(monitor_wire::env::LAB)?);
    let plan: Plan = serde_json::from_slice(&std::fs::read(folder.join(lab::PLAN)).ok()?).ok()?;
    plan.wanted
        .iter()
        .filter_map(|wanted| wanted.deadline_ns)
        .for_each(capture::end_process_at);
    Some(Run { folder, plan })
});

/// A function of the hook, if the run has one.
///
/// # Safety
/// `T` must be its type.
unsafe fn hook<T: Copy>(name: &str) -> Option<T> {
    let path = RUN.as_ref()?.plan.hook.as_ref()?;
    // SAFETY: the caller's promise. The hook has no initialisers and is never unloaded.
    let found =
        unsafe { Library::open(Some(path), RTLD_NOW).and_then(|hook| Ok(*hook.get::<T>(name)?)) };
    found
        .inspect_err(|error| note(&format!("cannot load the hook: {error}")))
        .ok()
}

/// Called by libcuda during the first `cuInit`.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: that is its type.
        if let Some(start) =
            unsafe { hook::<extern "C" fn() -> c_int>("InitializeInjectionSerialized") }
        {
            start();
        } else if capture::wanted().is_some() {
            nvidia::start().unwrap_or_else(|reason| note(&reason));
        }
    });
    1
}

/// Called by ROCr during `hsa_init`. The hook comes second, so it sees each packet before the gate holds it back.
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
    // SAFETY: the caller's promise; the runtime has not handed the table to anyone yet, and that is the type.
    unsafe {
        if let Some((root, run)) = table.as_ref().zip(RUN.as_ref().filter(|run| !run.plan.aie)) {
            amd::load(root, run).unwrap_or_else(|reason| {
                note(&format!(
                    "kernels are neither serialised nor captured: {reason}"
                ))
            });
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
    unsafe { hook::<extern "C" fn()>("OnUnload") }
        .into_iter()
        .for_each(|unload| unload());
}

/// Marks the library as a tool for ROCr to find among the preloaded ones.
#[unsafe(no_mangle)]
pub static HSA_AMD_TOOL_PRIORITY: u32 = 1000;

/// Adds a line to one of the run's files, in one write, since other processes may be adding theirs.
fn append(file: &str, line: &str) -> std::io::Result<()> {
    let run = RUN.as_ref().ok_or(std::io::ErrorKind::NotFound)?;
    File::options()
        .append(true)
        .create(true)
        .open(run.folder.join(file))?
        .write_all(format!("{line}\n").as_bytes())
}

/// Tells the user something, once.
fn note(text: &str) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut said = lock(&SAID);
    if said.len() < 100 && !said.iter().any(|known| known == text) {
        said.push(text.to_owned());
        let _ = append(lab::NOTES, text);
    }
}
