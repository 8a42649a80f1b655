//! A process keeps allocating memory that it never frees. Pools are filled at the start and never
//! freed either, so only steady growth after the first quarter of its time counts.

use crate::labels::process_label;
use crate::report::{Report, Unfreed};
use crate::units::{bytes, count};

const LEAST_ALLOCATIONS: u64 = 8;
const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

pub(super) fn find(report: &Report) -> Option<String> {
    let unfreed = report.allocations.iter().find(|unfreed| is_leak(unfreed))?;
    Some(format!(
        "Leak: {} kept allocating {} memory that it never freed: {} in {} allocations, {} of it \
         after the first quarter of its time.",
        process_label(report, unfreed.process),
        unfreed.memory,
        bytes(unfreed.bytes as f64),
        count(unfreed.count),
        bytes(growth(unfreed) as f64),
    ))
}

/// The bytes that were allocated after the first quarter.
fn growth(unfreed: &Unfreed) -> i64 {
    let later = unfreed.bytes_by_quarter[1..].iter();
    later.fold(0, |sum, bytes| sum.saturating_add(*bytes))
}

fn is_leak(unfreed: &Unfreed) -> bool {
    let growth = growth(unfreed);
    let allocations: u64 = unfreed.count_by_quarter[1..].iter().sum();
    let is_steady = unfreed.bytes_by_quarter[1..]
        .iter()
        .all(|bytes| *bytes >= growth / 10);
    let least_growth = (unfreed.bytes / 20).clamp(MIB, GIB);
    is_steady && allocations >= LEAST_ALLOCATIONS && growth >= least_growth
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{PROCESS, assert_says, healthy};

    const EIGHT_LATER: [u64; 4] = [1, 2, 3, 3];

    fn find_in(bytes_by_quarter: [i64; 4], count_by_quarter: [u64; 4]) -> Option<String> {
        let mut report = healthy();
        report.allocations.push(Unfreed {
            process: PROCESS,
            memory: "device",
            count: count_by_quarter.iter().sum(),
            bytes: bytes_by_quarter.into_iter().fold(0, i64::saturating_add),
            bytes_by_quarter,
            count_by_quarter,
            complete: true,
        });
        find(&report)
    }

    #[test]
    fn sizes_that_a_job_made_up_do_not_overflow() {
        assert!(find_in([i64::MAX; 4], EIGHT_LATER).is_some());
    }

    #[test]
    fn it_takes_eight_allocations_after_the_first_quarter() {
        assert_says(
            find_in([MIB; 4], EIGHT_LATER),
            "pid 101 kept allocating device memory that it never freed: 4.19 MB in 9 allocations",
        );
        assert_eq!(find_in([MIB; 4], [100, 2, 2, 3]), None);
    }

    #[test]
    fn each_later_quarter_needs_a_tenth_of_the_growth() {
        assert!(find_in([0, 5 * MIB, 4 * MIB, MIB], EIGHT_LATER).is_some());
        assert_eq!(
            find_in([0, 5 * MIB, 4 * MIB + 1, MIB - 1], EIGHT_LATER),
            None
        );
    }

    #[test]
    fn the_growth_must_be_a_twentieth_of_all_but_between_a_mebibyte_and_a_gibibyte() {
        for (pool, least) in [(0, MIB), (190 * MIB, 10 * MIB), (100 * GIB, GIB)] {
            let quarter = least / 4;
            let enough = [pool, quarter, quarter, 2 * quarter];
            assert!(find_in(enough, EIGHT_LATER).is_some(), "{pool}");
            let too_little = [pool, quarter, quarter, 2 * quarter - 2];
            assert_eq!(find_in(too_little, EIGHT_LATER), None, "{pool}");
        }
    }
}
