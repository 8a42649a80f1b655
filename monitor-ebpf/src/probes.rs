//! The eBPF programs: they mint correlation ids, emit calls and fill the mailboxes.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "the BPF target has no stable fetch-and-add"
)]
#![expect(
    clippy::inline_always,
    reason = "the verifier follows pointers best within one function"
)]
#![expect(
    clippy::needless_pass_by_value,
    reason = "aya fixes the programs' signatures"
)]
#![allow(
    missing_docs,
    reason = "aya's macros generate undocumented entry points"
)]

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_RB_NO_WAKEUP, pt_regs};
use aya_ebpf::btf_maps::{Array, HashMap, HashOfMaps, RingBuf};
use aya_ebpf::helpers::generated::{
    bpf_get_attach_cookie, bpf_ktime_get_boot_ns, bpf_ringbuf_reserve, bpf_ringbuf_submit,
};
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_probe_read_user};
use aya_ebpf::macros::{btf_map, raw_tracepoint, uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use aya_ebpf::{EbpfContext, bindings::BPF_ANY};
use aya_log_ebpf::warn;
use monitor_ebpf::{
    CallEvent, Cookie, Counters, MAILBOX_FLAGS, MAILBOX_SLOTS, MAX_APIS, MAX_FRAMES, MAX_PROCESSES,
    MAX_THREADS, NO_SLOT, Operand, Posting, Recipe, Slot, StackEvent, Thread, mailbox_key,
};

type Mailbox = Array<Slot, { MAILBOX_SLOTS as usize }, { MAILBOX_FLAGS as usize }>;

/// The monitor sets the real size when it loads the object.
#[btf_map]
static CALLS: RingBuf<CallEvent, 4096> = RingBuf::new();
#[btf_map]
static RECIPES: Array<Recipe, { MAX_APIS as usize }> = Array::new();
#[btf_map]
static COUNTERS: Array<Counters, { MAX_PROCESSES as usize }> = Array::new();
#[btf_map]
static THREADS: HashMap<u32, Thread, { MAX_THREADS as usize }> = HashMap::new();
#[btf_map]
static MAILBOXES: HashOfMaps<u64, Mailbox, { MAX_PROCESSES as usize }> = HashOfMaps::new();

/// Runs at the entry of every probed function.
#[uprobe]
pub fn on_entry(ctx: ProbeContext) -> u32 {
    let cookie = cookie(&ctx);
    let tid = bpf_get_current_pid_tgid() as u32;
    let Some(counters) = COUNTERS.get_ptr_mut(cookie.watch % MAX_PROCESSES) else {
        return 0;
    };
    let Some(thread) = thread(tid, cookie.watch) else {
        // SAFETY: `counters` points into an array map, which outlives the program.
        unsafe { increment(&raw mut (*counters).threads_full) };
        return 0;
    };
    // SAFETY: the kernel passes a uprobe the thread's saved registers.
    let regs = unsafe { &*ctx.regs };

    if thread.open_sp != 0 {
        if regs.rsp < thread.open_sp && cookie.can_nest_in(thread.open_flags as u16) {
            post(
                thread,
                Posting {
                    id: thread.open.id,
                    width: 0,
                    api: cookie.api,
                    has_return_probe: 1,
                },
            );
            return 0;
        }
        // The stack has unwound past the open call, so its return probe will never fire.
        thread.open_sp = 0;
        emit(&thread.open);
    }

    let mut event = CallEvent {
        // SAFETY: as above.
        id: unsafe { increment(&raw mut (*counters).next_id) },
        start_ns: now(),
        tid,
        watch: cookie.watch,
        api: cookie.api,
        ..CallEvent::default()
    };
    let Some(recipe) = RECIPES.get(u32::from(cookie.api)) else {
        return 0;
    };
    recipe.apply(&mut event, |operand| read(regs, operand));
    let factor = |operand: Operand| {
        if operand.mode == 0 {
            1
        } else {
            read(regs, operand).unwrap_or(0) as u32
        }
    };
    let width = factor(recipe.width[0]).wrapping_mul(factor(recipe.width[1]));
    post(
        thread,
        Posting {
            id: event.id,
            width,
            api: cookie.api,
            has_return_probe: cookie.flags & Cookie::RETURNS,
        },
    );

    if cookie.flags & Cookie::STACK != 0 && !emit_stack(&event, regs.rsp, regs.rbp) {
        // SAFETY: as above.
        unsafe { increment(&raw mut (*counters).stacks_lost) };
    }

    if cookie.flags & Cookie::RETURNS != 0 {
        thread.open_flags = cookie.flags.into();
        thread.open = event;
        thread.open_out = match recipe.address.mode {
            Operand::OUT => argument(regs, recipe.address.position).unwrap_or(0),
            _ => 0,
        };
        thread.open_sp = regs.rsp;
    } else {
        emit(&event);
    }
    0
}

/// Runs at the return of the calls that can block.
#[uretprobe]
pub fn on_return(ctx: RetProbeContext) -> u32 {
    // SAFETY: the kernel passes a uprobe the thread's saved registers.
    let regs = unsafe { &*ctx.regs };
    end_call(regs.rsp.wrapping_sub(8), regs.rax)
}

/// Runs at the `ret` instructions of the functions that can throw, which a return probe would break.
#[uprobe]
pub fn on_ret(ctx: ProbeContext) -> u32 {
    // SAFETY: the kernel passes a uprobe the thread's saved registers.
    let regs = unsafe { &*ctx.regs };
    end_call(regs.rsp, regs.rax)
}

/// `sp` is where the return address lies.
#[inline(always)]
fn end_call(sp: u64, result: u64) -> u32 {
    let Some(thread) = existing_thread(bpf_get_current_pid_tgid() as u32) else {
        return 0;
    };
    // A nested call returns further down the stack.
    if thread.open_sp == 0 || sp != thread.open_sp {
        return 0;
    }
    thread.open_sp = 0;
    post(thread, Posting::default());

    let mut event = thread.open;
    event.end_ns = now();
    event.result = result as i32;
    event.known |= CallEvent::RETURNED;
    if thread.open_out != 0
        && event.result == 0
        && let Some(address) = read_user(thread.open_out)
    {
        event.address = address;
        event.known |= CallEvent::ADDRESS;
    }
    emit(&event);
    0
}

/// Runs at the hook's marker function, whose arguments are a slot and the mailbox's generation.
#[uprobe]
pub fn on_claim(ctx: ProbeContext) -> u32 {
    let tid = bpf_get_current_pid_tgid() as u32;
    let Some(thread) = thread(tid, cookie(&ctx).watch) else {
        warn!(
            &ctx,
            "thread {} gets no mailbox slot: the table of threads is full", tid
        );
        return 0;
    };
    thread.slot = ctx.arg(0).unwrap_or(NO_SLOT);
    thread.generation = if thread.slot == NO_SLOT {
        0
    } else {
        ctx.arg(1).unwrap_or(0)
    };
    // The call that made the hook ask for a slot has already passed its probe.
    post(thread, thread.posted);
    0
}

/// Forgets a thread that ends, so that the next owner of its id does not inherit its slot.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_thread_exit(_ctx: RawTracePointContext) -> i32 {
    let tid = bpf_get_current_pid_tgid() as u32;
    let Some(thread) = existing_thread(tid) else {
        return 0;
    };
    if thread.open_sp != 0 {
        emit(&thread.open);
    }
    let _ = THREADS.remove(tid);
    0
}

