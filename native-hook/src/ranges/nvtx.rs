//! NVTX. Each library that was built with its headers has a table of functions for a tool to fill.
//!
//! Every pointer here is the program's, and as valid as NVTX requires it to be.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::wchar_t;
use monitor_wire::record::MAX_RANGE_NAME_BYTES;

use crate::guarded;

const CALLBACKS_TABLE: u32 = 1;
const CORE: u32 = 1;
const DOMAINS: u32 = 5;
/// What a push or pop answers when it fails.
const FAILED: c_int = -1;
/// Registered text is never freed. Past this much, all new text gets one name.
const MAX_REGISTERED_BYTES: usize = 4 << 20;
const UNREGISTERED: &CStr = c"(too many names)";
const PAYLOAD_EXTENSION: u16 = 2;

pub type GetExportTable = unsafe extern "C" fn(u32) -> *const Callbacks;
type Slot = *mut *const ();

#[repr(C)]
pub struct Callbacks {
    size: usize,
    functions_of: Option<unsafe extern "C" fn(u32, *mut *const Slot, *mut c_uint) -> c_int>,
}

#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: *const c_void,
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

/// The handle of a domain or of a string.
struct Registered {
    text: Box<[u8]>,
    next: *const Registered,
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
    super::are_wanted().then_some(())?;
    // SAFETY: the caller's promise. A slot below the count is null, or points to that function's pointer.
    unsafe {
        let callbacks = get_table(CALLBACKS_TABLE)
            .as_ref()
            .filter(|table| table.size >= size_of::<Callbacks>())?;
        for (module, functions) in [(CORE, core), (DOMAINS, domains)] {
            let (mut slots, mut count) = (ptr::null(), 0);
            if callbacks.functions_of?(module, &raw mut slots, &raw mut count) != 0
                && !slots.is_null()
            {
                for (index, function) in functions.into_iter().filter(|(index, _)| *index < count) {
                    slots
                        .add(index as usize)
                        .read()
                        .as_mut()
                        .into_iter()
                        .for_each(|slot| *slot = function);
                }
            }
        }
    }
    Some(())
}

/// Serves the payload extension, with which NCCL closes ranges that it has opened without.
///
/// # Safety
/// `extension` must be NVTX's.
pub(crate) unsafe fn install_extension(extension: *const Extension) -> Option<()> {
    // Each also takes a payload, which a C function is free to ignore.
    let functions: [(usize, *const ()); 4] = [
        (3, push_unnamed as _),
        (4, pop_in as _),
        (5, start_unnamed as _),
        (6, end_in as _),
    ];
    super::are_wanted().then_some(())?;
    // SAFETY: the caller's promise. Nothing past a count is touched.
    unsafe {
        let extension = extension
            .as_ref()
            .filter(|its| its.module == PAYLOAD_EXTENSION && its.segment_count > 0)?;
        let segment = extension.segments.as_ref()?;
        for (index, function) in functions
            .into_iter()
            .filter(|(index, _)| *index < segment.count)
        {
            segment.slots.add(index).write(function);
        }
    }
    Some(())
}

/// One of the forms in which NVTX passes text.
trait Message {
    /// # Safety
    /// See the module.
    unsafe fn append(this: *const Self, to: &mut Vec<u8>);
}

impl Message for c_char {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        // SAFETY: see the module.
        to.extend_from_slice(unsafe { super::text(this) });
    }
}

impl Message for wchar_t {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        let limit = if this.is_null() {
            0
        } else {
            MAX_RANGE_NAME_BYTES
        };
        // SAFETY: see the module; nothing is read past the terminator.
        for unit in (0..limit)
            .map(|index| unsafe { this.add(index).read() })
            .take_while(|unit| *unit != 0)
        {
            let character = char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            to.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

impl Message for Registered {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        // SAFETY: a handle is null or one of ours.
        to.extend_from_slice(unsafe { this.as_ref() }.map_or(&[], |registered| &registered.text));
    }
}

impl Message for Attributes {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        // SAFETY: see the module. The size is read first, since an early version of the struct is shorter.
        unsafe {
            if !this.is_null() && usize::from((*this).size) >= size_of::<Self>() {
                match (*this).message_type {
                    1 => c_char::append((*this).message.cast(), to),
                    2 => wchar_t::append((*this).message.cast(), to),
                    3 => Registered::append((*this).message.cast(), to),
                    _ => {}
                }
            }
        }
    }
}

/// `domain:message`, or the message alone in the default domain.
///
/// # Safety
/// See the module.
unsafe fn name<M: Message>(domain: *const Registered, message: *const M) -> Box<[u8]> {
    let mut name = Vec::new();
    // SAFETY: the caller's promise.
    unsafe {
        Registered::append(domain, &mut name);
        name.extend((!name.is_empty()).then_some(b':'));
        M::append(message, &mut name);
    }
    name.truncate(MAX_RANGE_NAME_BYTES);
    name.into()
}

fn answer<T>(otherwise: T, body: impl FnOnce() -> Option<T>) -> T {
    let mut answer = None;
    guarded(|| answer = body());
    answer.unwrap_or(otherwise)
}

unsafe extern "C" fn push_in<M: Message>(domain: *const Registered, message: *const M) -> c_int {
    // SAFETY: see the module.
    answer(FAILED, || {
        super::push(domain.addr(), unsafe { name(domain, message) })?
            .try_into()
            .ok()
    })
}

extern "C" fn pop_in(domain: *const Registered) -> c_int {
    answer(FAILED, || super::pop(domain.addr())?.try_into().ok())
}

unsafe extern "C" fn start_in<M: Message>(domain: *const Registered, message: *const M) -> u64 {
    // SAFETY: see the module.
    answer(0, || {
        Some(super::start(None, unsafe { name(domain, message) }))
    })
}

extern "C" fn end_in(_: *const Registered, id: u64) {
    end(id)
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
    pop_in(ptr::null())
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

/// Equal text gets one handle, because libraries that name the same domain share its nesting.
unsafe extern "C" fn register<M: Message>(text: *const M) -> *const Registered {
    // Lists that only grow need no lock, which a fork could leave held.
    static LISTS: [AtomicPtr<Registered>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];
    static BYTES: AtomicUsize = AtomicUsize::new(0);
    answer(ptr::null(), || {
        // SAFETY: see the module.
        let text = unsafe { name(ptr::null(), text) };
        let list = &LISTS[std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &text)
            as usize
            % LISTS.len()];
        let mut new = Box::new(Registered {
            text,
            next: ptr::null(),
        });
        loop {
            let head = list.load(Acquire);
            // SAFETY: the lists hold only leaked boxes.
            let mut known = std::iter::successors(unsafe { head.as_ref() }, |entry| unsafe {
                entry.next.as_ref()
            });
            if let Some(entry) = known.find(|entry| entry.text == new.text) {
                return Some(ptr::from_ref(entry));
            }
            if BYTES.fetch_add(size_of::<Registered>() + new.text.len(), Relaxed)
                > MAX_REGISTERED_BYTES
                && *new.text != *UNREGISTERED.to_bytes()
            {
                // SAFETY: it is a C string.
                return Some(unsafe { register(UNREGISTERED.as_ptr()) });
            }
            new.next = head;
            let entry = Box::into_raw(new);
            if list.compare_exchange(head, entry, AcqRel, Relaxed).is_ok() {
                return Some(entry.cast_const());
            }
            // SAFETY: no other thread has seen it.
            new = unsafe { Box::from_raw(entry) };
        }
    })
}
