//! Gives the stacks of one process their ids, and keeps track of the code that it has mapped.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use monitor_core::ids::{BootTime, DAY_NS, ProcessId};
use monitor_core::rows::Stack;
use monitor_ebpf::{CallEvent, MAX_FRAMES, StackEvent};
use rustc_hash::{FxHashMap, FxHashSet};

use super::mappings::Mappings;
use super::symboliser::Symboliser;
use super::{LONGEST_DELAY, MAX_STACKS};
use crate::pool::{self, Pool, Task};

/// The bounds on the time between two readings of the mappings. A reading of a large process takes
/// milliseconds, and never finds code that is made at run time.
const MIN_REREAD: Duration = Duration::from_millis(1);
const MAX_REREAD: Duration = Duration::from_secs(2);

/// One program's code and the stacks that it has shown.
#[derive(Default)]
pub(crate) struct ProcessStacks {
    mappings: Arc<Mappings>,
    /// When the reading that gave them was asked for.
    read_at: Option<BootTime>,
    wants_reading: bool,
    reading: Option<Task<(Mappings, BootTime)>>,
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
    pub(crate) fn ask_for_mappings(&mut self) {
        self.wants_reading = true;
    }

    /// Has another thread read the mappings, if that is asked for and none is at it.
    pub(crate) fn read_if_asked(
        &mut self,
        pid: i32,
        user: u32,
        symboliser: &Symboliser,
        pool: &Pool,
        now: BootTime,
    ) {
        if !self.wants_reading || self.reading.is_some() {
            return;
        }
        self.wants_reading = false;
        let known = self.mappings.clone();
        let modules = symboliser.modules.clone();
        self.reading = Some(pool.spawn(user, move || (known.reread(pid, &modules), now)));
    }

    /// For how long the mappings have been being read, if they are.
    pub(crate) fn reading_age(&self) -> Option<Duration> {
        self.reading.as_ref().map(Task::age)
    }

    /// Takes in a reading that is over. If the process has ended, the last mappings are kept.
    pub(crate) fn take_reading(&mut self) {
        let Some((mappings, asked_at)) = pool::finished(&mut self.reading) else {
            return;
        };
        self.read_at = Some(asked_at);
        self.reread_after = if mappings.has_new {
            MIN_REREAD
        } else {
            (2 * self.reread_after).clamp(MIN_REREAD, MAX_REREAD)
        };
        if !mappings.is_empty() {
            self.mappings = Arc::new(mappings);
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
        symboliser: &Symboliser,
        now: BootTime,
    ) {
        if let Some(stack) = self.identify(process, addresses(event), symboliser, now) {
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
        symboliser: &Symboliser,
        now: BootTime,
    ) -> Option<NonZeroU64> {
        // Without a frame pointer, what the walk took for a return address is some other value.
        let last = addresses
            .iter()
            .rposition(|address| self.mappings.contains(*address));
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
            let locations = addresses
                .iter()
                .map(|address| self.mappings.locate(*address));
            if !symboliser.submit(stack, locations.collect()) {
                return None;
            }
            self.seen.insert((id, date(time)));
        }
        Some(id)
    }

    /// Whether the mappings are too old for a stack that was seen at `seen_at`.
    pub(crate) fn needs_reading(&self, event: &StackEvent, seen_at: BootTime) -> bool {
        let age = self
            .read_at
            .map_or(Duration::MAX, |then| seen_at.since(then));
        // Even if all addresses are known, another library may have taken the place of one.
        if age >= MAX_REREAD {
            return true;
        }
        age >= self.reread_after
            && addresses(event)
                .iter()
                .any(|address| !self.mappings.contains(*address))
    }
}

fn addresses(event: &StackEvent) -> &[u64] {
    &event.frames[..MAX_FRAMES.min(event.depth as usize)]
}
