//! Sharing is off if the user says so or libcupti is not understood, and `doctor PID` says why.

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{device_times, last_reason, stored};
use crate::daemon_rig::Daemon;
use crate::harness::{Run, privileged, sim, wait_until};
use crate::offline::says;

#[test]
fn the_flag_keeps_cupti_for_the_hook() {
    let run = Run::new().flags(&["--no-cupti-sharing"]);
    let steps = ["start", "run", "try-to-subscribe", "run"];
    let recording = run.workload(&sim(Cupti::V12_8), "profiler", &steps);
    assert_eq!(recording.printed()[0], 39);
    assert!(stored(&recording).into_iter().eq(1..=20));
}

#[test]
fn buffers_that_are_taken_unseen_are_not_flushed_and_no_device_times_are_claimed() {
    for work in ["run-slowly", "replay pause replay"] {
        let steps = format!("start run pause flush buffers enable {work} flush report");
        let steps: Vec<_> = steps.split(' ').collect();
        let run = Run::new().flags(&["--no-cupti-sharing"]);
        let recording = run.workload(&sim(Cupti::V12_8), "profiler", &steps);
        let report = &recording.printed()[0];
        assert_eq!(report["unasked"], 0);
        assert_ne!(report["kernels"], 0);
        assert_eq!(device_times(&recording), [true, false]);
        says(
            last_reason(&recording).as_str().unwrap(),
            &["taken over its buffers"],
        );
        assert_eq!(recording.count("select count(*) from stalls"), 0);
    }
}

#[test]
fn a_client_that_takes_over_unseen_can_free_the_buffer_that_was_out() {
    let steps = [
        "start", "run", "buffers", "enable", "run", "flush", "report",
    ];
    let run = Run::new().flags(&["--no-cupti-sharing"]);
    let recording = run.workload(&sim(Cupti::V12_8), "profiler", &steps);
    assert!(recording.printed()[0]["kernels"].as_u64() >= Some(10));
}

#[test]
fn doctor_says_whether_a_process_shares_cupti_and_why_not() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let program = sim.workload("profiler").unwrap();
    let daemon = Daemon::start(&[]);
    for (variable, first_step, reason) in [
        ("MONITOR_CUPTI_SHARING=on", "look-up", None),
        (
            "MONITOR_CUPTI_SHARING=off",
            "look-up",
            Some("MONITOR_CUPTI_SHARING=off is set"),
        ),
        (
            "MONITOR_CUPTI_SHARING=on",
            "breakpoint",
            Some("cuptiFinalize has an unknown layout"),
        ),
        (
            "SIM_VERSION=140000",
            "look-up",
            Some("CUPTI 14.0.0 have an unknown layout"),
        ),
    ] {
        let words = [
            "env",
            variable,
            program.to_str().unwrap(),
            first_step,
            "start",
            "run",
            "await-input",
        ];
        let job = daemon.job(&sim, true, &words);
        let process = daemon.process("its kernels", |process| {
            process["coverage"] == "full" && process["state"] == "running"
        });
        let pid = process["pid"].to_string();
        let answer = String::from_utf8(daemon.monitor(&["doctor", &pid]).stdout).unwrap();
        let answer = answer.split_whitespace().collect::<Vec<_>>().join(" ");
        match reason {
            None => says(
                &answer,
                &["torch.profiler and other profilers can use CUPTI"],
            ),
            Some(reason) => says(&answer, &["other profilers get no GPU events", reason]),
        }
        job.finish();
        wait_until("its end to be seen", || {
            daemon.snapshot()["processes"] == json!([])
        });
    }
}
