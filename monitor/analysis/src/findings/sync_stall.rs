//! After start-up, a thread was blocked in one sync for long, while its device sat idle or a kernel
//! ran far longer than usual.

use super::wording::name;
use super::{MILLISECOND, SECOND};
use crate::labels::{device_label, process_label};
use crate::report::{Cause, Report};
use crate::units::{duration, local_time};

/// A kernel needs this many runs to have a usual duration.
const LEAST_RUNS: u64 = 5;
/// A run is unusual if it takes this many times the kernel's median.
const OUTLIER_FACTOR: i64 = 20;

pub(super) fn find(report: &Report) -> Option<String> {
    let window_ns = report.end_ns? - report.start_ns?;
    idle_device(report, window_ns).or_else(|| slow_kernel(report, window_ns))
}

fn is_long(ns: i64, window_ns: i64) -> bool {
    ns >= SECOND || ns >= 100 * MILLISECOND && ns >= window_ns / 10
}

fn idle_device(report: &Report, window_ns: i64) -> Option<String> {
    let gap = report.gaps.iter().find(|gap| {
        !gap.start_up && gap.cause == Cause::BlockedInSync && is_long(gap.cause_ns, window_ns)
    })?;
    Some(format!(
        "Sync stall: {} sat idle for {} from {}, while {} was blocked in {} for {} of that.",
        device_label(report, &gap.device),
        duration(gap.duration_ns),
        local_time(gap.start_ns),
        process_label(report, gap.process),
        gap.api.as_deref().unwrap_or("a sync"),
        duration(gap.cause_ns),
    ))
}

/// A long sync alone is normal: a host that queues a whole step ahead waits for it at the end. So
/// there must also be an unusual run of a kernel that explains at least half of the wait.
fn slow_kernel(report: &Report, window_ns: i64) -> Option<String> {
    let sync = report.longest_sync.as_ref()?;
    if !is_long(sync.duration_ns, window_ns) {
        return None;
    }
    for kernel in &report.kernels {
        let runs = &kernel.durations;
        if let Some((median, longest)) = runs.p50_ns.zip(runs.max_ns)
            && runs.count >= LEAST_RUNS
            && longest >= sync.duration_ns / 2
            && longest / OUTLIER_FACTOR >= median
        {
            return Some(format!(
                "Sync stall: {} was blocked in {} for {} from {}. One run of {} took {}; its \
                 median is {}.",
                process_label(report, sync.process),
                sync.api,
                duration(sync.duration_ns),
                local_time(sync.start_ns),
                name(&kernel.name),
                duration(longest),
                duration(median),
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{PROCESS, assert_says, gap, healthy};
    use crate::report::{Durations, Kernel, LongCall};

    fn idle_in_sync(gap_ns: i64, window_ns: i64) -> Report {
        Report {
            end_ns: Some(window_ns),
            gaps: vec![gap(Cause::BlockedInSync, gap_ns)],
            ..healthy()
        }
    }

    fn waiting_for_kernel(sync_ns: i64, runs: u64, median_ns: i64, longest_ns: i64) -> Report {
        let mut report = healthy();
        report.longest_sync = Some(LongCall {
            process: PROCESS,
            api: "cuCtxSynchronize".to_owned(),
            start_ns: 0,
            duration_ns: sync_ns,
        });
        report.kernels.push(Kernel {
            name: "gemm".to_owned(),
            category: "compute".to_owned(),
            class: None,
            durations: Durations {
                count: runs,
                p50_ns: Some(median_ns),
                max_ns: Some(longest_ns),
                ..Durations::default()
            },
        });
        report
    }

    #[test]
    fn a_second_is_long_in_any_window() {
        let window_ns = 3600 * SECOND;
        assert_says(
            find(&idle_in_sync(SECOND, window_ns)),
            "GPU 0 sat idle for 1.00 s",
        );
        assert_eq!(find(&idle_in_sync(SECOND - 1, window_ns)), None);
    }

    #[test]
    fn less_must_be_100_ms_and_a_tenth_of_the_window() {
        let gap_ns = 100 * MILLISECOND;
        assert_says(find(&idle_in_sync(gap_ns, SECOND)), "for 100 ms of that");
        assert_eq!(find(&idle_in_sync(gap_ns, SECOND + 10)), None);
        assert_eq!(find(&idle_in_sync(gap_ns - 1, gap_ns)), None);
    }

    #[test]
    fn gaps_in_start_up_or_of_another_cause_are_ignored() {
        let mut report = idle_in_sync(SECOND, SECOND);
        report.gaps[0].start_up = true;
        report.gaps.push(gap(Cause::Copy, SECOND));
        assert_eq!(find(&report), None);
    }

    #[test]
    fn a_long_sync_needs_an_unusual_run_that_explains_it() {
        let longest = 500 * MILLISECOND;
        let median = longest / 20;
        assert_says(
            find(&waiting_for_kernel(SECOND, 5, median, longest)),
            "One run of gemm took 500 ms; its median is 25.0 ms.",
        );
        assert_eq!(
            find(&waiting_for_kernel(SECOND - 1, 5, median, longest)),
            None
        );
        assert_eq!(find(&waiting_for_kernel(SECOND, 4, median, longest)), None);
        assert_eq!(
            find(&waiting_for_kernel(SECOND, 5, median + 1, longest)),
            None
        );
        assert_eq!(find(&waiting_for_kernel(SECOND, 5, 1, longest - 1)), None);
    }
}
