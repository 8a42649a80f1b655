//! `verdict_speed absent|stuck|by-name` prints the seconds that it takes to find the run of a job of
//! 10,240 ranks, to give the verdict on its hang, and to put that into words.

use std::time::Instant;

use monitor_core::ranks::{
    Channel, Doing, Job, Member, Pending, Position, Rank, Standing, Verdict, runs,
};
use monitor_wire::collective::Operation;

const RANKS: u32 = 10_240;
const CULPRIT: u32 = 7777;
/// The stride and the size of the tensor, expert, data and pipeline groups, and of the whole job.
const GROUPS: [(u32, u32); 5] = [(1, 8), (8, 16), (8, 160), (1280, 8), (1, RANKS)];

/// Every rank has issued one more collective in each of its groups. It waits in the first group
/// that it shares with the culprit, or else in that of the whole job.
fn standing(rank: u32, case: &str) -> Standing {
    let is_absent = rank == CULPRIT && case != "stuck";
    let mut positions = Vec::new();
    let mut turn = 0;
    for (kind, (stride, size)) in (0_u64..).zip(GROUPS) {
        let first = |rank: u32| rank - rank / stride % size * stride;
        let mut position = match case {
            "by-name" => Position::new(
                Channel::Kernel(format!("allreduce_{kind}").into()),
                None,
                None,
            ),
            _ => Position::new(
                Channel::Communicator((kind + 1) << 32 | u64::from(first(rank))),
                Some(rank / stride % size),
                Some(size),
            ),
        };
        position.issued = Some(if is_absent { 10 } else { 11 });
        if !is_absent && (turn > 0 || first(rank) == first(CULPRIT)) {
            let operation = Operation::AllReduce;
            position.pending.push(Pending {
                sequence: 11,
                operation,
                bytes: Some(1 << 20),
                turn,
            });
            turn += 1;
        }
        positions.push(position);
    }
    Standing {
        doing: if is_absent {
            Doing::Host
        } else {
            Doing::Collective
        },
        is_stalled: !is_absent,
        positions,
        ..Standing::default()
    }
}

fn main() {
    let case = std::env::args().nth(1).unwrap_or_default();
    let hosts: Vec<_> = (0..RANKS / 8).map(|host| format!("node{host}")).collect();
    let mut ranks = Vec::new();
    let mut members = Vec::new();
    for rank in 0..RANKS {
        let standing = standing(rank, &case);
        let positions = standing.positions.iter();
        members.push(Member {
            rank: Some(rank.into()),
            world_size: Some(RANKS.into()),
            host: &hosts[rank as usize / 8],
            communicates: true,
            communicators: positions
                .filter_map(|it| Some((it.channel.communicator()?, it.rank)))
                .collect(),
            ..Member::default()
        });
        ranks.push(Rank {
            number: Some(rank.into()),
            standing,
            ..Rank::default()
        });
    }

    let start = Instant::now();
    let runs = runs(&members);
    let job = Job::new(ranks, &runs[0]);
    let verdict = Verdict::of(&job).expect("the job hangs");
    let text = verdict.describe(&job, false);
    let seconds = start.elapsed().as_secs_f64();

    let expected = if case == "stuck" {
        "All-reduce 11"
    } else {
        "Rank 7777 never"
    };
    assert!(runs.len() == 1 && text.starts_with(expected), "{text}");
    println!("{seconds}");
}
