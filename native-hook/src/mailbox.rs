//! The mailbox: memory shared with the probes, with a slot for each thread. A probe posts there the
//! id that it minted for the call that the thread is entering.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use monitor_ebpf::{CONTROL_SLOT, MAILBOX_SLOTS, NO_SLOT, Slot};
use monitor_wire::api::ApiId;
use monitor_wire::mapping::Mapping;

use crate::arch::monitor_hook_claim;
use crate::armed::is_armed;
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

    /// Takes the id of this thread's call, if the probe that posted it was on `api`. An id is given
    /// out once.
    #[inline]
    pub(crate) fn take(&'static self, api: ApiId) -> Posted {
        let Some(slot) = self.slot_of_this_thread() else {
            return if self.launches_are_probed() || api.api().class.can_block() {
                Posted::NoSlot
            } else {
                Posted::Nothing
            };
        };
        // The probe ran on this very thread, so no ordering is needed.
        let posted_api = self.word(slot, offset_of!(Slot, api));
        if posted_api.load(Relaxed) != u64::from(api.number()) {
            return Posted::Nothing;
        }
        posted_api.store(0, Relaxed);
        match self.word(slot, offset_of!(Slot, id)).load(Relaxed) {
            0 => Posted::Nothing,
            id => Posted::Id(id),
        }
    }

    /// The call that the probes last saw this thread enter, unless it has returned. It stays in the
    /// slot.
    #[inline]
    pub(crate) fn peek(&'static self) -> Option<InProgress> {
        let slot = self.slot_of_this_thread()?;
        let read = |offset| self.word(slot, offset).load(Relaxed);
        let api = read(offset_of!(Slot, api)) as u16;
        if api == 0 {
            return None;
        }
        Some(InProgress {
            api,
            id: read(offset_of!(Slot, id)),
            has_return_probe: read(offset_of!(Slot, has_return_probe)) != 0,
            width: read(offset_of!(Slot, width)),
            taken: self.word(slot, offset_of!(Slot, taken)),
        })
    }

    #[inline]
    pub(crate) fn launches_are_probed(&self) -> bool {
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
        let slot = self.reserve_free_slot()?;
        // The slot may still hold a call of the thread that had it before.
        self.word(slot, offset_of!(Slot, api)).store(0, Relaxed);
        monitor_hook_claim(slot, self.generation);
        CLAIM.set(Some((self, slot)));
        release_at_thread_exit();
        Some(slot)
    }

    fn reserve_free_slot(&self) -> Option<u32> {
        for (word, index) in self.claimed.iter().zip(0..) {
            // Sets the lowest clear bit, and fails if there is none.
            let update =
                word.fetch_update(AcqRel, Relaxed, |bits| Some(bits | bits.checked_add(1)?));
            if let Ok(before) = update {
                return Some(index * 64 + before.trailing_ones());
            }
        }
        None
    }
}

fn release_at_thread_exit() {
    extern "C" fn release(_: *mut c_void) {
        if let Some((mailbox, slot)) = CLAIM.take()
            && is_armed()
        {
            monitor_hook_claim(NO_SLOT, 0);
            mailbox.claimed[slot as usize / 64].fetch_and(!(1 << (slot % 64)), Release);
        }
    }
    static RELEASE: AtThreadExit = AtThreadExit::new(release);
    RELEASE.arm();
}
