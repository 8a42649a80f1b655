//! Numbers each operation when it is issued, and ties it to its launch when that is made.

use std::collections::VecDeque;

use monitor_wire::collective::Operation;
use monitor_wire::loss::Loss;
use monitor_wire::now_ns;
use monitor_wire::record::{CAPTURED, Collective, CollectiveLaunch};

use super::communicators::{Communicators, Member, Request};
use super::graphs::{Captured, Graphs};
use super::thread::{Launch, Thread};
use crate::{link, thread_id};

/// Past this many, the oldest no longer get their launch.
const MAX_UNLAUNCHED: usize = 1 << 14;

/// An operation that has been issued, and has no launch yet.
#[derive(Clone, Copy)]
struct Unlaunched {
    request: Request,
    number: u64,
    /// The thread that issued it, until its call has returned. A communicator that does not block
    /// launches from another thread after that.
    caller: Option<u32>,
    /// The last launch for its communicator. NCCL does not always say what a kernel carries.
    likely_launch: Option<Launch>,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) communicators: Communicators,
    pub(super) graphs: Graphs,
    unlaunched: VecDeque<Unlaunched>,
    /// Whether any of those may be of a call that has returned.
    has_leftovers: bool,
    issued: u64,
}

/// The record of an operation, with the next number of its communicator.
fn numbered(
    communicators: &mut Communicators,
    issued: &mut u64,
    request: &Request,
) -> Option<Collective> {
    let (count, size) = communicators.counter(request)?;
    *count += 1;
    *issued += 1;
    Some(Collective {
        number: *issued,
        communicator: request.member.hash,
        sequence: *count,
        bytes: request.bytes,
        rank: request.member.rank,
        size,
        peer: request.peer,
        operation: request.operation as u32,
        ..Collective::default()
    })
}

fn is_made_of_transfers(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::AllToAll | Operation::Gather | Operation::Scatter
    )
}

fn send_launch(number: u64, id: u64, flags: u32) {
    let record = CollectiveLaunch {
        number,
        id,
        flags: flags.into(),
    };
    link::send(&record, Loss::Collective);
}

impl Ledger {
    /// Takes an operation that the thread is calling for. Its launch follows.
    pub(super) fn issue(&mut self, request: Request, thread: &mut Thread) {
        if self.has_leftovers {
            self.settle_leftovers(request.member);
        }
        let Some(number) = self.report(&request) else {
            return;
        };
        if self.unlaunched.len() >= MAX_UNLAUNCHED {
            self.unlaunched.pop_front();
        }
        self.unlaunched.push_back(Unlaunched {
            request,
            number,
            caller: Some(thread_id::current()),
            likely_launch: None,
        });
        thread.has_issued = true;
    }

    /// NCCL takes no new call until the last one on the communicator has been launched, so nothing
    /// more will be heard of that. But the plugin alone may take a nested group for ended too early.
    fn settle_leftovers(&mut self, member: Member) {
        let knows_groups = self.communicators.has_payloads(member.hash);
        self.take_where(member, |old| {
            // From NCCL 2.29 on, the launch of a broadcast has no event.
            let may_yet_launch = !knows_groups && old.request.operation != Operation::Broadcast;
            old.caller.is_none() && (old.likely_launch.is_some() || !may_yet_launch)
        });
        self.has_leftovers = self.unlaunched.iter().any(|old| old.caller.is_none());
    }

    /// Takes out some of a member's operations, and ties each to its likely launch.
    fn take_where(&mut self, member: Member, is_due: impl Fn(&Unlaunched) -> bool) {
        for _ in 0..self.unlaunched.len() {
            let Some(each) = self.unlaunched.pop_front() else {
                break;
            };
            if each.request.member != member || !is_due(&each) {
                self.unlaunched.push_back(each);
            } else if each.likely_launch.is_some() {
                self.bind(each.request, each.number, each.likely_launch);
            }
        }
    }

    /// Takes an operation that is heard of only after its launch. Without a launch it is of a graph or
    /// from a host function, and those come to some ranks more often than to others.
    pub(super) fn issue_launched(&mut self, request: Request, launch: Option<Launch>) {
        if self
            .communicators
            .is_counted_alike(request.member.hash, launch.is_some())
            && let Some(number) = self.report(&request)
        {
            self.bind(request, number, launch);
        }
    }

