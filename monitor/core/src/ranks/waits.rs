//! The graph of who waits for whom. A rank waits at the meetings of its oldest unfinished kernel, and
//! a meeting waits for the ranks that have not come to it.

use std::collections::BTreeMap;
use std::ptr;

use monitor_wire::collective::Operation;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Channel, Doing, Job, Pending, Position};

/// A channel, named so that all its ranks agree.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Place<'a> {
    Communicator(u64),
    Pair {
        communicator: u64,
        sender: Option<u32>,
        receiver: Option<u32>,
    },
    Kernel(&'a str),
}

impl<'a> Place<'a> {
    fn of(position: &'a Position) -> Self {
        match &position.channel {
            Channel::Communicator(hash) => Self::Communicator(*hash),
            Channel::Sends(hash, peer) => Self::Pair {
                communicator: *hash,
                sender: position.rank,
                receiver: Some(*peer),
            },
            Channel::Receives(hash, peer) => Self::Pair {
                communicator: *hash,
                sender: Some(*peer),
                receiver: position.rank,
            },
            Channel::Kernel(label) => Self::Kernel(label),
        }
    }
}

/// A rank that waits in an operation.
#[derive(Clone, Copy)]
pub(super) struct Waiter<'a> {
    pub(super) rank: usize,
    pub(super) position: &'a Position,
    pub(super) pending: &'a Pending,
}

/// A rank that a meeting waits for.
#[derive(Clone, Copy)]
pub(super) struct Absentee {
    pub(super) rank: usize,
    /// The last that it has issued there, if numbers can be compared.
    pub(super) issued: Option<u64>,
}

/// The operation in which the ranks of one channel wait.
pub(super) struct Meeting<'a> {
    /// The one that is least far comes first.
    pub(super) waiters: Vec<Waiter<'a>>,
    pub(super) absentees: Vec<Absentee>,
    /// Whether it has ranks of which nothing is known.
    pub(super) lacks_ranks: bool,
}

/// Which of its unfinished operations a rank is taken to wait in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Oldest,
    /// Also the later ones, if the oldest may have finished unseen, or is a transfer, which other
    /// work often passes on another stream.
    Further,
}

pub(super) struct Waits<'a> {
    pub(super) meetings: Vec<Meeting<'a>>,
    /// For each rank, the meetings at which it waits.
    pub(super) of_rank: Vec<Vec<usize>>,
}

/// The positions of all ranks, by place.
pub(super) struct Attendance<'a> {
    job: &'a Job,
    by_place: FxHashMap<Place<'a>, Vec<(usize, &'a Position)>>,
    /// The last operation at each place that is known to have had all its ranks.
    met: FxHashMap<Place<'a>, u64>,
    /// The process behind each rank of a communicator.
    processes: FxHashMap<(u64, u32), usize>,
    is_incomplete: bool,
    /// The stages of a pipeline run different numbers of kernels, so those that go by name cannot
    /// be matched by number.
    pub(super) has_unplaced_transfers: bool,
    /// The longest that a hung rank has finished nothing.
    longest_quiet_ns: i64,
}

impl<'a> Attendance<'a> {
    pub(super) fn of(job: &'a Job) -> Self {
        let mut attendance = Self {
            job,
            by_place: FxHashMap::default(),
            met: FxHashMap::default(),
            processes: FxHashMap::default(),
            is_incomplete: !job.missing().is_empty(),
            has_unplaced_transfers: false,
            longest_quiet_ns: 0,
        };
        for (index, rank) in job.ranks.iter().enumerate() {
            if rank.standing.is_hung() {
                attendance.longest_quiet_ns =
                    attendance.longest_quiet_ns.max(rank.standing.quiet_ns);
            }
            for position in &rank.standing.positions {
                attendance.add(index, position);
            }
        }
        attendance
    }

    fn add(&mut self, rank: usize, position: &'a Position) {
        let place = Place::of(position);
        self.by_place
            .entry(place)
            .or_default()
            .push((rank, position));
        if position.issued.is_some() {
            let met = self.met.entry(place).or_default();
            *met = position.met.max(*met);
        }
        if let Some(key) = position.channel.communicator().zip(position.rank) {
            self.processes.insert(key, rank);
        }
        self.has_unplaced_transfers |= position
            .channel
            .label()
            .is_some_and(|label| crate::name::operation_of(label) == Operation::SendReceive);
    }

    /// The process at the other end of a transfer.
    pub(super) fn peer_of(&self, position: &Position) -> Option<usize> {
        let (_, peer) = position.channel.transfer()?;
        let key = (position.channel.communicator()?, peer);
        self.processes.get(&key).copied()
    }