#[inline(always)]
fn existing_thread(tid: u32) -> Option<&'static mut Thread> {
    // SAFETY: only the thread itself writes or removes its entry, and it runs one program at a time.
    THREADS
        .get_ptr_mut(tid)
        .map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn thread(tid: u32, watch: u32) -> Option<&'static mut Thread> {
    if let Some(thread) = existing_thread(tid)
        && thread.watch == watch
    {
        return Some(thread);
    }
    THREADS
        .insert(
            tid,
            Thread {
                watch,
                ..Thread::default()
            },
            u64::from(BPF_ANY),
        )
        .ok()?;
    existing_thread(tid)
}

/// Tells the hook which call the thread is in. The mailbox is only ever written: its process is not trusted.
#[inline(always)]
fn post(thread: &mut Thread, posting: Posting) {
    thread.posted = posting;
    if thread.generation == 0 {
        return;
    }
    let (key, slot) = (mailbox_key(thread.watch, thread.generation), thread.slot);
    // SAFETY: the kernel keeps an inner map alive until the programs that looked it up have ended.
    unsafe {
        if let Some(slot) = MAILBOXES.get_value_ptr_mut(&key, &slot) {
            (*slot).id = posting.id;
            (*slot).api = posting.api.into();
            (*slot).has_return_probe = posting.has_return_probe.into();
            (*slot).width = posting.width.into();
        }
    }
}

