//! Sorts the processes of a window into the runs of their jobs, and finds the ranks that are missing.

use std::collections::{BTreeMap, BTreeSet};

use monitor_core::ranks::{Member, RankList, Run, runs};
use monitor_store::read::{Process, Reader};
use rustc_hash::FxHashMap;

use super::{MissingRanks, Report};

/// That a process takes part in collectives: of a communicator and as a rank of it, or of none.
pub(super) type Membership = (i64, Option<(u64, Option<u32>)>);

/// The processes that were alive in the window.
pub(super) struct Jobs<'a> {
    pub(super) processes: Vec<&'a Process>,
    /// Their members are indices into `processes`.
    pub(super) runs: Vec<Run>,
    /// The index of each process's run, by the process's key.
    pub(super) run_of: FxHashMap<i64, usize>,
}

/// The hash that a value of the `communicator` column stands for.
pub(super) fn parse_hash(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

impl<'a> Jobs<'a> {
    pub(super) fn of(
        reader: &'a Reader<'_>,
        memberships: impl Iterator<Item = Membership>,
    ) -> Self {
        let mut communicators = FxHashMap::<i64, BTreeSet<_>>::default();
        for (process, communicator) in memberships {
            communicators
                .entry(process)
                .or_default()
                .extend(communicator);
        }
        let is_in_window = |process: &&Process| {
            let life = (
                process.start_ns.unwrap_or(i64::MIN),
                process.end_ns.unwrap_or(i64::MAX),
            );
            reader.selection.overlaps(life)
        };
        let processes: Vec<_> = reader.processes.values().filter(is_in_window).collect();
        let mut members = Vec::new();
        for process in &processes {
            let own = communicators.get(&process.process);
            members.push(Member {
                job: process.job.as_deref(),
                rank: process.rank,
                world_size: process.world_size,
                host: &process.host,
                start_ns: process.start_ns.unwrap_or(0),
                end_ns: process.end_ns,
                communicates: own.is_some(),
                communicators: own.into_iter().flatten().copied().collect(),
            });
        }
        let runs = runs(&members);
        let mut run_of = FxHashMap::default();
        for (index, run) in runs.iter().enumerate() {
            run_of.extend(
                run.members
                    .iter()
                    .map(|member| (processes[*member].process, index)),
            );
        }
        Self {
            processes,
            runs,
            run_of,
        }
    }

    /// The jobs that did work in the window, and have ranks of which the stores know nothing.
    pub(super) fn missing_ranks(&self, reader: &Reader<'_>, report: &Report) -> Vec<MissingRanks> {
        if reader.splits_jobs {
            return Vec::new();
        }
        let mut present = BTreeMap::<_, Vec<i64>>::new();
        for each in report
            .processes
            .iter()
            .filter(|each| each.totals.activity > 0)
        {
            if let Some(world_size) = each.process.world_size {
                present.entry((&each.process.job, world_size)).or_default();
            }
        }
        for process in &self.processes {
            if let Some((rank, world_size)) = process.rank.zip(process.world_size)
                && let Some(ranks) = present.get_mut(&(&process.job, world_size))
            {
                ranks.push(rank);
            }
        }
        let mut jobs = Vec::new();
        for ((job, world_size), ranks) in present.into_iter().filter(|(_, ranks)| !ranks.is_empty())
        {
            let missing = RankList::new(ranks).others_below(world_size);
            if !missing.is_empty() {
                let job = job.clone();
                jobs.push(MissingRanks {
                    job,
                    world_size,
                    missing,
                });
            }
        }
        jobs
    }
}