    /// Whether a rank ended early in the hang, and not along with the ranks that waited.
    pub(super) fn has_died(&self, rank: usize) -> bool {
        let rank = &self.job.ranks[rank];
        rank.ending.is_some()
            && !rank.standing.is_stalled
            && rank.standing.quiet_ns < self.longest_quiet_ns / 2
    }

    fn is_numbered(&self, place: Place<'_>, position: &Position) -> bool {
        position.issued.is_some()
            && !(matches!(place, Place::Kernel(_)) && self.has_unplaced_transfers)
    }

    /// Whether an operation whose record is held back has finished, going by the other ranks.
    fn has_passed(&self, rank: usize, position: &'a Position, sequence: u64) -> bool {
        let place = Place::of(position);
        self.job.ranks[rank].standing.holds_back
            && self.is_numbered(place, position)
            && self.met.get(&place).is_some_and(|met| *met >= sequence)
    }

    /// The operations in which a rank waits.
    fn waits_of(&self, rank: usize, reach: Reach) -> Vec<Waiter<'a>> {
        let standing = &self.job.ranks[rank].standing;
        let mut waits = Vec::new();
        if standing.doing != Doing::Collective || self.has_died(rank) {
            return waits;
        }
        for position in &standing.positions {
            let mut unfinished = position.pending.iter();
            if let Some(pending) =
                unfinished.find(|it| !self.has_passed(rank, position, it.sequence))
            {
                waits.push(Waiter {
                    rank,
                    position,
                    pending,
                });
            }
        }
        let Some(oldest) = waits.iter().map(|it| *it.pending).min_by_key(|it| it.turn) else {
            return waits;
        };
        if reach == Reach::Further && (standing.holds_back || oldest.operation.is_point_to_point())
        {
            for wait in &mut waits {
                wait.pending = wait.position.pending.last().unwrap_or(wait.pending);
            }
        } else {
            waits.retain(|wait| wait.pending.turn == oldest.turn);
        }
        waits
    }

    pub(super) fn waits(&self, reach: Reach) -> Waits<'a> {
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for rank in 0..self.job.ranks.len() {
            for waiter in self.waits_of(rank, reach) {
                let place = Place::of(waiter.position);
                by_place.entry(place).or_default().push(waiter);
            }
        }
        let mut waits = Waits {
            meetings: Vec::new(),
            of_rank: vec![Vec::new(); self.job.ranks.len()],
        };
        for (place, mut waiters) in by_place {
            waiters.sort_by_key(|waiter| waiter.pending.sequence);
            for waiter in &waiters {
                waits.of_rank[waiter.rank].push(waits.meetings.len());
            }
            waits.meetings.push(self.meeting(place, waiters, reach));
        }
        waits
    }

    fn meeting(&self, place: Place<'a>, waiters: Vec<Waiter<'a>>, reach: Reach) -> Meeting<'a> {
        let awaited = match reach {
            Reach::Oldest => waiters[0],
            Reach::Further => waiters[waiters.len() - 1],
        };
        let sequence = awaited.pending.sequence;
        let is_numbered = self.is_numbered(place, awaited.position);
        let present: FxHashSet<_> = waiters
            .iter()
            .map(|it| ptr::from_ref(it.position))
            .collect();
        let (members, mut lacks_ranks) = self.members(place, awaited.position);
        let mut absentees = Vec::new();
        for (rank, position) in members {
            if position.is_some_and(|position| present.contains(&ptr::from_ref(position))) {
                continue;
            }
            let issued = position.map_or(Some(0), |position| position.issued);
            let has_finished = position.is_some_and(|position| {
                position.finished() >= Some(sequence) || self.has_passed(rank, position, sequence)
            });
            if self.job.ranks[rank].standing.doing == Doing::Unknown {
                lacks_ranks = true;
            } else if !(is_numbered && has_finished) {
                let issued = issued.filter(|_| is_numbered);
                absentees.push(Absentee { rank, issued });
            }
        }
        Meeting {
            waiters,
            absentees,
            lacks_ranks,
        }
    }

    /// The ranks of a place with their positions there, and whether it has more than those.
    fn members(
        &self,
        place: Place<'a>,
        waiter: &Position,
    ) -> (Vec<(usize, Option<&'a Position>)>, bool) {
        let known = self.by_place.get(&place).map_or(&[][..], Vec::as_slice);
        let mut members: Vec<_> = known.iter().map(|(rank, it)| (*rank, Some(*it))).collect();
        let lacks_ranks = match place {
            Place::Communicator(_) => match known.iter().filter_map(|(_, it)| it.size).max() {
                Some(size) => known.len() < size as usize,
                None => self.is_incomplete,
            },
            Place::Pair { .. } if waiter.rank.is_none() => {
                members.clear();
                true
            }
            Place::Pair { .. } if known.len() > 1 => false,
            Place::Pair { .. } => {
                let peer = self.peer_of(waiter);
                members.extend(peer.map(|peer| (peer, None)));
                peer.is_none()
            }
            Place::Kernel(_) if !self.job.matches_by_name => {
                members.clear();
                true
            }
            Place::Kernel(_) => {
                let has_run: FxHashSet<_> = known.iter().map(|(rank, _)| *rank).collect();
                let others = (0..self.job.ranks.len()).filter(|rank| !has_run.contains(rank));
                members.extend(others.map(|rank| (rank, None)));
                self.is_incomplete
            }
        };
        (members, lacks_ranks)
    }
}

