//! Reads the forms in which NVTX passes text, and keeps the text that a program registers.
//!
//! Every pointer here is the program's, and as valid as NVTX requires it to be.

use std::ffi::{CStr, c_char, c_void};
use std::hash::BuildHasher;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::wchar_t;
use monitor_wire::record::MAX_RANGE_NAME_BYTES;
use rustc_hash::FxBuildHasher;

use crate::collectives::payloads::Payload;

/// Registered text is never freed. Past this much, all new text becomes [`UNREGISTERED`].
const MAX_REGISTERED_BYTES: usize = 4 << 20;
const UNREGISTERED: &CStr = c"(too many names)";

/// Values of `nvtxMessageType_t`.
const MESSAGE_ASCII: i32 = 1;
const MESSAGE_UNICODE: i32 = 2;
const MESSAGE_REGISTERED: i32 = 3;

/// The `payload_type` which says that `payload` points to entries of the payload extension.
const EXTENDED_PAYLOAD: u32 = 0xdfbd_0009;

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub(super) struct Attributes {
    version: u16,
    size: u16,
    category_and_colour: [u32; 3],
    payload_type: u32,
    payload_count: u32,
    payload: usize,
    message_type: i32,
    message: *const c_void,
}

/// The handle of a domain or of a string.
pub(super) struct Registered {
    text: Box<[u8]>,
    next: *const Registered,
}

/// One of the forms in which NVTX passes text.
pub(super) trait Message {
    /// # Safety
    /// See the module.
    unsafe fn append(this: *const Self, to: &mut Vec<u8>);

    /// The first entry of the payload that came with the text, or null.
    ///
    /// # Safety
    /// See the module.
    unsafe fn payload(_this: *const Self) -> *const Payload {
        ptr::null()
    }
}

impl Registered {
    /// Whether `domain` has this name.
    ///
    /// # Safety
    /// See the module.
    #[inline]
    pub(super) unsafe fn is(domain: *const Self, name: &[u8]) -> bool {
        // SAFETY: a handle is null or one of ours.
        unsafe { domain.as_ref() }.is_some_and(|domain| *domain.text == *name)
    }
}

impl Message for c_char {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        // SAFETY: see the module.
        to.extend_from_slice(unsafe { crate::ranges::text(this) });
    }
}

impl Message for wchar_t {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        if this.is_null() {
            return;
        }
        for index in 0..MAX_RANGE_NAME_BYTES {
            // SAFETY: see the module; nothing is read past the terminator.
            let unit = unsafe { this.add(index).read() };
            if unit == 0 {
                break;
            }
            let character = char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            to.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

impl Message for Registered {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        // SAFETY: a handle is null or one of ours.
        if let Some(registered) = unsafe { this.as_ref() } {
            to.extend_from_slice(&registered.text);
        }
    }
}

impl Message for Attributes {
    unsafe fn append(this: *const Self, to: &mut Vec<u8>) {
        // SAFETY: see the module. The size is read first, since an early version of the struct is
        // shorter.
        unsafe {
            if !this.is_null() && usize::from((*this).size) >= size_of::<Self>() {
                match (*this).message_type {
                    MESSAGE_ASCII => c_char::append((*this).message.cast(), to),
                    MESSAGE_UNICODE => wchar_t::append((*this).message.cast(), to),
                    MESSAGE_REGISTERED => Registered::append((*this).message.cast(), to),
                    _ => {}
                }
            }
        }
    }

    unsafe fn payload(this: *const Self) -> *const Payload {
        // SAFETY: as above.
        unsafe {
            if this.is_null()
                || usize::from((*this).size) < size_of::<Self>()
                || (*this).payload_type != EXTENDED_PAYLOAD
                || (*this).payload_count == 0
            {
                return ptr::null();
            }
            ptr::with_exposed_provenance((*this).payload)
        }
    }
}

/// `domain:message`, or the message alone in the default domain.
///
/// # Safety
/// See the module.
pub(super) unsafe fn name<M: Message>(domain: *const Registered, message: *const M) -> Box<[u8]> {
    let mut name = Vec::new();
    // SAFETY: the caller's promise.
    unsafe {
        Registered::append(domain, &mut name);
        if !name.is_empty() {
            name.push(b':');
        }
        M::append(message, &mut name);
    }
    name.truncate(MAX_RANGE_NAME_BYTES);
    name.into()
}

/// The handle for `text`. Equal text gets one handle, because libraries that name the same domain
/// share its nesting.
pub(super) fn register(text: Box<[u8]>) -> *const Registered {
    // Lists that only grow need no lock, which a fork could leave held.
    static LISTS: [AtomicPtr<Registered>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];
    static BYTES: AtomicUsize = AtomicUsize::new(0);

    let list = &LISTS[FxBuildHasher.hash_one(&text) as usize % LISTS.len()];
    let mut new = Box::new(Registered {
        text,
        next: ptr::null(),
    });
    loop {
        let head = list.load(Acquire);
        let mut next = head.cast_const();
        // SAFETY: the lists hold only leaked boxes.
        while let Some(known) = unsafe { next.as_ref() } {
            if known.text == new.text {
                return next;
            }
            next = known.next;
        }
        let used = BYTES.fetch_add(size_of::<Registered>() + new.text.len(), Relaxed);
        if used > MAX_REGISTERED_BYTES && *new.text != *UNREGISTERED.to_bytes() {
            return register(UNREGISTERED.to_bytes().into());
        }
        new.next = head;
        let entry = Box::into_raw(new);
        if list.compare_exchange(head, entry, AcqRel, Relaxed).is_ok() {
            return entry.cast_const();
        }
        // SAFETY: no other thread has seen it.
        new = unsafe { Box::from_raw(entry) };
    }
}
