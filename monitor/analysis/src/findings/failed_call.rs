//! A call returned an error.

use crate::labels::process_label;
use crate::report::Report;
use crate::units::{counted, local_time};

pub(super) fn find(report: &Report) -> Option<String> {
    let first = report.first_failure.as_ref()?;
    Some(format!(
        "Errors: {} failed. The first was {} with {}, in {} at {}.",
        counted(report.rows.failed_calls, "call", "calls"),
        first.api.as_deref().unwrap_or("a call"),
        first.error,
        process_label(report, first.process),
        local_time(first.time_ns),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{PROCESS, assert_says, healthy};
    use crate::report::Failure;

    #[test]
    fn the_first_failure_is_named_and_all_are_counted() {
        let mut report = healthy();
        report.rows.failed_calls = 3;
        report.first_failure = Some(Failure {
            time_ns: 0,
            process: PROCESS,
            api: Some("cuMemAlloc".to_owned()),
            error: "OUT_OF_MEMORY".to_owned(),
        });
        let expected = "3 calls failed. The first was cuMemAlloc with OUT_OF_MEMORY, in pid 101";
        assert_says(find(&report), expected);
    }

    #[test]
    fn calls_that_succeed_are_no_finding() {
        let mut report = healthy();
        report.rows.calls = 1000;
        assert_eq!(find(&report), None);
    }
}
