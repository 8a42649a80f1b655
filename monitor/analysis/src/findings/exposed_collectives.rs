//! The devices spend much of their time in collectives, with no compute beside them.
//!
//! Time in which a rank only waits for another is a straggler's or a hang's, and is left out.

use super::MILLISECOND;
use crate::report::Report;
use crate::units::{duration, percent};

const LEAST_SHARE: f64 = 0.25;
const LEAST_NS: i64 = 100 * MILLISECOND;
const LEAST_COLLECTIVES: u64 = 10;

pub(super) fn find(report: &Report) -> Option<String> {
    let devices: Vec<_> = report
        .devices
        .iter()
        .filter(|it| it.collective_ns > 0)
        .collect();
    let operations = report.communicators.iter().flat_map(|it| &it.operations);
    let longest = operations.clone().max_by_key(|it| it.total_ns)?;
    let count = report
        .processes
        .iter()
        .map(|it| it.totals.collectives)
        .max()?;
    if count < LEAST_COLLECTIVES {
        return None;
    }
    let span_ns: f64 = devices
        .iter()
        .map(|it| it.end_ns.saturating_sub(it.start_ns) as f64)
        .sum();
    let all_ns: f64 = devices.iter().map(|it| it.collective_ns as f64).sum();
    let hidden_ns: f64 = devices
        .iter()
        .map(|it| it.collective_overlap_ns as f64)
        .sum();
    let waiting_ns: f64 = operations.map(|it| it.all_waiting_ns as f64).sum();
    // The wait of a first collective is known as such only if the other ranks are in the data.
    let start_up_ns: f64 = report
        .start_up
        .iter()
        .map(|it| it.totals.collective_ns as f64)
        .sum();
    let stalled_ns: f64 = report
        .stalls
        .iter()
        .filter(|it| it.is_in_collective() && it.has_recovered())
        .map(|it| it.duration_ns as f64)
        .sum();
    let exposed_ns = all_ns - hidden_ns - waiting_ns.max(start_up_ns).max(stalled_ns);
    let each_ns = (exposed_ns / devices.len() as f64) as i64;
    if each_ns < LEAST_NS || exposed_ns < LEAST_SHARE * span_ns {
        return None;
    }
    Some(format!(
        "Exposed collectives: a GPU spent {} in collectives with no compute beside them, which is \
         {} of its time, not counting waits for other ranks. Compute hid {} of all their time, and \
         the most went to {}.",
        duration(each_ns),
        percent(exposed_ns, span_ns),
        percent(hidden_ns, all_ns),
        longest.operation,
    ))
}

#[cfg(test)]
mod tests {
    use monitor_core::ranks::RankList;

    use super::*;
    use crate::findings::examples::{assert_says, healthy};
    use crate::report::{Communicator, OperationTotals};

    /// A device with these milliseconds in a second: in collectives, hidden, and waiting.
    fn device(all: i64, hidden: i64, waiting: i64) -> Report {
        let mut report = healthy();
        let device = &mut report.devices[0];
        device.end_ns = device.start_ns + 1000 * MILLISECOND;
        device.collective_ns = all * MILLISECOND;
        device.collective_overlap_ns = hidden * MILLISECOND;
        report.processes[0].totals.collectives = 100;
        report.communicators.push(Communicator {
            job: None,
            communicator: None,
            label: None,
            size: None,
            ranks: RankList::default(),
            operations: vec![OperationTotals {
                operation: "all_gather",
                all_waiting_ns: waiting * MILLISECOND,
                ..OperationTotals::default()
            }],
        });
        report
    }

    #[test]
    fn a_quarter_of_the_time_is_a_finding_unless_it_is_hidden_or_spent_waiting() {
        assert_says(
            find(&device(500, 250, 0)),
            "250 ms in collectives with no compute beside them, which is 25.0%",
        );
        assert_eq!(find(&device(500, 251, 0)), None);
        assert_eq!(find(&device(500, 0, 251)), None);
    }
}
