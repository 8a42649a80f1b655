//! Finds the processes that run together. A job's name is not enough: a job may be started again
//! under its name, may have none, and may share a communicator with another.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

/// What tells a process's run.
#[derive(Clone, Debug, Default)]
pub struct Member<'a> {
    /// Its scheduler's job.
    pub job: Option<&'a str>,
    /// Its rank in that job.
    pub rank: Option<i64>,
    /// How many ranks that job has.
    pub world_size: Option<i64>,
    /// Times are compared only within a host.
    pub host: &'a str,
    /// When it started.
    pub start_ns: i64,
    /// When it ended.
    pub end_ns: Option<i64>,
    /// Whether it is known to take part in any collective.
    pub communicates: bool,
    /// The hash of each of its communicators, and its rank in that.
    pub communicators: Vec<(u64, Option<u32>)>,
}

/// Processes that run together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Indices into the list of members.
    pub members: Vec<usize>,
    /// How many ranks it should have.
    pub world_size: Option<i64>,
    /// Whether its members are surely the ranks of one job, each of them once.
    pub matches_by_name: bool,
}

impl Member<'_> {
    fn overlaps(&self, other: &Self) -> bool {
        self.end_ns.is_none_or(|end| other.start_ns < end)
            && other.end_ns.is_none_or(|end| self.start_ns < end)
    }
}

/// Sorts processes into runs. A helper of a rank, which communicates with nobody, is in none.
pub fn runs(members: &[Member<'_>]) -> Vec<Run> {
    let mut jobs = BTreeMap::<_, BTreeMap<&str, Vec<usize>>>::new();
    let mut runs = Vec::new();
    for (index, member) in members.iter().enumerate() {
        if member.rank.is_some() {
            let hosts = jobs.entry((member.job, member.world_size)).or_default();
            hosts.entry(member.host).or_default().push(index);
        } else if member.communicates {
            runs.push(alone(index));
        }
    }
    for ((_, world_size), hosts) in jobs {
        // A host's latest run goes with the latest of the other hosts, and so on backwards.
        let mut by_age = Vec::<Vec<Vec<usize>>>::new();
        for mut on_host in hosts.into_values() {
            drop_helpers(&mut on_host, members);
            let Some(starts) = split_at_restarts(&mut on_host, members) else {
                runs.extend(on_host.into_iter().map(alone));
                continue;
            };
            by_age.resize_with(by_age.len().max(starts.len()), Vec::new);
            for (of_age, start) in by_age.iter_mut().zip(starts.into_iter().rev()) {
                of_age.push(start);
            }
        }
        for mut of_age in by_age {
            let all = of_age.concat();
            let ranks: FxHashSet<_> = all.iter().map(|index| members[*index].rank).collect();
            if ranks.len() == all.len() {
                of_age = vec![all];
            }
            runs.extend(of_age.into_iter().map(|members| Run {
                members,
                world_size,
                matches_by_name: true,
            }));
        }
    }
    merge_by_communicator(runs, members)
}

fn alone(index: usize) -> Run {
    Run {
        members: vec![index],
        ..Run::default()
    }
}

/// A rank's child inherits its rank, and may use a GPU too.
fn drop_helpers(on_host: &mut Vec<usize>, members: &[Member<'_>]) {
    let mut communicating = FxHashMap::<_, Vec<_>>::default();
    for member in on_host.iter().map(|index| &members[*index]) {
        if member.communicates {
            communicating.entry(member.rank).or_default().push(member);
        }
    }
    on_host.retain(|index| {
        let member = &members[*index];
        let mut same_rank = communicating.get(&member.rank).into_iter().flatten();
        member.communicates || !same_rank.any(|other| other.overlaps(member))
    });
}

/// A new run begins where a rank comes again. Returns nothing if it comes while its earlier process
/// is alive, since two runs are then mixed.
fn split_at_restarts(on_host: &mut [usize], members: &[Member<'_>]) -> Option<Vec<Vec<usize>>> {
    on_host.sort_by_key(|index| members[*index].start_ns);
    let mut starts = Vec::<Vec<usize>>::new();
    let mut current = FxHashMap::<_, &Member<'_>>::default();
    for index in on_host.iter().copied() {
        let member = &members[index];
        if let Some(earlier) = current.get(&member.rank) {
            if earlier.overlaps(member) {
                return None;
            }
            current.clear();
        }
        if current.is_empty() {
            starts.push(Vec::new());
        }
        current.insert(member.rank, member);
        starts.last_mut()?.push(index);
    }
    Some(starts)
}

/// Joins the runs that share a communicator, unless two processes claim one rank of it.
fn merge_by_communicator(mut runs: Vec<Run>, members: &[Member<'_>]) -> Vec<Run> {
    let mut claims = FxHashMap::default();
    let mut disputed = FxHashSet::from_iter([0]);
    let mut sharing = BTreeMap::<u64, Vec<usize>>::new();
    for (number, run) in runs.iter().enumerate() {
        for index in &run.members {
            for &(hash, rank) in &members[*index].communicators {
                if rank.is_some() && *claims.entry((hash, rank)).or_insert(index) != index {
                    disputed.insert(hash);
                }
                sharing.entry(hash).or_default().push(number);
            }
        }
    }
    let mut merged_into: Vec<_> = (0..runs.len()).collect();
    let follow = |merged_into: &[usize], mut number: usize| {
        while merged_into[number] != number {
            number = merged_into[number];
        }
        number
    };
    for (_, numbers) in sharing.iter().filter(|(hash, _)| !disputed.contains(*hash)) {
        for other in numbers {
            let mut into = follow(&merged_into, numbers[0]);
            let mut from = follow(&merged_into, *other);
            if into == from {
                continue;
            }
            if runs[into].members.len() < runs[from].members.len() {
                std::mem::swap(&mut into, &mut from);
            }
            let taken = std::mem::take(&mut runs[from].members);
            runs[into].members.extend(taken);
            runs[into].matches_by_name = false;
            merged_into[from] = into;
        }
    }
    runs.retain(|run| !run.members.is_empty());
    for run in runs.iter_mut().filter(|run| !run.matches_by_name) {
        let sizes = run.members.iter().map(|index| members[*index].world_size);
        let communicates = |index: &usize| !members[*index].communicators.is_empty();
        run.world_size = sizes
            .max()
            .flatten()
            .filter(|_| run.members.iter().any(communicates));
        let has_no_ranks = run.members.iter().all(|it| members[*it].rank.is_none());
        run.matches_by_name = has_no_ranks && is_one_communicator(run, members);
    }
    runs
}

/// Whether some communicator has each member of a run as one of its ranks. The workers of an
/// inference server are often known only by that.
fn is_one_communicator(run: &Run, members: &[Member<'_>]) -> bool {
    let mut counts = FxHashMap::<u64, usize>::default();
    for member in run.members.iter().map(|index| &members[*index]) {
        let hashes: FxHashSet<_> = member.communicators.iter().map(|(hash, _)| hash).collect();
        for hash in hashes {
            *counts.entry(*hash).or_default() += 1;
        }
    }
    run.members.len() > 1 && counts.values().any(|count| *count == run.members.len())
}