impl Waits<'_> {
    /// The meetings that these ranks wait for, directly or through other ranks. The nearest come
    /// first.
    pub(super) fn reached_from(&self, ranks: &[usize]) -> Vec<usize> {
        let mut is_reached = vec![false; self.meetings.len()];
        let mut is_followed = vec![false; self.of_rank.len()];
        let mut reached = Vec::new();
        let mut queue = std::collections::VecDeque::from(ranks.to_vec());
        while let Some(rank) = queue.pop_front() {
            if std::mem::replace(&mut is_followed[rank], true) {
                continue;
            }
            for &meeting in &self.of_rank[rank] {
                if !std::mem::replace(&mut is_reached[meeting], true) {
                    reached.push(meeting);
                    queue.extend(self.meetings[meeting].absentees.iter().map(|it| it.rank));
                }
            }
        }
        reached
    }

    /// For each rank, the meetings that wait for it.
    fn awaiting(&self) -> Vec<Vec<usize>> {
        let mut awaiting = vec![Vec::new(); self.of_rank.len()];
        for (index, meeting) in self.meetings.iter().enumerate() {
            for absentee in &meeting.absentees {
                awaiting[absentee.rank].push(index);
            }
        }
        awaiting
    }

    /// The ranks that wait at these meetings, or for such a rank.
    pub(super) fn held_up_by(&self, mut meetings: Vec<usize>) -> Vec<usize> {
        let awaiting = self.awaiting();
        let mut is_seen = vec![false; self.meetings.len()];
        let mut is_held_up = vec![false; self.of_rank.len()];
        while let Some(meeting) = meetings.pop() {
            if std::mem::replace(&mut is_seen[meeting], true) {
                continue;
            }
            for waiter in &self.meetings[meeting].waiters {
                if !std::mem::replace(&mut is_held_up[waiter.rank], true) {
                    meetings.extend(&awaiting[waiter.rank]);
                }
            }
        }
        (0..is_held_up.len())
            .filter(|rank| is_held_up[*rank])
            .collect()
    }

    /// The meetings that wait for each other in a circle, each with those of its ranks that are in
    /// the circle. They are what is left once all that has no way in or no way out is taken away.
    pub(super) fn circle(&self) -> Vec<(usize, Vec<usize>)> {
        // The ranks are nodes, and so are the meetings after them.
        let ranks = self.of_rank.len();
        let offset = |meetings: &Vec<usize>| meetings.iter().map(|index| ranks + index).collect();
        let mut onward: Vec<Vec<usize>> = self.of_rank.iter().map(offset).collect();
        let mut backward: Vec<Vec<usize>> = self.awaiting().iter().map(offset).collect();
        for meeting in &self.meetings {
            onward.push(meeting.absentees.iter().map(|it| it.rank).collect());
            backward.push(meeting.waiters.iter().map(|it| it.rank).collect());
        }
        let mut ways_out: Vec<_> = onward.iter().map(Vec::len).collect();
        let mut ways_in: Vec<_> = backward.iter().map(Vec::len).collect();
        let mut is_left = vec![true; onward.len()];
        let mut suspects: Vec<_> = (0..onward.len()).collect();
        while let Some(node) = suspects.pop() {
            if !is_left[node] || ways_in[node] > 0 && ways_out[node] > 0 {
                continue;
            }
            is_left[node] = false;
            for next in &onward[node] {
                ways_in[*next] -= 1;
            }
            for previous in &backward[node] {
                ways_out[*previous] -= 1;
            }
            suspects.extend(onward[node].iter().chain(&backward[node]));
        }
        let mut circle = Vec::new();
        for meeting in (0..self.meetings.len()).filter(|meeting| is_left[ranks + meeting]) {
            let mut waiters = backward[ranks + meeting].clone();
            waiters.retain(|rank| is_left[*rank]);
            circle.push((meeting, waiters));
        }
        circle
    }
}
