//! The metrics of each rank: how far it has come, whether it waits, and whether it is at fault.

use monitor_live::snapshot::{Job, Progress, Rank};

use super::page::{Labels, Metric, Page, gauge};
use super::processes::MAX_PROCESSES;

const RANK: &[Metric<Rank>] = &[
    gauge(
        "rank_waiting",
        "1 if the rank is stalled in a collective.",
        |rank| Some(rank.is_waiting.into()),
    ),
    gauge(
        "rank_at_fault",
        "1 if ranks on this host hang, and the verdict names this one.",
        |rank| Some(rank.is_at_fault.into()),
    ),
];

/// These are gauges, since they are compared between ranks and never added up over time.
const PROGRESS: &[Metric<Progress>] = &[
    gauge(
        "rank_collectives_issued",
        "The number of the last collective that the rank has issued.",
        |progress| Some(progress.issued as f64),
    ),
    gauge(
        "rank_collectives_finished",
        "The number of the last collective that the rank has finished.",
        |progress| Some(progress.finished as f64),
    ),
];

pub fn add(page: &mut Page, jobs: &[Job]) {
    let mut ranks = Vec::new();
    for job in jobs {
        // A pid may be used again, so a rank that has ended keeps its series only while it is named.
        for rank in job
            .ranks
            .iter()
            .filter(|rank| !rank.has_ended || rank.is_at_fault)
        {
            let labels = Labels::default()
                .with("pid", rank.pid)
                .with_optional("workload", job.job.as_ref())
                .with_optional("rank", rank.rank);
            ranks.push((labels, rank));
        }
    }
    ranks.sort_by_key(|(_, rank)| !rank.is_at_fault);
    ranks.truncate(MAX_PROCESSES);
    page.table(RANK, &ranks);

    let mut series = Vec::<(Labels, &Progress)>::new();
    for (labels, rank) in &ranks {
        let first = series.len();
        for progress in &rank.communicators {
            let name = progress.communicator.as_ref().or(progress.label.as_ref());
            let labels = labels.clone().with_optional("communicator", name);
            // A process that drives several GPUs is several ranks of one communicator.
            if series[first..].iter().all(|(known, _)| *known != labels) {
                series.push((labels, progress));
            }
        }
    }
    page.table(PROGRESS, &series);
}
