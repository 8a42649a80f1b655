//! The released paths of `monitor_ebpf`, with a module here for each of its modules.

mod root {
    use monitor_ebpf::{
        CONTROL_SLOT, CallEvent, Cookie, Counters, MAILBOX_FLAGS, MAILBOX_SLOTS, MAX_APIS,
        MAX_FRAMES, MAX_PROCESSES, MAX_THREADS, NO_SLOT, OBJECT, Operand, Posting, Recipe, Slot,
        StackEvent, Thread, mailbox_key,
    };

    fields! {
        CallEvent: id, start_ns, end_ns, stream, bytes, address, tid, result, watch, api, known
    }
    items! { CallEvent: STREAM, BYTES, ADDRESS, RETURNED }
    fields! { Cookie: watch, api, flags }
    items! {
        Cookie: RETURNS, DRIVER, ENQUEUES, WAITS, CALLS_SIBLINGS, STACK, pack, unpack, can_nest_in
    }
    fields! { Counters: next_id, ring_full, threads_full, stacks_lost }
    fields! { Operand: mode, position, offset }
    items! { Operand: DIRECT, BEHIND, OUT }
    fields! { Posting: id, width, api, has_return_probe }
    fields! { Recipe: stream, address, factors, width, unit }
    fields! { Slot: id, api, has_return_probe, width, taken }
    fields! { StackEvent: id, tid, watch, depth, frames }
    fields! { Thread: open, open_sp, open_out, posted, open_flags, watch, generation, slot }
}
