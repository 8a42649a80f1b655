//! A process launched work without the hook, so that work has no times and is not in the report.

use monitor_core::rows::Coverage;

use super::wording::and_others;
use crate::labels::process_label;
use crate::report::{ProcessTotals, Report};
use crate::units::counted;

pub(super) fn find(report: &Report) -> Option<String> {
    let untimed: Vec<_> = report
        .processes
        .iter()
        .filter(|each| lacks_times(each))
        // If it had device times for a while, the finding `incomplete` says how much is missing.
        .filter(|each| each.totals.activity == 0 || !report.may_lack_work(each.process.process))
        .collect();
    let ProcessTotals { process, totals } = untimed.first()?;
    Some(format!(
        "No device times: {} made {} whose work is not in this report, because {}.{}",
        process_label(report, process.process),
        counted(totals.launches, "launch", "launches"),
        process
            .coverage_reason
            .as_deref()
            .unwrap_or("it has no hook"),
        and_others(untimed.len(), "more such process", "more such processes"),
    ))
}

fn lacks_times(ProcessTotals { process, totals }: &ProcessTotals) -> bool {
    let has_no_hook = [Coverage::Probes, Coverage::None]
        .into_iter()
        .any(|coverage| process.coverage.as_deref() == Some(coverage.as_str()));
    has_no_hook && totals.launches > totals.activity
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{assert_says, healthy};

    /// The process makes 1,000 launches.
    fn covered(coverage: Coverage, timed: u64) -> Report {
        let mut report = healthy();
        report.processes[0].process.coverage = Some(coverage.as_str().to_owned());
        report.processes[0].totals.activity = timed;
        report
    }

    #[test]
    fn launches_without_the_hook_are_named_with_the_reason() {
        assert_says(find(&covered(Coverage::None, 0)), "because it has no hook.");
        let mut report = covered(Coverage::Probes, 999);
        report.processes[0].process.coverage_reason = Some("CUPTI is in use".to_owned());
        assert_says(find(&report), "pid 101 made 1,000 launches");
        assert_says(find(&report), "because CUPTI is in use.");
    }

    #[test]
    fn a_process_with_the_hook_or_with_all_its_work_is_no_finding() {
        assert_eq!(find(&covered(Coverage::Full, 0)), None);
        assert_eq!(find(&covered(Coverage::Hook, 0)), None);
        assert_eq!(find(&covered(Coverage::Probes, 1000)), None);
    }
}
