//! Reports and parts of reports for the findings' tests to start from.

use monitor_store::read::Process;

use super::SECOND;
use crate::report::{Cause, Device, DeviceId, Gap, ProcessTotals, Report, Totals};

/// The key of the process in [`healthy`]. Its pid is 101.
pub(super) const PROCESS: i64 = 1;

/// One process keeps GPU 0 busy for 10 seconds.
pub(super) fn healthy() -> Report {
    Report {
        start_ns: Some(0),
        end_ns: Some(10 * SECOND),
        devices: vec![device(0, 10 * SECOND, 0)],
        processes: vec![process(PROCESS)],
        ..Report::default()
    }
}

/// The same, but the device waits for work for some of the time.
pub(super) fn with_idle_time(busy_ns: i64, idle_ns: i64) -> Report {
    Report {
        devices: vec![device(0, busy_ns, idle_ns)],
        ..healthy()
    }
}

/// A process that is still running, and whose 1,000 launches were all timed.
pub(super) fn process(key: i64) -> ProcessTotals {
    ProcessTotals {
        process: Process {
            process: key,
            host: "node1".to_owned(),
            pid: Some(100 + key),
            coverage: Some("full".to_owned()),
            ..Process::default()
        },
        totals: Totals {
            launches: 1000,
            activity: 1000,
            ..Totals::default()
        },
    }
}

pub(super) fn gpu(index: i64) -> DeviceId {
    DeviceId {
        host: "node1".to_owned(),
        vendor: Some("nvidia".to_owned()),
        device: Some(index),
    }
}

pub(super) fn device(index: i64, busy_ns: i64, idle_ns: i64) -> Device {
    Device {
        id: gpu(index),
        name: None,
        start_ns: 0,
        end_ns: busy_ns + idle_ns,
        busy_ns,
        idle_ns,
        unknown_ns: 0,
        starved_ns: idle_ns,
        start_up_idle_ns: 0,
        compute_ns: busy_ns,
        collective_ns: 0,
        copy_ns: 0,
        collective_overlap_ns: 0,
        copy_overlap_ns: 0,
        timeline: Vec::new(),
        unknown_steps: Vec::new(),
    }
}

/// A gap on GPU 0 after start-up, all of which has one cause.
pub(super) fn gap(cause: Cause, duration_ns: i64) -> Gap {
    Gap {
        device: gpu(0),
        start_ns: SECOND,
        duration_ns,
        previous: "forward".to_owned(),
        next: "backward".to_owned(),
        process: PROCESS,
        cause,
        cause_ns: duration_ns,
        api: None,
        start_up: false,
    }
}

/// Asserts that there is a finding, and that its text contains `part`.
#[track_caller]
pub(super) fn assert_says(finding: Option<String>, part: &str) {
    let text = finding.expect("there is no finding");
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
