//! x86-64, with the System V calling convention. A call pushes its return address, so at a
//! function's entry that is the first word of the stack.

use aya_ebpf::bindings::pt_regs;

use crate::user_memory;

/// The stack pointer as it was at the function's entry, in a probe at the entry or at a `ret`.
#[inline(always)]
pub(crate) fn entry_sp(regs: &pt_regs) -> u64 {
    regs.rsp
}

/// The same in a return probe, which runs after the return address has been popped.
#[inline(always)]
pub(crate) fn entry_sp_after_return(regs: &pt_regs) -> u64 {
    regs.rsp.wrapping_sub(8)
}

/// The value that a function returns.
#[inline(always)]
pub(crate) fn result(regs: &pt_regs) -> u64 {
    regs.rax
}

/// An integer argument, at a function's entry.
#[inline(always)]
pub(crate) fn argument(regs: &pt_regs, position: u8) -> Option<u64> {
    // SAFETY: each pointer comes from a reference. The reads are volatile because the verifier
    // refuses the computed offset into the context that the compiler would make of a plain `match`.
    let registers = unsafe {
        [
            (&raw const regs.rdi).read_volatile(),
            (&raw const regs.rsi).read_volatile(),
            (&raw const regs.rdx).read_volatile(),
            (&raw const regs.rcx).read_volatile(),
            (&raw const regs.r8).read_volatile(),
            (&raw const regs.r9).read_volatile(),
        ]
    };
    match position {
        0 => Some(registers[0]),
        1 => Some(registers[1]),
        2 => Some(registers[2]),
        3 => Some(registers[3]),
        4 => Some(registers[4]),
        5 => Some(registers[5]),
        // The seventh follows the return address.
        _ => user_memory::read_word(regs.rsp.wrapping_add(8 * (u64::from(position) - 5))),
    }
}

/// The registers from which a walk of the stack starts.
#[derive(Clone, Copy)]
pub(crate) struct CallerStack {
    pub(crate) sp: u64,
    /// The caller's frame pointer.
    pub(crate) frame: u64,
}

/// The start of a walk, at a function's entry.
#[inline(always)]
pub(crate) fn caller_stack(regs: &pt_regs) -> CallerStack {
    CallerStack {
        sp: regs.rsp,
        frame: regs.rbp,
    }
}

/// The address that the probed function will return to.
#[inline(always)]
pub(crate) fn return_address(caller: CallerStack) -> Option<u64> {
    user_memory::read(caller.sp)
}

/// The next frame pointer and the return address that a frame holds.
#[inline(always)]
pub(crate) fn read_frame(frame: u64) -> Option<[u64; 2]> {
    user_memory::read(frame)
}
