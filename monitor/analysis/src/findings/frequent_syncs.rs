//! A device is mostly idle, and a process waits for it after nearly every piece of work.

use monitor_core::name::LABEL_WIDTH;

use super::starved::{most_starved, syncing_process};
use crate::labels::{device_label, process_label};
use crate::report::{ProcessTotals, Report};
use crate::text::elide;
use crate::units::count;

pub(super) fn find(report: &Report) -> Option<String> {
    let starved = most_starved(report)?;
    let ProcessTotals { process, totals } = syncing_process(report)?;
    let line = report.lines.iter().max_by_key(|line| line.syncs);
    let line = line
        .filter(|line| line.syncs >= totals.syncs / 3)
        .map(|it| {
            format!(
                " {} of the waits were at {}.",
                count(it.syncs),
                elide(&it.line.short, 2 * LABEL_WIDTH)
            )
        });
    Some(format!(
        "Frequent syncs: {} waited for the device {} times for {} pieces of work, and {} was idle \
         for {} of the time.{}",
        process_label(report, process.process),
        count(totals.syncs),
        count(totals.activity),
        device_label(report, starved.device),
        starved.idle_share(),
        line.unwrap_or_default(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::SECOND;
    use crate::findings::examples::{assert_says, with_idle_time};

    fn syncing(syncs: u64, pieces: u64, idle_ns: i64) -> Report {
        let mut report = with_idle_time(SECOND, idle_ns);
        report.processes[0].totals.syncs = syncs;
        report.processes[0].totals.activity = pieces;
        report
    }

    #[test]
    fn it_takes_a_hundred_syncs_and_one_for_every_two_pieces_of_work() {
        assert_says(
            find(&syncing(100, 200, SECOND)),
            "pid 101 waited for the device 100 times for 200 pieces of work, and GPU 0 was idle \
             for 50.0% of the time.",
        );
        assert_eq!(find(&syncing(99, 99, SECOND)), None);
        assert_eq!(find(&syncing(100, 201, SECOND)), None);
        assert_eq!(find(&syncing(100, 0, SECOND)), None);
    }

    #[test]
    fn syncs_are_harmless_while_the_device_is_mostly_busy() {
        assert_eq!(find(&syncing(1000, 1000, SECOND - 2)), None);
    }
}
