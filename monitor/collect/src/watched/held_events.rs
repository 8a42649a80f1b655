//! Holds the probes' events back while a process's mappings are read, because a stack's id depends
//! on them. If the reading takes long, the events go on with the mappings that are known.

use std::collections::VecDeque;
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_ebpf::{CallEvent, StackEvent};

use super::Watched;
use crate::clock;
use crate::pool::Pool;
use crate::probes::Event;
use crate::shared::Shared;
use crate::stacks::Symboliser;

const MAX_HOLD: Duration = Duration::from_secs(1);
/// About 5 MiB, if every call has a stack.
const MAX_HELD: usize = 8192;

/// The events that wait, each with the time at which it was read.
pub(super) type HeldEvents = VecDeque<(BootTime, HeldEvent)>;

pub(super) enum HeldEvent {
    Call(CallEvent),
    Stack(Box<StackEvent>),
}

impl Watched {
    pub(super) fn add_with_stacks(
        &mut self,
        event: Event<'_>,
        symboliser: &Symboliser,
        pool: &Pool,
        now: BootTime,
    ) {
        if self.held.is_empty() && !self.must_hold(event, now, symboliser, pool) {
            self.pass_on(event, symboliser, now);
            return;
        }
        let event = match event {
            Event::Call(call) => HeldEvent::Call(*call),
            Event::Stack(stack) => HeldEvent::Stack(Box::new(*stack)),
        };
        self.held.push_back((now, event));
        if self.held.len() > MAX_HELD {
            self.release_events(symboliser, pool, now);
        }
    }

    /// Starts a reading of the mappings if one is asked for, and lets go of the events that need
    /// wait no longer.
    pub(super) fn advance_stacks(&mut self, now: BootTime, shared: &Shared) {
        if let Some(symboliser) = &shared.symboliser {
            self.release_events(symboliser, &shared.pool, now);
            self.stacks
                .read_if_asked(self.row.id.pid, self.uid, symboliser, &shared.pool, now);
        }
    }

    /// Lets go of all events, because their program has ended or is no longer watched.
    pub(super) fn release_all_events(&mut self, now: BootTime, shared: &Shared) {
        let Some(symboliser) = &shared.symboliser else {
            return;
        };
        self.stacks.take_reading();
        for (_, event) in std::mem::take(&mut self.held) {
            self.pass_on(event.as_event(), symboliser, now);
        }
    }

    fn release_events(&mut self, symboliser: &Symboliser, pool: &Pool, now: BootTime) {
        self.stacks.take_reading();
        while let Some((read_at, event)) = self.held.pop_front() {
            if now.since(read_at) < MAX_HOLD
                && self.held.len() < MAX_HELD
                && self.must_hold(event.as_event(), read_at, symboliser, pool)
            {
                self.held.push_front((read_at, event));
                return;
            }
            self.pass_on(event.as_event(), symboliser, now);
        }
    }

    /// Whether an event should wait for newer mappings. It starts their reading if need be.
    fn must_hold(
        &mut self,
        event: Event<'_>,
        read_at: BootTime,
        symboliser: &Symboliser,
        pool: &Pool,
    ) -> bool {
        let Event::Stack(stack) = event else {
            return false;
        };
        if !self.stacks.needs_reading(stack, read_at) {
            return false;
        }
        if self.stacks.reading_age().is_none() {
            self.stacks.ask_for_mappings();
            let now = clock::now();
            self.stacks
                .read_if_asked(self.row.id.pid, self.uid, symboliser, pool, now);
        }
        self.stacks.reading_age().is_some_and(|age| age < MAX_HOLD)
    }

    fn pass_on(&mut self, event: Event<'_>, symboliser: &Symboliser, now: BootTime) {
        match event {
            Event::Call(call) => self.add_call(call, now),
            Event::Stack(stack) => self.stacks.add(self.row.id, stack, symboliser, now),
        }
    }
}

impl HeldEvent {
    fn as_event(&self) -> Event<'_> {
        match self {
            Self::Call(call) => Event::Call(call),
            Self::Stack(stack) => Event::Stack(stack),
        }
    }
}