    /// Notes that an operation which has been issued has its kernel. The thread that runs CUDA's host
    /// functions may say so, and has made no launch.
    pub(super) fn launched(&mut self, request: &Request, launch: Option<Launch>) {
        let found = self
            .unlaunched
            .iter()
            .position(|each| each.request == *request && launch.or(each.likely_launch).is_some());
        if let Some(each) = found.and_then(|index| self.unlaunched.remove(index)) {
            self.bind(each.request, each.number, launch.or(each.likely_launch));
        }
    }

    /// Notes that a launch is for a communicator.
    pub(super) fn launched_for(&mut self, member: Member, launch: Launch) {
        for each in &mut self.unlaunched {
            if each.request.member == member {
                each.likely_launch = Some(launch);
            }
        }
        if self.has_leftovers {
            // No event of their own will come for these, or none before the graph's first replay.
            let is_captured = matches!(launch, Launch::Captured { .. });
            self.take_where(member, |each| {
                each.caller.is_none()
                    && (is_captured || is_made_of_transfers(each.request.operation))
            });
        }
    }

    /// Takes back the thread's open group, which NCCL only makes an estimate for.
    pub(super) fn withdraw_group(&mut self, thread: &mut Thread) {
        thread.has_issued = false;
        let caller = Some(thread_id::current());
        for each in std::mem::take(&mut self.unlaunched) {
            if each.caller == caller {
                self.withdraw(&each.request, each.number);
            } else {
                self.unlaunched.push_back(each);
            }
        }
    }

    /// The thread leaves NCCL, which has launched what it is going to launch on this thread.
    pub(super) fn end_group(&mut self, thread: &mut Thread) {
        thread.has_issued = false;
        let caller = Some(thread_id::current());
        self.match_launches(caller, thread.launches());
        for _ in 0..self.unlaunched.len() {
            let Some(mut each) = self.unlaunched.pop_front() else {
                break;
            };
            if each.caller == caller {
                self.bind(each.request, each.number, each.likely_launch);
                if each.likely_launch.is_some() {
                    continue;
                }
                each.caller = None;
                self.has_leftovers = true;
            }
            self.unlaunched.push_back(each);
        }
    }

    /// Without the plugin, only the order of a group's launches says which is whose. Some releases
    /// launch in the order of the calls and others in that of the hashes, so both must agree.
    fn match_launches(&mut self, caller: Option<u32>, launches: &[Launch]) {
        let is_open = |each: &Unlaunched| each.caller == caller && each.likely_launch.is_none();
        let Some(first) = self.unlaunched.iter().find(|each| is_open(each)) else {
            return;
        };
        let first = first.request.member;
        let mut others = Vec::new();
        for each in self.unlaunched.iter().filter(|each| each.caller == caller) {
            if each.request.member != first && !others.contains(&each.request.member) {
                others.push(each.request.member);
            }
        }
        if others.is_empty() {
            if let Some(last) = launches.last() {
                self.launched_for(first, *last);
            }
            return;
        }
        others.insert(0, first);
        if others.len() == launches.len() && others.is_sorted_by_key(|member| member.hash) {
            for (member, launch) in others.into_iter().zip(launches) {
                self.launched_for(member, *launch);
            }
        }
    }

    pub(super) fn replay(&mut self, executable: usize, id: u64) {
        let operations = self.graphs.operations_of(executable);
        if operations.is_empty() {
            return;
        }
        let call_start_ns = now_ns();
        for Captured { request, node } in operations {
            if let Some(record) = numbered(&mut self.communicators, &mut self.issued, request) {
                let record = Collective {
                    call_start_ns,
                    id,
                    node: *node,
                    ..record
                };
                link::send(&record, Loss::Collective);
            }
        }
    }

    /// Sends a new operation, and returns its number within the process.
    fn report(&mut self, request: &Request) -> Option<u64> {
        let mut record = numbered(&mut self.communicators, &mut self.issued, request)?;
        record.call_start_ns = now_ns();
        link::send(&record, Loss::Collective);
        Some(record.number)
    }

    fn bind(&mut self, request: Request, number: u64, launch: Option<Launch>) {
        match launch {
            None => send_launch(number, 0, 0),
            Some(Launch::Ran(id)) => send_launch(number, id, 0),
            Some(Launch::Captured { graph, node }) => {
                // It has not run, and gets a number at each replay instead.
                self.withdraw(&request, number);
                self.graphs.add(graph, Captured { request, node });
            }
        }
    }

    fn withdraw(&mut self, request: &Request, number: u64) {
        if let Some((count, _)) = self.communicators.counter(request) {
            *count = count.saturating_sub(1);
        }
        send_launch(number, 0, CAPTURED);
    }
}
