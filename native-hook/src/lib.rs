//! The library that a GPU driver loads into a watched program. It passes the device's work to the monitor.
//!
//! The program comes first: nothing here waits for the monitor after start-up, prints, or lets a panic out.

mod amd;
mod identity;
mod link;
mod mailbox;
mod names;
mod notices;
mod nvidia;
mod ranges;
mod symbols;
mod thread_exit;
mod unfinished;
mod worker;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use monitor_vendor::{loaded, lock};
use monitor_wire::env;

/// Cleared for good in a forked child, where our thread is gone and our locks may be held.
static ARMED: AtomicBool = AtomicBool::new(true);

/// Called by libcuda during the first `cuInit`, if `CUDA_INJECTION64_PATH` names this library.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static ONCE: Once = Once::new();
    start(|| ONCE.call_once(|| worker::add(nvidia::start())));
    1
}

/// Called by the lab library in place of [`InitializeInjection`]. CUPTI then runs one kernel at a time.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjectionSerialized() -> c_int {
    nvidia::serialize();
    InitializeInjection()
}

/// Called by each copy of NVTX at its first use, if `NVTX_INJECTION64_PATH` names this library.
///
/// # Safety
/// `get_table` must be NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    get_table: ranges::nvtx::GetExportTable,
) -> c_int {
    let mut installed = None;
    // SAFETY: the caller's promise.
    start(|| installed = unsafe { ranges::nvtx::install(get_table) });
    installed.is_some().into()
}

/// Called by NVTX once for each of its extensions that a library uses.
///
/// # Safety
/// `extension` must be NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(
    extension: *const ranges::nvtx::Extension,
) -> c_int {
    let mut installed = None;
    // SAFETY: the caller's promise.
    start(|| installed = unsafe { ranges::nvtx::install_extension(extension) });
    installed.is_some().into()
}

/// Called by ROCr during `hsa_init`, if `HSA_TOOLS_LIB` names this library or it is preloaded.
///
/// # Safety
/// `table` must be the runtime's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(
    table: *const amd::Root,
    _version: u64,
    _failed: u64,
    _names: *const c_void,
) -> bool {
    // SAFETY: the caller's promise; the runtime has not handed the table to anyone yet.
    start(|| unsafe { table.as_ref().into_iter().for_each(|root| amd::load(root)) });
    true
}

/// Called by ROCr during the last `hsa_shut_down`.
#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    guarded(amd::unload);
}

/// Marks the library as a tool for ROCr to find among the preloaded ones. Tools load in the order of this number.
#[unsafe(no_mangle)]
pub static HSA_AMD_TOOL_PRIORITY: u32 = 1000;

fn start(vendor: impl FnOnce()) {
    extern "C" fn forget_tid() {
        TID.set(0);
    }
    static PREPARED: Once = Once::new();
    guarded(|| {
        if !is_off(env::HOOK) {
            PREPARED.call_once(|| {
                std::panic::set_hook(Box::new(|_| {}));
                // SAFETY: the handler is async-signal-safe, and this library is never unloaded.
                unsafe { libc::pthread_atfork(None, None, Some(forget_tid)) };
            });
            vendor();
        }
    });
}

fn is_off(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| value.eq_ignore_ascii_case("off"))
}

thread_local!(static TID: Cell<u32> = const { Cell::new(0) });

/// The calling thread's id, with one system call in its life.
fn tid() -> u32 {
    if TID.get() == 0 {
        TID.set(rustix::thread::gettid().as_raw_pid() as u32);
    }
    TID.get()
}

fn is_armed() -> bool {
    ARMED.load(Ordering::Relaxed)
}

/// Runs the body of an entry point, unless the hook is disarmed.
#[inline]
fn guarded(body: impl FnOnce()) {
    if is_armed()
        && let Err(panic) = catch_unwind(AssertUnwindSafe(body))
    {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        notices::warn(&format!(
            "the hook met a fault of its own and went on: {}",
            text.unwrap_or("no message")
        ));
    }
}
