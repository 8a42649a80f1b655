//! A call returned an error.

use std::fmt::Write;

use crate::labels::{ending, has_failed, process_label};
use crate::report::{Failure, Report};
use crate::units::{bytes, counted, local_time};

fn describe(report: &Report, failure: &Failure) -> String {
    let size = failure
        .bytes
        .map(|size| format!(" of {}", bytes(size as u64 as f64)));
    format!(
        "{}{} with {}, in {} at {}",
        failure.api.as_deref().unwrap_or("a call"),
        size.unwrap_or_default(),
        failure.error,
        process_label(report, failure.process),
        local_time(failure.time_ns),
    )
}

pub(super) fn find(report: &Report) -> Option<String> {
    let first = report.first_failure.as_ref()?;
    let mut text = format!(
        "Errors: {} failed. The first was {}.",
        counted(report.rows.failed_calls, "call", "calls"),
        describe(report, first),
    );
    // A job often recovers from its first error, as by freeing a cache and trying again.
    if let Some(last) = report.last_failure.as_ref().filter(|last| *last != first)
        && let Some(process) = report.process(last.process).filter(|it| has_failed(it))
    {
        let _ = write!(
            text,
            " The last before an end with {} was {}.",
            ending(process),
            describe(report, last)
        );
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{PROCESS, assert_says, healthy};

    #[test]
    fn the_first_failure_is_named_and_all_are_counted() {
        let mut report = healthy();
        report.rows.failed_calls = 3;
        report.first_failure = Some(Failure {
            time_ns: 0,
            process: PROCESS,
            api: Some("cuMemAlloc".to_owned()),
            error: "OUT_OF_MEMORY".to_owned(),
            bytes: None,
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
