//! Faults around CUPTI: the program takes it unseen, it refuses or warns, its buffers come back late,
//! or its clock steps.

use std::process::Command;

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{is_whole, library, rightly_joined};
use crate::harness::{BOTH_PATHS, Recording, Run, sim};
use crate::offline::ask;

fn unshared() -> Run {
    Run::new().env("MONITOR_CUPTI_SHARING", "off")
}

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
fn without_sharing_a_second_subscriber_is_refused_and_the_recording_goes_on() {
    const MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: u32 = 39;
    for sim in BOTH_PATHS.map(sim) {
        let recording = unshared().workload(&sim, "unruly", &["subscribe-second"]);
        assert_eq!(recording.printed()[0], MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
        is_whole(&recording, 20);
    }
}

#[test]
fn without_sharing_a_program_that_takes_over_the_buffers_is_noticed() {
    let recording = sanitized(unshared(), &sim(Cupti::V12_8), "unruly", &["take-buffers"]);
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

#[test]
fn a_refused_callback_costs_only_its_own_function() {
    for sim in BOTH_PATHS.map(sim) {
        let run = Run::new().env("SIM_REFUSED_CALLBACK", "cuMemsetD8Async");
        let recording = run.workload(&sim, "profiler", &["start", "run"]);
        is_whole(&recording, 10);
        recording.says("for cuMemsetD8Async, so their work is not tied to its call");
    }
}

#[test]
fn cuptis_warnings_reach_the_user() {
    for sim in BOTH_PATHS.map(sim) {
        let run = Run::new().env("SIM_WARNING", "the pool is nearly full");
        let recording = run.workload(&sim, "profiler", &["start", "run"]);
        is_whole(&recording, 10);
        recording.says("CUPTI warns: CUPTI_SUCCESS (0) the pool is nearly full");
    }
}

#[test]
fn releasing_the_primary_context_flushes_its_records() {
    for sim in BOTH_PATHS.map(sim) {
        let mut running = Run::new().on(&sim).start(
            sim.workload("profiler").unwrap(),
            &["start", "run", "release-and-die"],
        );
        running.child.0.wait().unwrap();
        assert_eq!(running.store.count("select count(*) from activity"), 10);
    }
}

#[test]
fn work_has_its_times_when_the_job_has_filled_the_device() {
    const TIMED: &str = "select count(*), count(end_ns) from activity";
    let run = || Run::new().env("SIM_DEVICE_FULL", "1");
    for sim in BOTH_PATHS.map(sim) {
        let recording = run().workload(&sim, "profiler", &["start", "run"]);
        assert_eq!(recording.row(TIMED), json!([10, 10]));
    }
    // Confidential computing refuses the host's memory.
    let refused = run().env("SIM_FAIL", "cuptiActivitySetAttribute:27");
    let recording = refused.workload(&sim(Cupti::V12_8), "profiler", &["start", "run"]);
    assert_eq!(recording.row(TIMED), json!([10, 0]));
}

#[test]
fn kernels_that_overlap_within_a_stream_count_once_as_busy_time() {
    let run = Run::new()
        .env("SIM_KERNEL_NS", "20000000")
        .env("SIM_OVERLAP_NS", "10000000");
    let recording = run.workload(&sim(Cupti::V13_5), "profiler", &["start", "run"]);
    is_whole(&recording, 10);
    let span = recording.count("select max(end_ns) - min(start_ns) from activity");
    let sum = recording.count("select sum(end_ns - start_ns)::bigint from activity");
    assert!(sum > span, "{sum} in {span}");
    let report = ask("report", &recording.path(), &["--json"]).json();
    let busy = report["devices"][0]["busy_ns"].as_i64().unwrap();
    assert!((200_000_000..=span).contains(&busy), "{busy} in {span}");
}
