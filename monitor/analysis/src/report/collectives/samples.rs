//! Reads `collectives`: sums each rank's operations, and keeps their kernels' times for comparison.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::rc::Rc;

use monitor_store::read::{Chunk, InOrder, ReadError, Reader};
use monitor_wire::collective::Operation;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::report::jobs::{Membership, parse_hash};

const INTS: [&str; 10] = [
    "process",
    "call_start_ns",
    "communicator_rank",
    "communicator_size",
    "sequence",
    "bytes",
    "peer",
    "start_ns",
    "end_ns",
    "finished",
];
const TEXTS: [&str; 3] = ["communicator", "label", "operation"];
/// Past this many, half of the collectives are left out of the comparison, the same on all ranks.
const MAX_SAMPLES: usize = 1 << 21;
/// A rank with more peers than this is no stage of a pipeline.
pub(super) const PIPELINE_PEERS: usize = 2;

/// What ranks have in common that compare their kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Group {
    Communicator(u64),
    Label(Rc<str>),
}

/// One rank of one group.
pub(super) struct Seat {
    pub(super) process: i64,
    pub(super) group: Group,
    pub(super) rank: Option<u32>,
    pub(super) size: Option<i64>,
    pub(super) sums: BTreeMap<Operation, Sums>,
    /// Those with which it has sends or receives, up to one more than a stage has.
    pub(super) peers: BTreeSet<u32>,
    pub(super) samples: Vec<Sample>,
    /// The times of its last kernel, and the process's time in collectives until then.
    last: Option<((i64, i64), i64)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub(super) count: u64,
    pub(super) unfinished: u64,
    pub(super) bytes: Option<u64>,
    pub(super) total_ns: i64,
}

/// One kernel of one rank, under the first operation that it carries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) sequence: u64,
    pub(super) operation: Operation,
    /// Of all its operations.
    pub(super) bytes: u64,
    /// The end of the group's kernel before, or else its own start.
    pub(super) after_ns: i64,
    pub(super) start_ns: i64,
    pub(super) duration_ns: i64,
    /// The time that the process spent in other collectives in between.
    pub(super) elsewhere_ns: i64,
}

pub(super) struct Row {
    pub(super) seat: usize,
    pub(super) operation: Operation,
    pub(super) sequence: Option<u64>,
    pub(super) bytes: Option<u64>,
    pub(super) times: Option<(i64, i64)>,
}

#[derive(Default)]
pub(in crate::report) struct Collectives {
    pub(super) seats: Vec<Seat>,
    places: FxHashMap<(i64, Group, Option<u32>), usize>,
    /// For each process, the union of its time in collectives so far, and where that ends.
    busy: FxHashMap<i64, (i64, i64)>,
    samples: usize,
    /// One collective in two to the power of this has samples.
    pub(super) thinning: u32,
}

fn is_kept(sequence: u64, thinning: u32) -> bool {
    FxBuildHasher.hash_one(sequence).trailing_zeros() >= thinning
}

impl Collectives {
    pub(in crate::report) fn read(
        &mut self,
        reader: &Reader<'_>,
        host: &str,
    ) -> Result<(), ReadError> {
        let mut pending = InOrder::default();
        reader.scan(
            ("collectives", host, &reader.selection),
            INTS,
            TEXTS,
            |chunk| {
                self.add_chunk(chunk, &mut pending);
                for (_, row) in pending.take_until(chunk.horizon) {
                    self.add(&row);
                }
                Ok(())
            },
        )?;
        for (_, row) in pending.take_until(i64::MAX) {
            self.add(&row);
        }
        Ok(())
    }

    pub(in crate::report) fn memberships(&self) -> impl Iterator<Item = Membership> {
        self.seats.iter().map(|seat| match seat.group {
            Group::Communicator(hash) => (seat.process, Some((hash, seat.rank))),
            Group::Label(_) => (seat.process, None),
        })
    }

