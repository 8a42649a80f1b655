//! Keeps each distinct stack once, and finds it again from the key of a walk without a lock.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use monitor_vendor::lock;
use monitor_wire::python::{self, Frame, MAX_DEPTH, MAX_FRAMES};
use monitor_wire::record::{PythonStack, Record};
use rustc_hash::{FxHashMap, FxHashSet};

use super::walk::Function;
use crate::link::Link;
use crate::notices;

const SLOTS: usize = 1 << 15;
/// A key is in one of so many slots in a row.
const PROBES: usize = 8;
const MAX_NAME_BYTES: usize = 4 << 20;

/// A stack. It is never freed, so that graphs and later monitors can have it.
pub(crate) struct Stack {
    /// A hash of its frames, below 2^53 like every stored id.
    pub(crate) id: u64,
    frames: Box<[(&'static Function, u32)]>,
    /// Whether it is within `backward()` or `grad()`.
    pub(super) calls_backward: bool,
    pub(super) has_own_line: bool,
    /// The link that has had its frames.
    told: AtomicPtr<Link>,
}

/// A stack, and what has to be true of it. The two are written one after the other, so each is checked
/// against the other.
#[derive(Default)]
pub(super) struct Slot {
    check: AtomicU64,
    stack: AtomicPtr<Stack>,
}

#[derive(Default)]
struct Known {
    stacks: FxHashMap<u64, &'static Stack>,
    functions: FxHashSet<&'static Function>,
    frames: usize,
    name_bytes: usize,
}

pub(super) struct Stacks {
    by_key: Box<[Slot]>,
    known: Mutex<Known>,
    is_full: AtomicBool,
}

impl Stack {
    /// Sends its frames unless `link` has had them. Returns false if the ring is full.
    #[inline]
    pub(crate) fn announce(&self, link: &'static Link) -> bool {
        ptr::eq(self.told.load(Acquire), link) || self.send(link)
    }

    #[cold]
    fn send(&self, link: &'static Link) -> bool {
        let frames = self.frames.iter().take(MAX_DEPTH);
        let rest = (self.frames.len() > MAX_DEPTH).then_some(Frame::TOO_DEEP);
        let bytes = python::encode(frames.map(|(it, line)| it.at(*line)).chain(rest));
        let is_sent = PythonStack { id: self.id }.push(&link.ring, &bytes);
        if is_sent {
            self.told.store(ptr::from_ref(link).cast_mut(), Release);
        }
        is_sent
    }
}

impl Slot {
    pub(super) fn many(count: usize) -> Box<[Self]> {
        std::iter::repeat_with(Self::default).take(count).collect()
    }

    /// Its stack, and the key that it was set with.
    #[inline]
    pub(super) fn get(&self) -> (Option<&'static Stack>, u64) {
        let stack = self.stack.load(Acquire);
        let key = self.check.load(Relaxed) ^ stack.addr() as u64;
        // SAFETY: only leaked stacks are stored.
        (unsafe { stack.as_ref() }, key)
    }

    #[inline]
    pub(super) fn set(&self, key: u64, stack: Option<&'static Stack>) {
        let stack = stack.map_or(ptr::null(), ptr::from_ref);
        self.check.store(key ^ stack.addr() as u64, Relaxed);
        self.stack.store(stack.cast_mut(), Release);
    }
}

impl Stacks {
    pub(super) fn new() -> Self {
        Self {
            by_key: Slot::many(SLOTS),
            known: Mutex::default(),
            is_full: AtomicBool::new(false),
        }
    }

    #[inline]
    fn slots(&self, key: u64) -> &[Slot] {
        &self.by_key[key as usize % (SLOTS - PROBES)..][..PROBES]
    }

    /// The stack with this key. `frames` names it, if the key is new.
    #[inline]
    pub(super) fn get(
        &self,
        key: u64,
        frames: impl FnOnce() -> Vec<(Function, u32)>,
    ) -> Option<&'static Stack> {
        match self.slots(key).iter().map(Slot::get).find(|it| it.1 == key) {
            Some((stack, _)) => stack,
            None if self.is_full.load(Relaxed) => None,
            None => self.add(key, frames()),
        }
    }

    #[cold]
    fn add(&self, key: u64, frames: Vec<(Function, u32)>) -> Option<&'static Stack> {
        let mut known = lock(&self.known);
        let Some(stack) = known.stack(frames) else {
            self.is_full.store(true, Relaxed);
            notices::warn(
                "the process has too many distinct Python stacks, so new ones are left out",
            );
            return None;
        };
        let slots = self.slots(key);
        let free = slots.iter().find(|slot| slot.get().0.is_none());
        free.unwrap_or(&slots[0]).set(key, Some(stack));
        Some(stack)
    }
}

impl Known {
    fn stack(&mut self, frames: Vec<(Function, u32)>) -> Option<&'static Stack> {
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one(&frames) >> 11 | 1;
        if let Some(stack) = self.stacks.get(&id) {
            return Some(stack);
        }
        self.frames += frames.len();
        if self.frames > MAX_FRAMES || self.name_bytes > MAX_NAME_BYTES {
            return None;
        }
        let is_autograd =
            |function: &Function| function.file.ends_with(b"torch/autograd/__init__.py");
        let stack = Stack {
            id,
            calls_backward: frames.iter().any(|(it, _)| is_autograd(it)),
            has_own_line: frames.iter().any(|(it, _)| it.is_own()),
            frames: frames
                .into_iter()
                .map(|(function, line)| (self.function(function), line))
                .collect(),
            told: AtomicPtr::default(),
        };
        let stack = &*Box::leak(stack.into());
        self.stacks.insert(id, stack);
        Some(stack)
    }

    fn function(&mut self, function: Function) -> &'static Function {
        if let Some(known) = self.functions.get(&function) {
            return known;
        }
        self.name_bytes += size_of::<Function>() + function.bytes();
        let function = &*Box::leak(function.into());
        self.functions.insert(function);
        function
    }
}
