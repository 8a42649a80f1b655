//! Receives ranges from NVTX, NVIDIA's annotation interface. Each library that was built with its
//! headers has a table of functions for a tool to fill.
//!
//! Every pointer here is the program's, and as valid as NVTX requires it to be.

mod text;

use std::ffi::{c_char, c_int, c_uint};
use std::ptr;

use libc::wchar_t;

use self::text::{Attributes, Message, Registered, name};
use crate::collectives::payloads::{self, Payload};
use crate::guard::guarded;

const CALLBACKS_TABLE: u32 = 1;
const CORE: u32 = 1;
const DOMAINS: u32 = 5;
/// What a push or pop answers when it fails.
const FAILED: c_int = -1;
const PAYLOAD_EXTENSION: u16 = 2;

pub type GetExportTable = unsafe extern "C" fn(u32) -> *const Callbacks;
type Slot = *mut *const ();

#[repr(C)]
pub struct Callbacks {
    size: usize,
    functions_of: Option<unsafe extern "C" fn(u32, *mut *const Slot, *mut c_uint) -> c_int>,
}

#[repr(C)]
pub struct Extension {
    version: u16,
    size: u16,
    module: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    id: usize,
    count: usize,
    slots: Slot,
}

/// # Safety
/// `get_table` must be NVTX's.
pub(crate) unsafe fn install(get_table: GetExportTable) -> Option<()> {
    let core: [(c_uint, *const ()); 8] = [
        (4, start::<Attributes> as _),
        (5, start::<c_char> as _),
        (6, start::<wchar_t> as _),
        (7, end as _),
        (8, push::<Attributes> as _),
        (9, push::<c_char> as _),
        (10, push::<wchar_t> as _),
        (11, pop as _),
    ];
    let domains: [(c_uint, *const ()); 8] = [
        (2, start_in::<Attributes> as _),
        (3, end_in as _),
        (4, push_in::<Attributes> as _),
        (5, pop_in as _),
        (10, register_in::<c_char> as _),
        (11, register_in::<wchar_t> as _),
        (12, register::<c_char> as _),
        (13, register::<wchar_t> as _),
    ];
    if !super::are_wanted() {
        return None;
    }
    // SAFETY: the caller's promise. A slot below the count is null, or points to that function's
    // pointer.
    unsafe {
        let callbacks = get_table(CALLBACKS_TABLE)
            .as_ref()
            .filter(|table| table.size >= size_of::<Callbacks>())?;
        for (module, functions) in [(CORE, core), (DOMAINS, domains)] {
            let mut slots = ptr::null();
            let mut count = 0;
            if callbacks.functions_of?(module, &raw mut slots, &raw mut count) == 0
                || slots.is_null()
            {
                continue;
            }
            for (index, function) in functions {
                if index < count
                    && let Some(slot) = slots.add(index as usize).read().as_mut()
                {
                    *slot = function;
                }
            }
        }
    }
    Some(())
}

/// Serves the payload extension. NCCL opens some ranges with the ordinary functions, and closes
/// them with this extension's.
///
/// # Safety
/// `extension` must be NVTX's.
pub(crate) unsafe fn install_extension(extension: *const Extension) -> Option<()> {
    // Each also takes a payload, which a C function is free to ignore.
    let functions: [(usize, *const ()); 4] = [
        (3, push_unnamed as _),
        (4, pop_with_payload as _),
        (5, start_unnamed as _),
        (6, end_in as _),
    ];
    if !super::are_wanted() {
        return None;
    }
    // SAFETY: the caller's promise. Nothing past a count is touched.
    unsafe {
        let extension = extension.as_ref()?;
        if extension.module != PAYLOAD_EXTENSION || extension.segment_count == 0 {
            return None;
        }
        let segment = extension.segments.as_ref()?;
        for (index, function) in functions {
            if index < segment.count {
                segment.slots.add(index).write(function);
            }
        }
    }
    Some(())
}

/// The result of `body`, or `otherwise` if it gives none, panics or may not run.
fn answer<T>(otherwise: T, body: impl FnOnce() -> Option<T>) -> T {
    let mut answer = None;
    guarded(|| answer = body());
    answer.unwrap_or(otherwise)
}

unsafe extern "C" fn push_in<M: Message>(domain: *const Registered, message: *const M) -> c_int {
    answer(FAILED, || {
        // SAFETY: see the module.
        let name = unsafe { name(domain, message) };
        // SAFETY: as above.
        unsafe {
            if Registered::is(domain, payloads::DOMAIN) {
                payloads::on_push(&name, M::payload(message).as_ref());
            }
        }
        super::push(domain.addr(), name)?.try_into().ok()
    })
}

unsafe extern "C" fn pop_in(domain: *const Registered) -> c_int {
    // SAFETY: see the module.
    unsafe { pop_with_payload(domain, ptr::null(), 0) }
}

unsafe extern "C" fn pop_with_payload(
    domain: *const Registered,
    payloads: *const Payload,
    count: usize,
) -> c_int {
    answer(FAILED, || {
        // SAFETY: see the module.
        unsafe {
            if Registered::is(domain, payloads::DOMAIN) {
                payloads::on_pop(if count > 0 { payloads.as_ref() } else { None });
            }
        }
        super::pop(domain.addr())?.try_into().ok()
    })
}

unsafe extern "C" fn start_in<M: Message>(domain: *const Registered, message: *const M) -> u64 {
    answer(0, || {
        // SAFETY: see the module.
        let name = unsafe { name(domain, message) };
        Some(super::start(None, name))
    })
}

extern "C" fn end_in(_: *const Registered, id: u64) {
    end(id);
}

unsafe extern "C" fn push_unnamed(domain: *const Registered) -> c_int {
    // SAFETY: see the module.
    unsafe { push_in(domain, ptr::null::<Registered>()) }
}

unsafe extern "C" fn start_unnamed(domain: *const Registered) -> u64 {
    // SAFETY: see the module.
    unsafe { start_in(domain, ptr::null::<Registered>()) }
}

unsafe extern "C" fn push<M: Message>(message: *const M) -> c_int {
    // SAFETY: see the module.
    unsafe { push_in(ptr::null(), message) }
}

extern "C" fn pop() -> c_int {
    // SAFETY: null is the default domain.
    unsafe { pop_in(ptr::null()) }
}

unsafe extern "C" fn start<M: Message>(message: *const M) -> u64 {
    // SAFETY: see the module.
    unsafe { start_in(ptr::null(), message) }
}

extern "C" fn end(id: u64) {
    guarded(|| super::stop(id));
}

unsafe extern "C" fn register_in<M: Message>(
    _: *const Registered,
    text: *const M,
) -> *const Registered {
    // SAFETY: see the module.
    unsafe { register(text) }
}

unsafe extern "C" fn register<M: Message>(message: *const M) -> *const Registered {
    answer(ptr::null(), || {
        // SAFETY: see the module.
        let name = unsafe { name(ptr::null(), message) };
        Some(text::register(name))
    })
}
