//! Reads the probed process's memory. A read fails if the address is bad, or its page is not
//! resident.

use aya_ebpf::helpers::bpf_probe_read_user;
use zerocopy::FromBytes;

use crate::diagnostics;

/// Reads a value that may well not be there, such as the next frame of a stack.
#[inline(always)]
pub(crate) fn read<T: FromBytes>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address and fails instead of faulting. Any bits are a `T`.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

/// Reads an argument, or what it points to. A failure is logged.
#[inline(always)]
pub(crate) fn read_word(address: u64) -> Option<u64> {
    let word = read(address);
    if word.is_none() {
        diagnostics::unreadable_argument();
    }
    word
}
