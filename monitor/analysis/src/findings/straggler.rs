//! One rank is slower than the others, which wait for it. The report has already marked it.

use super::wording::name;
use crate::report::{Report, median_of_others};
use crate::units::duration;

pub(super) fn find(report: &Report) -> Option<String> {
    let rank = report.ranks.iter().find(|rank| rank.straggler)?;
    let usual_compute = median_of_others(&report.ranks, rank, |totals| totals.compute_ns)?;
    let usual_collective = median_of_others(&report.ranks, rank, |totals| totals.collective_ns)?;
    let job = match &rank.job {
        Some(job) => format!(" of job {}", name(job)),
        None => String::new(),
    };
    let mut collectives = String::new();
    if rank.totals.collectives > 0 {
        collectives = format!(
            ", and spent {} in collectives to their {}",
            duration(rank.totals.collective_ns),
            duration(usual_collective)
        );
    }
    Some(format!(
        "Straggler: rank {}{job} on {} computed for {} to the other ranks' median of \
         {}{collectives}.",
        rank.rank,
        rank.host,
        duration(rank.totals.compute_ns),
        duration(usual_compute),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::MILLISECOND;
    use crate::findings::examples::{assert_says, process};
    use crate::report::ranks::side_by_side;

    /// A job whose ranks each spend these milliseconds in compute and in collectives.
    fn job(ranks: &[(i64, i64)]) -> Report {
        let mut report = Report::default();
        for (rank, &(compute, collective)) in (0..).zip(ranks) {
            let mut each = process(rank);
            each.process.job = Some("train".to_owned());
            each.process.rank = Some(rank);
            each.totals.compute_ns = compute * MILLISECOND;
            each.totals.collective_ns = collective * MILLISECOND;
            each.totals.collectives = if collective > 0 { 10 } else { 0 };
            report.processes.push(each);
        }
        report.ranks = side_by_side(&report.processes, &[]);
        report
    }

    #[test]
    fn a_rank_that_waits_less_by_over_a_tenth_of_the_device_time_is_late() {
        assert_says(
            find(&job(&[(800, 200), (901, 99), (800, 200)])),
            "rank 1 of job train on node1 computed for 901 ms to the other ranks' median of \
             800 ms, and spent 99.0 ms in collectives to their 200 ms.",
        );
        assert_eq!(find(&job(&[(800, 200), (899, 101), (800, 200)])), None);
    }

    #[test]
    fn without_collectives_a_rank_that_computes_over_a_tenth_longer_is_late() {
        let late = job(&[(500, 0), (500, 0), (551, 0)]);
        assert_says(find(&late), "rank 2 of job train");
        assert_says(find(&late), "median of 500 ms.");
        assert_eq!(find(&job(&[(500, 0), (500, 0), (549, 0)])), None);
    }

    #[test]
    fn a_rank_alone_is_not_late() {
        assert_eq!(find(&job(&[(900, 1)])), None);
    }
}
