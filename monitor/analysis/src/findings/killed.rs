//! A process that used a GPU ended with a signal, or with a status other than 0.

use super::wording::and_others;
use crate::labels::{ending, has_failed, process_label};
use crate::report::{ProcessTotals, Report};
use crate::units::local_time;

pub(super) fn find(report: &Report) -> Option<String> {
    let mut failed = Vec::new();
    for ProcessTotals { process, totals } in &report.processes {
        let used_a_gpu = totals.launches + totals.activity > 0;
        if used_a_gpu && has_failed(process) {
            failed.push(process);
        }
    }
    // The first to fail is the likeliest to have brought the others down.
    let first = failed.iter().min_by_key(|process| process.end_ns)?;
    Some(format!(
        "Failure: {} ended with {} at {}.{}",
        process_label(report, first.process),
        ending(first),
        local_time(first.end_ns?),
        and_others(failed.len(), "more such process", "more such processes"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{assert_says, healthy, process};
    use crate::report::Totals;

    fn exited_with(code: i64) -> Report {
        let mut report = healthy();
        report.processes[0].process.end_ns = Some(2);
        report.processes[0].process.exit_code = Some(code);
        report
    }

    #[test]
    fn any_status_but_zero_is_a_failure() {
        assert_says(find(&exited_with(1)), "pid 101 ended with status 1");
        assert_eq!(find(&exited_with(0)), None);
        assert_eq!(find(&healthy()), None);
    }

    #[test]
    fn the_first_to_fail_is_named() {
        let mut report = exited_with(1);
        let mut earlier = process(2);
        earlier.process.end_ns = Some(1);
        earlier.process.signal = Some(9);
        report.processes.push(earlier);
        assert_says(find(&report), "pid 102 ended with signal 9");
        assert_says(find(&report), "There is 1 more such process.");
    }

    #[test]
    fn a_process_that_used_no_gpu_is_ignored() {
        let mut report = exited_with(1);
        report.processes[0].totals = Totals::default();
        assert_eq!(find(&report), None);
    }
}
