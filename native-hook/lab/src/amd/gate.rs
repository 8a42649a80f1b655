//! Decides when each packet may go to one GPU. It knows nothing of HSA, of threads or of time.
//!
//! Work is submitted in epochs, and each switch begins a new one. A kernel starts only in the
//! oldest epoch that has unfinished kernels. If that is a serial one, it also waits for all before
//! it in its queue, and then for its turn. Other packets go as soon as they are first in their
//! queue, since they may be what a kernel elsewhere waits for.

use std::collections::{BTreeMap, VecDeque};

pub(crate) type QueueId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It is `ordered` if the device would not start it beside earlier packets of its queue.
    Kernel {
        ordered: bool,
    },
    Other,
}

/// What a packet is known by until it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(crate) queue: QueueId,
    kind: Kind,
    epoch: u64,
    is_serial: bool,
}

struct Queue<T> {
    waiting: VecDeque<(Ticket, T)>,
    running: usize,
}

pub(crate) struct Gate<T> {
    queues: BTreeMap<QueueId, Queue<T>>,
    is_serial: bool,
    epoch: u64,
    /// The kernels of this epoch and of earlier ones wait for nothing.
    opened: Option<u64>,
    /// By epoch and queue.
    unfinished: BTreeMap<(u64, QueueId), usize>,
    /// The queues whose first kernel lacks only the turn.
    ready: VecDeque<QueueId>,
    /// The queue whose kernel has the turn.
    holder: Option<QueueId>,
}

impl<T> Gate<T> {
    pub(crate) fn new(is_serial: bool) -> Self {
        Self {
            queues: BTreeMap::new(),
            is_serial,
            epoch: 0,
            opened: None,
            unfinished: BTreeMap::new(),
            ready: VecDeque::new(),
            holder: None,
        }
    }

    /// Sets the mode of the work that is submitted from now on.
    pub(crate) fn switch(&mut self, is_serial: bool) {
        if self.is_serial != is_serial {
            self.is_serial = is_serial;
            self.epoch += 1;
        }
    }

    /// Lets all work go, until the next switch to serial.
    pub(crate) fn open(&mut self) {
        self.is_serial = false;
        self.opened = Some(self.epoch);
        self.holder = None;
        self.ready.clear();
    }

    pub(crate) fn submit(&mut self, queue: QueueId, kind: Kind, packet: T) {
        let ticket = Ticket {
            queue,
            kind,
            epoch: self.epoch,
            is_serial: self.is_serial,
        };
        self.queues
            .entry(queue)
            .or_insert(Queue {
                waiting: VecDeque::new(),
                running: 0,
            })
            .waiting
            .push_back((ticket, packet));
        if kind != Kind::Other {
            *self.unfinished.entry((self.epoch, queue)).or_default() += 1;
        }
    }

    /// Notes that a packet has finished. Its queue must not have been destroyed.
    pub(crate) fn complete(&mut self, ticket: Ticket) {
        if let Some(queue) = self.queues.get_mut(&ticket.queue) {
            queue.running -= 1;
        }
        if ticket.kind != Kind::Other {
            self.holder.take_if(|holder| *holder == ticket.queue);
            if let Some(count) = self.unfinished.get_mut(&(ticket.epoch, ticket.queue)) {
                *count -= 1;
            }
            self.unfinished.retain(|_, count| *count > 0);
        }
    }

    /// Forgets a queue's work, which the device has dropped.
    pub(crate) fn destroy(&mut self, queue: QueueId) {
        self.queues.remove(&queue);
        self.unfinished.retain(|(_, id), _| *id != queue);
        self.ready.retain(|id| *id != queue);
        self.holder.take_if(|holder| *holder == queue);
    }

    /// The next packet that may go. After every change, call it until it gives none.
    pub(crate) fn release(&mut self) -> Option<(Ticket, T)> {
        let oldest = self.unfinished.keys().next().map(|(epoch, _)| *epoch);
        let mut free = None;
        for (&id, queue) in &self.queues {
            let Some((first, _)) = queue.waiting.front() else {
                continue;
            };
            let is_due = Some(first.epoch) == oldest;
            if first.kind == Kind::Other
                || Some(first.epoch) <= self.opened
                || is_due && !first.is_serial
            {
                free = free.or(Some(id));
            } else if is_due && queue.running == 0 && !self.ready.contains(&id) {
                self.ready.push_back(id);
            }
        }
        if free.is_none() && self.holder.is_none() {
            self.holder = self.ready.pop_front();
            free = self.holder;
        }
        let queue = self.queues.get_mut(&free?)?;
        queue.running += 1;
        queue.waiting.pop_front()
    }

    /// Whether a kernel waits that would be running without the gate. If that lasts, the running
    /// kernels may be waiting for it.
    pub(crate) fn is_holding_back(&self) -> bool {
        self.queues.values().any(|queue| {
            queue.waiting.front().is_some_and(|(first, _)| {
                queue.running == 0 || first.kind == Kind::Kernel { ordered: false }
            })
        })
    }
}

#[cfg(test)]
mod tests;
