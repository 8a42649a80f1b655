//! Where a thread finds the id that the probe minted for the call it is in.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use monitor_ebpf::{CONTROL_SLOT, MAILBOX_SLOTS, NO_SLOT, Slot};
use monitor_wire::api::ApiId;
use monitor_wire::mapping::Mapping;
use monitor_wire::{HOOK_ID_BIT, now_ns};

use crate::link;
use crate::thread_exit::AtThreadExit;

/// A process's slots, and which of them have a thread.
pub(crate) struct Mailbox {
    slots: Mapping,
    generation: u32,
    claimed: [AtomicU64; MAILBOX_SLOTS as usize / 64],
}

/// What the probes have to say about a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Posted {
    /// They reported it under this id.
    Id(u64),
    /// They did not see it.
    Nothing,
    /// They probably reported it, but there is no slot left for this thread to learn the id from.
    NoSlot,
}

/// A copy of a slot.
#[derive(Clone, Copy)]
pub(crate) struct InProgress {
    pub(crate) id: u64,
    pub(crate) api: u16,
    pub(crate) has_return_probe: bool,
    pub(crate) width: u64,
    taken: &'static AtomicU64,
}

impl InProgress {
    /// Takes the id, on any thread. Returns false if that has been done.
    pub(crate) fn take(&self) -> bool {
        self.taken.swap(self.id, Relaxed) != self.id
    }
}

thread_local! {
    static CLAIM: Cell<Option<(&'static Mailbox, u32)>> = const { Cell::new(None) };
}

/// Takes the id of the call in progress, if the probe that posted it was on `api`. An id is given out once.
#[inline]
pub(crate) fn take(api: ApiId) -> Posted {
    let Some(mailbox) = current() else {
        return Posted::Nothing;
    };
    let Some(slot) = mailbox.slot_of_this_thread() else {
        return if mailbox.launches_are_probed() || api.api().class.can_block() {
            Posted::NoSlot
        } else {
            Posted::Nothing
        };
    };
    // The probe ran on this very thread, so no ordering is needed.
    let posted_api = mailbox.word(slot, offset_of!(Slot, api));
    if posted_api.load(Relaxed) != u64::from(api.number()) {
        return Posted::Nothing;
    }
    posted_api.store(0, Relaxed);
    match mailbox.word(slot, offset_of!(Slot, id)).load(Relaxed) {
        0 => Posted::Nothing,
        id => Posted::Id(id),
    }
}

/// The call that the probes last saw this thread enter, unless it has returned. It stays in the slot.
#[inline]
pub(crate) fn peek() -> Option<InProgress> {
    let mailbox = current()?;
    let slot = mailbox.slot_of_this_thread()?;
    let read = |offset| mailbox.word(slot, offset).load(Relaxed);
    Some(InProgress {
        api: Some(read(offset_of!(Slot, api)) as u16).filter(|api| *api != 0)?,
        id: read(offset_of!(Slot, id)),
        has_return_probe: read(offset_of!(Slot, has_return_probe)) != 0,
        width: read(offset_of!(Slot, width)),
        taken: mailbox.word(slot, offset_of!(Slot, taken)),
    })
}

/// Whether the probes report this process's launches.
#[inline]
pub(crate) fn launches_are_probed() -> bool {
    current().is_some_and(Mailbox::launches_are_probed)
}

#[inline]
fn current() -> Option<&'static Mailbox> {
    link::current()?.mailbox.get()
}

/// An id for a call that the probes gave none.
#[inline]
pub(crate) fn mint_id() -> u64 {
    // Seeded from the clock, which outruns any program, so that ids do not repeat after `exec`.
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(now_ns()));
    HOOK_ID_BIT | NEXT.fetch_add(1, Relaxed)
}

impl Mailbox {
    pub(crate) fn map(file: BorrowedFd<'_>, generation: u32) -> io::Result<Self> {
        let slots = Mapping::new(file, MAILBOX_SLOTS as usize * size_of::<Slot>(), true)?;
        let mailbox = Self {
            slots,
            generation,
            claimed: Default::default(),
        };
        mailbox.claimed[0].store(1 << CONTROL_SLOT, Relaxed);
        Ok(mailbox)
    }

    #[inline]
    fn launches_are_probed(&self) -> bool {
        self.word(CONTROL_SLOT, offset_of!(Slot, id)).load(Relaxed) == 0
    }

    /// Frees the memory. Threads may go on reading, and find nothing.
    pub(crate) fn abandon(&self) {
        self.slots.detach();
    }

    #[inline]
    fn word(&self, slot: u32, offset: usize) -> &AtomicU64 {
        &self.slots.words()[(slot as usize * size_of::<Slot>() + offset) / 8]
    }

    #[inline]
    fn slot_of_this_thread(&'static self) -> Option<u32> {
        match CLAIM.get() {
            Some((claimed_in, slot)) if ptr::eq(claimed_in, self) => Some(slot),
            _ => self.claim(),
        }
    }

    #[cold]
    fn claim(&'static self) -> Option<u32> {
        let slot = self.claimed.iter().zip(0..).find_map(|(bits, word)| {
            let set_lowest_clear = |bits: u64| Some(bits | bits.checked_add(1)?);
            Some(
                word * 64
                    + bits
                        .fetch_update(AcqRel, Relaxed, set_lowest_clear)
                        .ok()?
                        .trailing_ones(),
            )
        })?;
        // The last owner's id must not pass for ours.
        self.word(slot, offset_of!(Slot, api)).store(0, Relaxed);
        monitor_hook_claim(slot, self.generation);
        CLAIM.set(Some((self, slot)));
        release_at_thread_exit();
        Some(slot)
    }
}

fn release_at_thread_exit() {
    extern "C" fn release(_: *mut c_void) {
        if let Some((mailbox, slot)) = CLAIM.take()
            && crate::is_armed()
        {
            monitor_hook_claim(NO_SLOT, 0);
            mailbox.claimed[slot as usize / 64].fetch_and(!(1 << (slot % 64)), Release);
        }
    }
    static RELEASE: AtThreadExit = AtThreadExit::new(release);
    RELEASE.arm();
}

/// Does nothing itself: a probe on it reads the arguments, and ties the calling thread to the slot.
// SAFETY: the body keeps to the C calling convention. It is assembly so that it is never inlined or
// merged, and starts with an instruction that the kernel emulates.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn monitor_hook_claim(slot: u32, generation: u32) {
    core::arch::naked_asm!("push rbp", "pop rbp", "ret");
}
