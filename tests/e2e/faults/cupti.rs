//! Faults around CUPTI: the program uses it too, its buffers come back late, or its clock steps.

use std::process::Command;

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{is_whole, library, rightly_joined};
use crate::harness::{BOTH_PATHS, Recording, Run, sim};

/// Runs a workload with a library preloaded into it, and not into the monitor.
fn preloading(run: Run, library: &str, sim: &Sim, name: &str, arguments: &[&str]) -> Recording {
    let preload = format!("LD_PRELOAD={library}");
    let program = sim.workload(name).unwrap();
    run.on(sim).record(
        "env",
        &[&[&preload, program.to_str().unwrap()], arguments].concat(),
    )
}

/// The sanitizer's runtime checks every `memcpy`, `strnlen` and `free`, in CUPTI and in the hook.
fn sanitized(run: Run, sim: &Sim, name: &str, arguments: &[&str]) -> Recording {
    let found = Command::new("gcc")
        .arg("-print-file-name=libasan.so")
        .output()
        .unwrap();
    let runtime = String::from_utf8(found.stdout).unwrap();
    assert!(
        runtime.starts_with('/'),
        "gcc has no AddressSanitizer runtime"
    );
    preloading(
        run.env("ASAN_OPTIONS", "detect_leaks=0"),
        runtime.trim(),
        sim,
        name,
        arguments,
    )
}

#[test]
fn a_subscriber_after_the_hook_is_refused_and_the_recording_goes_on() {
    const MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: u32 = 39;
    for sim in BOTH_PATHS.map(sim) {
        let recording = Run::new().workload(&sim, "unruly", &["subscribe-second"]);
        assert_eq!(recording.printed()[0], MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
        is_whole(&recording, 20);
    }
}

#[test]
fn a_program_that_takes_over_the_buffers_is_noticed() {
    let recording = sanitized(Run::new(), &sim(Cupti::V12_8), "unruly", &["take-buffers"]);
    assert_eq!(recording.stdout, "20\n");
    assert_eq!(rightly_joined(&recording, "true"), 10);
    assert_eq!(
        recording.rows("select stage, count from losses"),
        json!([["vendor", null]])
    );
    recording.says("another tool may have taken over its buffers");
}

#[test]
fn buffers_stay_valid_and_are_read_when_they_come_back_after_the_exit_flush() {
    for sim in BOTH_PATHS.map(sim) {
        let recording = sanitized(
            Run::new().env("SIM_LATE_DELIVERY", "1"),
            &sim,
            "unruly",
            &["slow-exit"],
        );
        assert_eq!(recording.stdout, "60\n");
        assert_eq!(rightly_joined(&recording, "true"), 60);
    }
}

#[test]
fn odd_names_are_read_within_their_bounds() {
    for sim in BOTH_PATHS.map(sim) {
        let recording = sanitized(Run::new(), &sim, "scenario", &["names"]);
        assert_eq!(
            recording.row("select count(*), max(length(name)) from activity"),
            json!([7, 16 << 10])
        );
    }
}

#[test]
fn work_keeps_its_time_when_the_wall_clock_steps_under_cupti() {
    let sim = sim(Cupti::V12_8);
    for seconds in ["3600", "-3600"] {
        let run = Run::new().env("SIM_FAIL", "cuptiActivityRegisterTimestampCallback");
        let arguments = ["step-clock", seconds];
        let recording = preloading(
            run,
            &library(&sim, "stepped_clock"),
            &sim,
            "unruly",
            &arguments,
        );
        is_whole(&recording, 80);
        let near_its_call =
            "select count(*) from activity where abs(start_ns - call_start_ns) < 60e9";
        assert_eq!(recording.count(near_its_call), 80, "a step of {seconds} s");
    }
}
