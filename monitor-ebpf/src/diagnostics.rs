//! Tells the monitor's log, through aya-log, what has gone wrong in a probe.
//!
//! The functions take no arguments and are never inlined, so a call that succeeds runs none of
//! them. Each kind of problem is logged at most once in [`PERIOD_NS`] for the whole host. Lost
//! calls and stacks are counted exactly in [`monitor_ebpf::Counters`], whatever is logged.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use aya_ebpf::macros::btf_map;
use aya_log_ebpf::{debug, warn};

const PERIOD_NS: u64 = 10_000_000_000;

#[derive(Clone, Copy)]
enum Problem {
    NoRoomForClaim,
    NoRoomForThread,
    RingFull,
    MailboxMissing,
    UnreadableArgument,
    CallAbandoned,
}

const PROBLEMS: usize = Problem::CallAbandoned as usize + 1;

/// For each problem, the time before which it is not logged again.
#[btf_map]
static QUIET_UNTIL: Array<u64, PROBLEMS> = Array::new();

/// A thread asked for a mailbox slot, and the table of threads is full.
#[cold]
#[inline(never)]
pub(crate) fn no_room_for_claim() {
    if is_due(Problem::NoRoomForClaim) {
        warn!(
            (),
            "thread {} gets no mailbox slot: the table of threads is full",
            tid()
        );
    }
}

/// A thread made a call, and the table of threads is full.
#[cold]
#[inline(never)]
pub(crate) fn no_room_for_thread() {
    if is_due(Problem::NoRoomForThread) {
        debug!(
            (),
            "thread {} loses a call: the table of threads is full",
            tid()
        );
    }
}

/// A call or a stack found no room in the ring.
#[cold]
#[inline(never)]
pub(crate) fn ring_full() {
    if is_due(Problem::RingFull) {
        debug!(
            (),
            "thread {} loses a record: the probes' ring is full",
            tid()
        );
    }
}

/// A thread's slot does not exist, or its mailbox has been closed.
#[cold]
#[inline(never)]
pub(crate) fn mailbox_missing() {
    if is_due(Problem::MailboxMissing) {
        debug!(
            (),
            "thread {} has a mailbox slot that does not exist",
            tid()
        );
    }
}

/// A value of a call stays unknown, because the process's memory could not be read.
#[cold]
#[inline(never)]
pub(crate) fn unreadable_argument() {
    if is_due(Problem::UnreadableArgument) {
        debug!(
            (),
            "thread {} passed an argument that cannot be read",
            tid()
        );
    }
}

/// A thread left a call without returning from it, as by `longjmp`.
#[cold]
#[inline(never)]
pub(crate) fn call_abandoned() {
    if is_due(Problem::CallAbandoned) {
        debug!((), "thread {} left a call without returning from it", tid());
    }
}

/// Whether to log a problem. Two CPUs that ask at the same moment may both be told to.
#[inline(always)]
fn is_due(problem: Problem) -> bool {
    let Some(quiet_until) = QUIET_UNTIL.get_ptr_mut(problem as u32) else {
        return false;
    };
    // SAFETY: the helper has no preconditions, and the pointer is into an array map, which outlives
    // the program.
    unsafe {
        let now = bpf_ktime_get_boot_ns();
        if now < quiet_until.read_volatile() {
            return false;
        }
        quiet_until.write_volatile(now + PERIOD_NS);
    }
    true
}

#[inline(always)]
fn tid() -> u32 {
    bpf_get_current_pid_tgid() as u32
}
