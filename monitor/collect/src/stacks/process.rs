//! Gives the stacks of one process their ids, and keeps track of the code that it has mapped.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use monitor_core::ids::{BootTime, DAY_NS, ProcessId};
use monitor_core::rows::Stack;
use monitor_ebpf::{CallEvent, MAX_FRAMES, StackEvent};
use rustc_hash::{FxHashMap, FxHashSet};

use super::symboliser::{Location, Symboliser};
use super::symbols::Module;
use super::{MAX_MAPPINGS, MAX_STACKS};
use crate::maps;

/// Work can start on the date after its call, and that date must have the stack too.
const LONGEST_DELAY: Duration = Duration::from_mins(10);
/// The bounds on the time between two readings of the mappings. A reading of a large process takes
/// milliseconds, and never finds code that is made at run time.
const MIN_REREAD: Duration = Duration::from_millis(1);
const MAX_REREAD: Duration = Duration::from_secs(2);

/// An executable mapping. Its file is held open, so it outlives the process.
struct Mapping {
    addresses: Range<u64>,
    /// The file offset of the first address.
    offset: u64,
    inode: u64,
    module: Arc<Module>,
}

/// One program's code and the stacks that it has shown.
#[derive(Default)]
pub(crate) struct ProcessStacks {
    /// Sorted by address.
    mappings: Vec<Mapping>,
    read_at: Option<BootTime>,
    /// How old the mappings must be for an unknown address to cause another reading. It grows while
    /// the readings find nothing new.
    reread_after: Duration,
    /// The stacks that have rows, each with the date of those rows.
    seen: FxHashSet<(NonZeroU64, i64)>,
    today: i64,
    /// How many programs the process has run before this one.
    generation: u32,
    /// By thread: the call that has yet to be reported, and its stack.
    pending: FxHashMap<u32, (u64, NonZeroU64)>,
    /// The calls that got no stack because there were too many distinct ones.
    pub(crate) lost: u64,
}

impl ProcessStacks {
    /// Reads the process's mappings. If it has ended, the last ones are kept.
    pub(crate) fn read_mappings(&mut self, pid: i32, symboliser: &mut Symboliser, now: BootTime) {
        self.read_at = Some(now);
        let mut found_new = false;
        let mut mappings = Vec::new();
        let all_code = maps::code_of(pid).unwrap_or_default();
        for code in all_code.into_iter().take(MAX_MAPPINGS) {
            let module = match self.mapping(code.addresses.start) {
                Some(known) if known.addresses == code.addresses && known.inode == code.inode => {
                    known.module.clone()
                }
                _ => {
                    let Some(module) = symboliser.module(&code, pid) else {
                        continue;
                    };
                    found_new = true;
                    module
                }
            };
            mappings.push(Mapping {
                addresses: code.addresses,
                offset: code.offset,
                inode: code.inode,
                module,
            });
        }
        self.reread_after = if found_new {
            MIN_REREAD
        } else {
            (2 * self.reread_after).clamp(MIN_REREAD, MAX_REREAD)
        };
        if !mappings.is_empty() {
            self.mappings = mappings;
        }
    }

    /// After `exec`, the same addresses may be other code.
    pub(crate) fn forget_program(&mut self) {
        *self = Self {
            generation: self.generation + 1,
            ..Self::default()
        };
    }

    /// Keeps a stack's id until its call is reported.
    pub(crate) fn add(
        &mut self,
        process: ProcessId,
        event: &StackEvent,
        symboliser: &mut Symboliser,
        now: BootTime,
    ) {
        let addresses = &event.frames[..MAX_FRAMES.min(event.depth as usize)];
        if let Some(stack) = self.identify(process, addresses, symboliser, now) {
            self.pending.insert(event.tid, (event.id, stack));
        } else {
            self.lost += 1;
        }
    }

    /// The id of a call's stack.
    #[inline]
    pub(crate) fn take(&mut self, call: &CallEvent) -> Option<NonZeroU64> {
        if self.pending.is_empty() {
            return None;
        }
        self.pending
            .remove(&call.tid)
            .filter(|(id, _)| *id == call.id)
            .map(|(_, stack)| stack)
    }

    /// The id of a stack. A new stack gets its rows, or no id if there are too many.
    fn identify(
        &mut self,
        process: ProcessId,
        addresses: &[u64],
        symboliser: &mut Symboliser,
        now: BootTime,
    ) -> Option<NonZeroU64> {
        if self.should_reread(addresses, now) {
            self.read_mappings(process.pid, symboliser, now);
        }
        // Without a frame pointer, what the walk took for a return address is some other value.
        let last = addresses
            .iter()
            .rposition(|address| self.mapping(*address).is_some());
        let addresses = &addresses[..addresses.len().min(last.unwrap_or(0) + 1)];
        let hash =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((self.generation, addresses));
        // Below 2^53, so that a reader that holds numbers as doubles keeps it exact.
        let id = NonZeroU64::new(hash >> 11)?;
        let offset = symboliser.unix_offset;
        let date = |time: BootTime| time.unix(offset).div_euclid(DAY_NS);
        for time in [now, now + LONGEST_DELAY] {
            if self.seen.contains(&(id, date(time))) {
                continue;
            }
            if self.today != date(now) {
                self.today = date(now);
                self.seen.retain(|(_, its_date)| *its_date >= date(now));
            }
            if self.seen.len() >= MAX_STACKS {
                return None;
            }
            let stack = Stack {
                time,
                process,
                id,
                frames: Vec::new(),
            };
            let locations = addresses.iter().map(|address| self.locate(*address));
            if !symboliser.submit(stack, locations.collect()) {
                return None;
            }
            self.seen.insert((id, date(time)));
        }
        Some(id)
    }

    fn should_reread(&self, addresses: &[u64], now: BootTime) -> bool {
        let age = self.read_at.map_or(Duration::MAX, |then| now.since(then));
        // Even if all addresses are known, another library may have taken the place of one.
        if age >= MAX_REREAD {
            return true;
        }
        age >= self.reread_after
            && addresses
                .iter()
                .any(|address| self.mapping(*address).is_none())
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.addresses.end <= address);
        self.mappings
            .get(index)
            .filter(|mapping| mapping.addresses.contains(&address))
    }

    fn locate(&self, address: u64) -> Location {
        let in_file = self.mapping(address).map(|mapping| {
            let offset = address - mapping.addresses.start + mapping.offset;
            (mapping.module.clone(), offset)
        });
        Location { address, in_file }
    }
}