    fn add_chunk(&mut self, chunk: &Chunk<10, 3>, pending: &mut InOrder<Row>) {
        let [communicator, label, operation] = &chunk.texts;
        let communicator = communicator.map(|text| parse_hash(text).map(Group::Communicator));
        let label = label.map(|text| Group::Label(text.into()));
        let operation = operation.map(Operation::parse);
        for row in 0..chunk.rows {
            let [
                Some(process),
                Some(call_ns),
                rank,
                size,
                sequence,
                bytes,
                peer,
                start,
                end,
                finished,
            ] = chunk.ints.each_ref().map(|column| column.get(row))
            else {
                continue;
            };
            let Some(group) = communicator.get(row).flatten().or_else(|| label.get(row)) else {
                continue;
            };
            let operation = operation.get(row).flatten().unwrap_or(Operation::Other);
            let rank = rank.and_then(|rank| u32::try_from(rank).ok());
            let place = self.place(process, group, rank);
            let seat = &mut self.seats[place];
            seat.size = size.or(seat.size);
            if operation.is_point_to_point() && seat.peers.len() <= PIPELINE_PEERS {
                seat.peers
                    .extend(peer.and_then(|peer| u32::try_from(peer).ok()));
            }
            let bytes = bytes.and_then(|bytes| u64::try_from(bytes).ok());
            let sums = seat.sums.entry(operation).or_default();
            sums.count += 1;
            sums.unfinished += u64::from(finished == Some(0));
            if let Some(bytes) = bytes {
                sums.bytes = Some(sums.bytes.unwrap_or(0).saturating_add(bytes));
            }
            let row = Row {
                seat: place,
                operation,
                sequence: sequence.map(|sequence| sequence as u64),
                bytes,
                times: start
                    .zip(end)
                    .filter(|(start, end)| 0 <= *start && start <= end),
            };
            pending.push(call_ns, row);
        }
    }

    pub(super) fn place(&mut self, process: i64, group: Group, rank: Option<u32>) -> usize {
        *self
            .places
            .entry((process, group, rank))
            .or_insert_with_key(|(_, group, _)| {
                self.seats.push(Seat {
                    process,
                    group: group.clone(),
                    rank,
                    size: None,
                    sums: BTreeMap::new(),
                    peers: BTreeSet::new(),
                    samples: Vec::new(),
                    last: None,
                });
                self.seats.len() - 1
            })
    }

    pub(super) fn add(&mut self, row: &Row) {
        let Some(times @ (start_ns, end_ns)) = row.times else {
            return;
        };
        let seat = &mut self.seats[row.seat];
        if seat.last.is_some_and(|(last, _)| last == times) {
            add_to_last_sample(seat, row, start_ns);
            return;
        }
        let sums = seat.sums.entry(row.operation).or_default();
        sums.total_ns = sums.total_ns.saturating_add(end_ns - start_ns);
        let (busy_ns, busy_until) = self.busy.entry(seat.process).or_default();
        let before_ns = *busy_ns;
        *busy_ns += (end_ns - start_ns.max(*busy_until)).max(0);
        *busy_until = end_ns.max(*busy_until);
        if row.operation.is_point_to_point() {
            // The transfers of one kernel need only be told from the next kernel's.
            seat.last = Some((times, seat.last.map_or(*busy_ns, |(_, until_ns)| until_ns)));
            return;
        }
        let previous = seat.last.replace((times, *busy_ns));
        let Some(sequence) = row.sequence.filter(|it| is_kept(*it, self.thinning)) else {
            return;
        };
        seat.samples.push(Sample {
            sequence,
            operation: row.operation,
            bytes: row.bytes.unwrap_or(0),
            after_ns: previous.map_or(start_ns, |((_, end_ns), _)| end_ns),
            start_ns,
            duration_ns: end_ns - start_ns,
            elsewhere_ns: previous.map_or(0, |(_, until_ns)| before_ns - until_ns),
        });
        self.samples += 1;
        if self.samples >= MAX_SAMPLES {
            self.thin_out();
        }
    }

    pub(super) fn thin_out(&mut self) {
        self.thinning += 1;
        self.samples = 0;
        for seat in &mut self.seats {
            seat.samples
                .retain(|sample| is_kept(sample.sequence, self.thinning));
            seat.samples.shrink_to_fit();
            self.samples += seat.samples.len();
        }
    }
}

/// Takes a further operation of the seat's last kernel.
fn add_to_last_sample(seat: &mut Seat, row: &Row, start_ns: i64) {
    if let Some(sample) = seat
        .samples
        .last_mut()
        .filter(|sample| sample.start_ns == start_ns)
        && let Some(sequence) = row.sequence.filter(|_| !row.operation.is_point_to_point())
    {
        sample.bytes = sample.bytes.saturating_add(row.bytes.unwrap_or(0));
        if sequence < sample.sequence {
            sample.sequence = sequence;
            sample.operation = row.operation;
        }
    }
}
