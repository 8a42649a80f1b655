//! The ranks of each job that are on this host, and the verdict on a job that hangs.
//!
//! The types are part of the [snapshot](crate::snapshot).

use std::cmp::Reverse;
use std::collections::BTreeMap;

use monitor_core::ranks::{self, Ending, Member, Position, RankList, Run, Standing, Verdict};
use monitor_core::rows::ProcessStatus;
use serde::{Deserialize, Serialize};

/// A rank's progress is given for so many of its communicators, the largest first.
const MAX_COMMUNICATORS: usize = 8;

/// One run of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// Its name.
    pub job: Option<String>,
    /// How many ranks it has on all hosts.
    pub world_size: Option<i64>,
    /// Those that are not here, or of which nothing is known.
    pub missing: RankList,
    /// The verdict, if it hangs.
    pub hang: Option<Hang>,
    /// In order.
    pub ranks: Vec<Rank>,
}

/// Why a job hangs, as far as this host can tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hang {
    /// `absent`, `disagreement`, `stuck` or `unseen`.
    pub cause: String,
    /// The ranks at fault.
    pub ranks: Vec<i64>,
    /// The ranks that wait.
    pub waiting: RankList,
    /// All that in words.
    pub text: String,
}

/// One process of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    /// Its rank in the job.
    pub rank: Option<i64>,
    /// Its pid as the monitor sees it.
    pub pid: i32,
    /// Whether it has ended. The rest is then the last that was seen of it.
    pub has_ended: bool,
    /// `collective`, `kernel`, `working`, `host` or `unknown`.
    pub state: String,
    /// For how long.
    pub state_ns: i64,
    /// The range that it is in on the host, or the kernel that it is stuck in.
    pub detail: Option<String>,
    /// Whether it has waited in a collective for longer than the limit.
    pub is_waiting: bool,
    /// Whether the verdict names it.
    pub is_at_fault: bool,
    /// Its oldest unfinished operation.
    pub oldest: Option<Unfinished>,
    /// How far it has come.
    pub communicators: Vec<Progress>,
}

/// An operation that has been issued and has not finished.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Unfinished {
    pub communicator: Option<String>,
    pub sequence: Option<u64>,
    pub operation: String,
    pub bytes: Option<u64>,
    pub peer: Option<u32>,
}

/// The collectives of one communicator, or the kernels of one name that have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The communicator's hash.
    pub communicator: Option<String>,
    /// The label of the kernels, if they go by that.
    pub label: Option<String>,
    /// How many ranks it has.
    pub size: Option<u32>,
    /// The number of the last collective that the rank has issued.
    pub issued: u64,
    /// The number of the last that it has finished.
    pub finished: u64,
}

impl Job {
    /// Whether the process with this pid is one of its ranks.
    pub fn has_process(&self, pid: i32) -> bool {
        self.ranks.iter().any(|rank| rank.pid == pid)
    }
}

/// The jobs that these processes are ranks of. The processes of one user never count towards
/// another's job.
pub fn jobs(statuses: &[ProcessStatus]) -> Vec<Job> {
    let mut by_user = BTreeMap::<_, Vec<_>>::new();
    for status in statuses {
        if let Some(standing) = &status.standing {
            by_user
                .entry(status.uid)
                .or_default()
                .push((status, standing));
        }
    }
    let mut jobs = Vec::new();
    for processes in by_user.values() {
        let members: Vec<_> = processes
            .iter()
            .map(|(status, standing)| member(status, standing))
            .collect();
        for run in ranks::runs(&members) {
            let own: Vec<_> = run.members.iter().map(|index| processes[*index]).collect();
            if own.iter().any(|(status, _)| status.row.end.is_none()) {
                jobs.push(describe(&own, &run));
            }
        }
    }
    jobs.sort_by_key(|job| job.hang.is_none());
    jobs
}

fn member<'a>(status: &'a ProcessStatus, standing: &Standing) -> Member<'a> {
    let row = &status.row;
    let positions = standing.positions.iter();
    Member {
        job: row.job.as_deref(),
        rank: row.rank,
        world_size: row.world_size,
        host: "",
        start_ns: row.start.ns(),
        end_ns: row.end.map(monitor_core::ids::BootTime::ns),
        communicates: !standing.positions.is_empty(),
        communicators: positions
            .filter_map(|it| Some((it.channel.communicator()?, it.rank)))
            .collect(),
    }
}

fn describe(processes: &[(&ProcessStatus, &Standing)], run: &Run) -> Job {
    let mut ranks = Vec::new();
    for (ProcessStatus { row, .. }, standing) in processes {
        let ending = Ending::of(row.signal.map(i64::from), row.exit_code.map(i64::from));
        ranks.push(ranks::Rank {
            number: row.rank,
            pid: row.id.pid.into(),
            ending: row.end.map(|_| ending),
            standing: (*standing).clone(),
        });
    }
    let job = ranks::Job::new(ranks, run);
    let is_hung = |rank: &ranks::Rank| rank.ending.is_none() && rank.standing.may_be_hung();
    let verdict = Verdict::of(&job).filter(|_| job.ranks.iter().any(is_hung));
    let mut ranks: Vec<_> = job.ranks.iter().map(describe_rank).collect();
    for index in verdict.iter().flat_map(Verdict::at_fault) {
        ranks[index].is_at_fault = true;
    }
    for index in verdict.iter().flat_map(|verdict| &verdict.waiting) {
        ranks[*index].is_waiting |= job.ranks[*index].standing.may_be_hung();
    }
    ranks.sort_by_key(|rank| (rank.rank, rank.pid));
    Job {
        job: processes[0].0.row.job.clone(),
        world_size: job.world_size,
        missing: job.missing(),
        hang: verdict.map(|verdict| Hang {
            cause: verdict.cause.as_str().to_owned(),
            ranks: job.numbers(&verdict.at_fault()),
            waiting: RankList::new(job.numbers(&verdict.waiting)),
            text: verdict.describe(&job, false),
        }),
        ranks,
    }
}

fn hash_of(position: &Position) -> Option<String> {
    position
        .channel
        .communicator()
        .map(|hash| format!("{hash:016x}"))
}

fn describe_rank(rank: &ranks::Rank) -> Rank {
    let standing = &rank.standing;
    let mut communicators = Vec::new();
    for position in standing
        .positions
        .iter()
        .filter(|it| it.channel.transfer().is_none())
    {
        if let Some((issued, finished)) = position.issued.zip(position.finished()) {
            communicators.push(Progress {
                communicator: hash_of(position),
                label: position.channel.label().map(str::to_owned),
                size: position.size,
                issued,
                finished,
            });
        }
    }
    communicators.sort_by_key(|progress| Reverse((progress.issued > 0, progress.size)));
    communicators.truncate(MAX_COMMUNICATORS);
    Rank {
        rank: rank.number,
        pid: rank.pid as i32,
        has_ended: rank.ending.is_some(),
        state: standing.doing.as_str().to_owned(),
        state_ns: standing.doing_ns,
        detail: standing.detail.clone(),
        is_waiting: standing.is_hung(),
        is_at_fault: false,
        oldest: standing.oldest().map(|(position, pending)| Unfinished {
            communicator: hash_of(position),
            sequence: position.issued.map(|_| pending.sequence),
            operation: pending.operation.as_str().to_owned(),
            bytes: pending.bytes,
            peer: position.channel.transfer().map(|(_, peer)| peer),
        }),
        communicators,
    }
}
