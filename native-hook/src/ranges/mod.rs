//! The ranges with which a program names its phases, and which of them a launch was made in.
//!
//! A range is sent whole when it ends. While it is open it is sent only if a call needs it, once
//! for each ring, so a monitor that starts late still learns of it.

mod lent;
mod long;
pub(crate) mod nvtx;
pub(crate) mod roctx;
mod stack;

use std::ffi::c_char;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use monitor_wire::loss::Loss;
use monitor_wire::record::{self, InRange, MAX_RANGE_NAME_BYTES, NO_DEPTH, Record};
use monitor_wire::{env, now_ns};
use rustc_hash::FxHashMap;

pub(crate) use self::lent::lend;
pub(crate) use self::long::LongRanges;
use crate::link::{self, Link};
use crate::python::Origin;

/// The most ranges in [`STARTED`].
const MAX_STARTED: usize = 4096;

/// The open ranges that any thread may end, by key.
static STARTED: LazyLock<Mutex<FxHashMap<u64, Arc<Range>>>> = LazyLock::new(Mutex::default);

/// A set of ranges that nest among themselves. 0 is the default domain.
type Domain = usize;

pub(crate) struct Range {
    id: u64,
    pub(crate) name: Box<[u8]>,
    tid: u32,
    depth: u32,
    start_ns: u64,
    has_ended: AtomicBool,
    /// The link that has been told that it is open.
    told: AtomicPtr<Link>,
}

/// A range that the current monitor knows to be open.
#[derive(Clone, Copy)]
pub(crate) struct Announced(u64);

fn are_wanted() -> bool {
    !crate::is_off(env::RANGES)
}

impl Range {
    fn open(name: Box<[u8]>, depth: u32) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT.fetch_add(1, Relaxed),
            name,
            tid: crate::thread_id::current(),
            depth,
            start_ns: now_ns(),
            has_ended: AtomicBool::new(false),
            told: AtomicPtr::default(),
        })
    }

    fn push(&self, link: &Link, end_ns: u64) -> bool {
        let record = record::Range {
            id: self.id,
            start_ns: self.start_ns,
            end_ns,
            tid: self.tid,
            depth: self.depth,
        };
        record.push(&link.ring, &self.name)
    }

    fn announce(&self, link: &'static Link) -> bool {
        if ptr::eq(self.told.load(Relaxed), link) {
            return true;
        }
        let is_sent = self.push(link, 0);
        if is_sent {
            self.told.store(ptr::from_ref(link).cast_mut(), Relaxed);
        }
        is_sent
    }

    fn end(&self) {
        self.has_ended.store(true, Relaxed);
        // A process is not watched before it starts its GPU, so nothing is missed then.
        if crate::worker::has_started()
            && !link::current().is_some_and(|link| self.push(link, now_ns()))
        {
            link::count(Loss::Range, 1);
        }
    }
}

impl Announced {
    /// Says that the call with this id was made in the range.
    #[inline]
    pub(crate) fn add_call(self, id: u64) {
        link::send(&InRange { id, range: self.0 }, Loss::Range);
    }
}

/// The range of a call from `origin`: its thread's innermost, or else the one around `backward()`.
#[inline]
pub(crate) fn announce(origin: Option<Origin>) -> Option<Announced> {
    announce_innermost().or_else(|| {
        let range = around_backward(origin)?;
        range
            .announce(link::current()?)
            .then_some(Announced(range.id))
    })
}

/// The same, to keep.
pub(crate) fn of(origin: Option<Origin>) -> Option<Arc<Range>> {
    innermost().or_else(|| around_backward(origin))
}

#[inline]
fn around_backward(origin: Option<Origin>) -> Option<Arc<Range>> {
    origin.filter(|origin| origin.is_backward)?;
    lent::borrowed().filter(|range| !range.has_ended.load(Relaxed))
}

/// Sends a range that ends now, and that no call belongs to.
pub(crate) fn send_ended(name: &[u8], start_ns: u64) {
    if are_wanted()
        && let Some(range) = Arc::into_inner(Range::open(name.into(), NO_DEPTH))
    {
        Range { start_ns, ..range }.end();
    }
}

/// The calling thread's innermost range. It takes no lock, allocates nothing and makes no system
/// call.
#[inline]
fn announce_innermost() -> Option<Announced> {
    stack::with_existing(|stack| {
        let link = link::current()?;
        // The outer ones are sent too, so that they are known even if the process hangs in them.
        let mut innermost = None;
        for range in stack.open_ranges() {
            innermost = Some((range, range.announce(link)));
        }
        let (range, is_sent) = innermost?;
        if !is_sent {
            link::count(Loss::Range, 1);
            return None;
        }
        Some(Announced(range.id))
    })
}

fn innermost() -> Option<Arc<Range>> {
    stack::with_existing(|stack| stack.open_ranges().next_back().cloned())
}

/// Opens a range that this thread will end. Returns its depth.
fn push(domain: Domain, name: Box<[u8]>) -> Option<u32> {
    stack::with(|stack| stack.push(domain, |depth| Range::open(name, depth)))
}

/// Ends the innermost such range, and returns its depth.
fn pop(domain: Domain) -> Option<u32> {
    stack::with_existing(|stack| stack.pop(domain))
}

/// Opens a range that any thread may end, under `key` or else its own id. Returns that key.
fn start(key: Option<u64>, name: Box<[u8]>) -> u64 {
    let range = Range::open(name, NO_DEPTH);
    let key = key.unwrap_or(range.id);
    if register_started(key, &range) {
        stack::with(|stack| stack.add_started(range));
    } else {
        link::count(Loss::RangeOverflow, 1);
    }
    key
}

/// Returns false if too many ranges are open, or the lock cannot be had.
fn register_started(key: u64, range: &Arc<Range>) -> bool {
    let Some(mut started) = lock_or_give_up(&STARTED) else {
        return false;
    };
    if started.len() >= MAX_STARTED {
        return false;
    }
    let replaced = started.insert(key, range.clone());
    drop(started);
    drop(replaced);
    true
}

fn stop(key: u64) {
    if let Some(range) = lock_or_give_up(&STARTED).and_then(|mut started| started.remove(&key)) {
        range.end();
    }
}

/// Takes a lock, or gives up after many tries. A child that was forked before the GPU started may
/// inherit it held.
fn lock_or_give_up<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    for _ in 0..10_000 {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(_) => std::thread::yield_now(),
        }
    }
    None
}

/// # Safety
/// `text` must be null or a C string that outlives the result.
unsafe fn text<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, MAX_RANGE_NAME_BYTES)) }
}
