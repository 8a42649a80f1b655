//! Tells the monitor the name of each kernel as it is launched, since a kernel that hangs never
//! gets a record.
//!
//! A name is sent once, and later launches carry only its key. This runs inside every launch, so it
//! takes no lock.

use std::num::NonZeroU64;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use monitor_wire::record::{MAX_NAME_BYTES, Record, Symbol, symbol_key};

use crate::link;

const SLOTS: usize = 8192;
/// How many neighbouring slots a key may lie in.
const WAYS: usize = 4;

/// The keys that have been sent, each mixed with its link's address, so that a new monitor gets
/// them anew.
static SENT: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The key of a symbol, which the current monitor knows from here on unless its ring is full.
#[inline]
pub(crate) fn announce(symbol: &[u8]) -> NonZeroU64 {
    let symbol = &symbol[..symbol.len().min(MAX_NAME_BYTES)];
    let key = symbol_key(symbol);
    let Some(link) = link::current() else {
        return key;
    };
    let entry = key.get() ^ ptr::from_ref(link).addr() as u64;
    let slots = &SENT[key.get() as usize % (SLOTS / WAYS) * WAYS..][..WAYS];
    if slots.iter().any(|slot| slot.load(Acquire) == entry) {
        return key;
    }
    let record = Symbol { key: key.get() };
    if record.push(&link.ring, symbol) {
        // The oldest entry goes. A race can only drop one more, which is then sent again.
        for way in (1..WAYS).rev() {
            slots[way].store(slots[way - 1].load(Acquire), Release);
        }
        slots[0].store(entry, Release);
    }
    key
}