#[inline(always)]
fn emit(event: &CallEvent) {
    if let Some(mut entry) = CALLS.reserve(0) {
        entry.write(*event);
        // A wake-up would cost the caller ten times as much as the probe. The monitor drains on a timer.
        entry.submit(u64::from(BPF_RB_NO_WAKEUP));
    } else if let Some(counters) = COUNTERS.get_ptr_mut(event.watch % MAX_PROCESSES) {
        // SAFETY: `counters` points into an array map, which outlives the program.
        unsafe { increment(&raw mut (*counters).ring_full) };
    }
}

/// Follows the frame pointers. The kernel's own walk would miss the caller, whose frame is still the current one.
#[inline(never)]
fn emit_stack(event: &CallEvent, sp: u64, mut frame: u64) -> bool {
    // SAFETY: the map is a ring. What is reserved is written within its size, and always submitted.
    unsafe {
        let ring = (&raw const CALLS).cast_mut().cast();
        let stack =
            bpf_ringbuf_reserve(ring, size_of::<StackEvent>() as u64, 0).cast::<StackEvent>();
        let Some(stack) = stack.as_mut() else {
            return false;
        };
        (stack.id, stack.tid, stack.watch, stack.depth) = (event.id, event.tid, event.watch, 1);
        stack.frames[0] = read_user(sp).unwrap_or(0);
        let mut floor = sp;
        for depth in 1..MAX_FRAMES {
            // Stacks grow down, so a pointer that does not lead up is no frame's.
            if frame <= floor {
                break;
            }
            let Ok([outer, address]) = bpf_probe_read_user(frame as *const [u64; 2]) else {
                break;
            };
            (stack.frames[depth], stack.depth) = (address, depth as u64 + 1);
            (floor, frame) = (frame, outer);
        }
        bpf_ringbuf_submit(
            core::ptr::from_mut(stack).cast(),
            u64::from(BPF_RB_NO_WAKEUP),
        );
    }
    true
}

#[inline(always)]
fn read(regs: &pt_regs, operand: Operand) -> Option<u64> {
    let value = argument(regs, operand.position)?;
    match operand.mode {
        Operand::DIRECT => Some(value),
        Operand::BEHIND => read_user(value.wrapping_add(u64::from(operand.offset))),
        _ => None,
    }
}

#[inline(always)]
fn argument(regs: &pt_regs, position: u8) -> Option<u64> {
    // SAFETY: each pointer comes from a reference. The reads are volatile because the verifier refuses
    // the computed offset into the context that the compiler would make of a plain `match`.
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
        // The return address is the first word of the stack.
        _ => read_user(regs.rsp.wrapping_add(8 * (u64::from(position) - 5))),
    }
}

#[inline(always)]
fn read_user(address: u64) -> Option<u64> {
    // SAFETY: the helper checks the address and fails instead of faulting.
    unsafe { bpf_probe_read_user(address as *const u64) }.ok()
}

#[inline(always)]
fn cookie(ctx: &ProbeContext) -> Cookie {
    // SAFETY: the helper takes the program's own context.
    Cookie::unpack(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) })
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_boot_ns() }
}

/// Adds one and returns the old value.
///
/// # Safety
/// `counter` must point into a map value.
#[inline(always)]
unsafe fn increment(counter: *mut u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(counter, 1) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
