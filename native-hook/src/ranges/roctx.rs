//! Receives ranges from ROCTx, AMD's annotation library. It reports each call to one callback.

use std::ffi::{c_char, c_int};

use libloading::os::unix::{Library, RTLD_LAZY};
use monitor_vendor::loaded;

use crate::guard::guarded;
use crate::notices;

const PUSH: u32 = 1;
const POP: u32 = 2;
const START: u32 = 3;
const STOP: u32 = 4;
/// Keeps its nesting and its ids apart from NVTX's.
const DOMAIN: super::Domain = 1;
const KEY_BIT: u64 = 1 << 63;

#[repr(C)]
struct Call {
    message: *const c_char,
    id: u64,
}

type Callback = unsafe extern "C" fn(u32, u32, *const Call) -> c_int;

/// Listens to the copies of libroctx64 that are loaded by now.
pub(crate) fn listen() {
    let libraries = loaded::libraries();
    let has = |stem| libraries.iter().any(|path| loaded::is_library(path, stem));
    if !super::are_wanted() {
        return;
    }
    if has("librocprofiler-sdk-roctx") {
        notices::warn(
            "ranges of librocprofiler-sdk-roctx are not recorded; those of libroctx64 are",
        );
    }
    // There is room for one callback, so ours would replace that tool's.
    if has("libroctracer_tool") {
        notices::warn("ROCTx ranges are left to roctracer's tool");
        return;
    }
    for path in libraries
        .iter()
        .filter(|path| loaded::is_library(path, "libroctx64"))
    {
        // SAFETY: the library is loaded already, so no constructor runs. The signature is ROCTx's.
        unsafe {
            if let Ok(library) = Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD)
                && let Ok(register) =
                    library.get::<unsafe extern "C" fn(Callback)>("roctxRegisterTracerCallback")
            {
                register(on_call);
            }
        }
    }
}

/// # Safety
/// `call` must be null, or what ROCTx passes for the operation.
unsafe extern "C" fn on_call(_domain: u32, operation: u32, call: *const Call) -> c_int {
    // A null asks whether the operation is wanted, and 0 says that it is.
    // SAFETY: the caller's promise.
    let Some(call) = (unsafe { call.as_ref() }) else {
        return 0;
    };
    // SAFETY: a push and a start have a message.
    let name = || unsafe { super::text(call.message) }.into();
    guarded(|| match operation {
        PUSH => _ = super::push(DOMAIN, name()),
        POP => _ = super::pop(DOMAIN),
        START => _ = super::start(Some(call.id | KEY_BIT), name()),
        STOP => super::stop(call.id | KEY_BIT),
        _ => {}
    });
    0
}
