//! The limits on address space, data and locked memory.

use std::ptr;

use monitor_wire::ring;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::{field, read};
use crate::backlog;

const MIB: u64 = 1 << 20;
/// What tracing maps besides the stack of the vendor's thread. Most of it is the 64 MiB that
/// `malloc` reserves for each new thread.
const ADDRESS_SPACE: u64 = 248 * MIB;
/// The part of that which is private and writable.
const DATA: u64 = 24 * MIB;
/// A thread's stack if `ulimit -s` is unlimited.
const DEFAULT_STACK: u64 = 2 * MIB;
/// The hook starts only if a limit leaves this many times what it takes.
const MARGIN: u64 = 4;
/// A ring's backlog may take an eighth of what a limit leaves.
const RINGS_IN_ROOM: u64 = 8 * backlog::MAX_RINGS as u64;

/// What one limit leaves, in bytes.
struct Room {
    limit: &'static str,
    left: u64,
    taken_by_hook: u64,
}

pub(super) fn too_tight() -> Option<String> {
    let vendor_stack = getrlimit(Resource::Stack).current.unwrap_or(DEFAULT_STACK);
    for room in rooms() {
        let needed = MARGIN.saturating_mul(room.taken_by_hook.saturating_add(vendor_stack));
        if room.left < needed {
            return Some(format!(
                "the limit on {} leaves the job {} MiB, and the hook stays out unless it leaves {} \
                 MiB; raise the limit for device times",
                room.limit,
                room.left / MIB,
                needed / MIB
            ));
        }
    }
    None
}

/// The largest ring that the limits leave room for.
pub(crate) fn max_ring_bytes() -> usize {
    let left = rooms().iter().map(|room| room.left).min();
    ring::size_within(left.unwrap_or(u64::MAX) / RINGS_IN_ROOM)
}

fn rooms() -> Vec<Room> {
    let mut rooms = Vec::new();
    let mut add = |resource, used, limit, taken_by_hook| {
        if let Some(most) = getrlimit(resource).current {
            let used_kib = field(&read("/proc/thread-self/status"), used).unwrap_or(0);
            rooms.push(Room {
                limit,
                left: most.saturating_sub(used_kib << 10),
                taken_by_hook,
            });
        }
    };
    add(
        Resource::As,
        "VmSize:",
        "address space (ulimit -v)",
        ADDRESS_SPACE,
    );
    add(Resource::Data, "VmData:", "data (ulimit -d)", DATA);
    if locks_new_mappings() && !may_lock_any_amount() {
        add(
            Resource::Memlock,
            "VmLck:",
            "locked memory (ulimit -l)",
            ADDRESS_SPACE,
        );
    }
    rooms
}

/// Whether the program has called `mlockall(MCL_FUTURE)`. Only a trial shows that: locked memory
/// cannot be discarded.
fn locks_new_mappings() -> bool {
    // SAFETY: the kernel picks the address, and nothing else knows of the page.
    unsafe {
        match mm::mmap_anonymous(ptr::null_mut(), 1, ProtFlags::READ, MapFlags::PRIVATE) {
            Ok(page) => {
                let discarded = mm::madvise(page, 1, Advice::LinuxDontNeed);
                let _ = mm::munmap(page, 1);
                discarded == Err(rustix::io::Errno::INVAL)
            }
            Err(error) => error == rustix::io::Errno::AGAIN,
        }
    }
}

fn may_lock_any_amount() -> bool {
    rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}
