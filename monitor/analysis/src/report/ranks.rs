//! The ranks of each job side by side, and the one that the others wait for.

use std::collections::BTreeMap;

use monitor_core::timeline::Lane;

use super::{ProcessTotals, Rank, StartUp, Totals};

/// How far from the others' median a straggler is, as a share of their device time.
const MARGIN: f64 = 0.1;

pub(super) fn side_by_side(processes: &[ProcessTotals], start_ups: &[StartUp]) -> Vec<Rank> {
    let (mut ranks, mut is_one_run) = (BTreeMap::new(), true);
    let start_ups: BTreeMap<_, _> = start_ups
        .iter()
        .map(|each| (each.process, &each.totals))
        .collect();
    for ProcessTotals { process, totals } in
        processes.iter().filter(|each| each.totals.activity > 0)
    {
        let Some(rank) = process.rank else { continue };
        let new = || Rank {
            job: process.job.clone(),
            rank,
            host: process.host.clone(),
            totals: Totals::default(),
            after_start_up: Totals::default(),
            straggler: false,
        };
        // Without a job's name, a rank that comes twice means that unrelated runs are mixed.
        is_one_run &= process.job.is_some() || !ranks.contains_key(&(&process.job, rank));
        let sums = ranks.entry((&process.job, rank)).or_insert_with(new);
        sums.totals.add(totals);
        sums.after_start_up.add(
            &start_ups
                .get(&process.process)
                .map_or(*totals, |early| totals.without(early)),
        );
    }
    let mut ranks: Vec<_> = ranks.into_values().collect();
    for job in ranks
        .chunk_by_mut(|a, b| a.job == b.job)
        .filter(|job| is_one_run || job[0].job.is_some())
    {
        straggler(job)
            .into_iter()
            .for_each(|index| job[index].straggler = true);
    }
    ranks
}

/// The median of a figure over the other ranks of `rank`'s job.
pub fn median_of_others(
    ranks: &[Rank],
    rank: &Rank,
    figure: impl Fn(&Totals) -> i64,
) -> Option<i64> {
    median(ranks, rank, |other| figure(&other.totals))
}

fn median(ranks: &[Rank], rank: &Rank, figure: impl Fn(&Rank) -> i64) -> Option<i64> {
    let others = ranks
        .iter()
        .filter(|other| other.job == rank.job && other.rank != rank.rank);
    let mut values: Vec<_> = others.map(figure).collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

/// A collective lasts until the last rank has joined, so the late one spends least in it. Without
/// collectives, it is the one that computes longest. Ranks never start together, so start-up is left out.
fn straggler(job: &[Rank]) -> Option<usize> {
    let has_collectives = job
        .iter()
        .filter(|rank| rank.after_start_up.collectives > 0)
        .count()
        > 1;
    let pieces = |rank: &Rank| {
        if has_collectives {
            rank.after_start_up.collectives
        } else {
            rank.after_start_up.activity
        }
    };
    let most = job.iter().map(pieces).max()? as f64;
    // For each piece of work, since a window may cut the ranks at different steps, or a rank may end early.
    let lateness = |rank: &Rank| {
        let totals = &rank.after_start_up;
        let time = if has_collectives {
            -totals.collective_ns
        } else {
            totals.compute_ns
        };
        (time as f64 * most / pieces(rank).max(1) as f64) as i64
    };
    let taking_part = job.iter().enumerate().filter(|(_, rank)| pieces(rank) > 0);
    let (index, latest) = taking_part.max_by_key(|(_, rank)| lateness(rank))?;
    let usual = median(job, latest, lateness)?;
    let busy = median(job, latest, |rank| {
        rank.after_start_up
            .compute_ns
            .saturating_add(rank.after_start_up.collective_ns)
    })?;
    (lateness(latest).saturating_sub(usual) as f64 > MARGIN * busy as f64).then_some(index)
}

impl Totals {
    pub(super) fn add_time(&mut self, lane: Lane, duration_ns: i64) {
        let total = match lane {
            Lane::Compute => &mut self.compute_ns,
            Lane::Collective => &mut self.collective_ns,
            Lane::Copy => &mut self.copy_ns,
        };
        *total = total.saturating_add(duration_ns);
    }

    /// Less the device work of `part`.
    fn without(&self, part: &Self) -> Self {
        Self {
            activity: self.activity.saturating_sub(part.activity),
            collectives: self.collectives.saturating_sub(part.collectives),
            compute_ns: self.compute_ns.saturating_sub(part.compute_ns),
            collective_ns: self.collective_ns.saturating_sub(part.collective_ns),
            copy_ns: self.copy_ns.saturating_sub(part.copy_ns),
            ..*self
        }
    }

    fn add(&mut self, other: &Self) {
        self.activity += other.activity;
        self.collectives += other.collectives;
        self.launches += other.launches;
        self.syncs += other.syncs;
        self.compute_ns = self.compute_ns.saturating_add(other.compute_ns);
        self.collective_ns = self.collective_ns.saturating_add(other.collective_ns);
        self.copy_ns = self.copy_ns.saturating_add(other.copy_ns);
        self.sync_ns = self.sync_ns.saturating_add(other.sync_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::Process;

    /// The stragglers among processes that are each a rank, a count of kernels and their mean time.
    fn stragglers(job: Option<&str>, ranks: &[(i64, u64, i64)]) -> Vec<i64> {
        let process = |&(rank, activity, mean): &(i64, u64, i64)| ProcessTotals {
            process: Process {
                job: job.map(str::to_owned),
                rank: Some(rank),
                ..Process::default()
            },
            totals: Totals {
                activity,
                compute_ns: activity as i64 * mean,
                ..Totals::default()
            },
        };
        let ranks = side_by_side(&ranks.iter().map(process).collect::<Vec<_>>(), &[]);
        ranks
            .iter()
            .filter(|rank| rank.straggler)
            .map(|rank| rank.rank)
            .collect()
    }

    #[test]
    fn without_collectives_a_rank_is_late_if_it_is_slower_and_not_if_it_ran_longer() {
        assert_eq!(
            stragglers(None, &[(0, 100, 10), (1, 100, 15), (2, 100, 10)]),
            [1]
        );
        assert_eq!(
            stragglers(None, &[(0, 100, 10), (1, 200, 10), (2, 100, 10)]),
            [0; 0]
        );
    }

    #[test]
    fn runs_without_a_job_are_not_taken_for_one() {
        let ranks = [(0, 100, 10), (1, 100, 10), (0, 100, 50)];
        assert_eq!(
            (stragglers(None, &ranks), stragglers(Some("job"), &ranks)),
            (vec![], vec![0])
        );
    }
}
