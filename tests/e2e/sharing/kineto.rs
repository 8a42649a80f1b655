//! A client that makes Kineto's calls shares CUPTI with the hook, on each release of CUPTI.

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{as_without_the_monitor, client_in, device_times, stored};
use crate::harness::{BOTH_PATHS, Recording, Run, at_each_coverage, sim};

/// Also checks that the monitor has lost none of the client's kernels that have ended.
#[track_caller]
fn shared(run: Run, version: Cupti, steps: &str, ended: u64) -> Recording {
    let sim = sim(version);
    let client = client_in(&sim, "libkineto.so");
    let recording = as_without_the_monitor(run, &sim, &client, steps);
    assert!(stored(&recording).into_iter().eq(1..=ended));
    assert_eq!(device_times(&recording), [true]);
    recording.lost_nothing();
    recording
}

#[test]
fn it_gets_the_kernels_and_callbacks_of_its_periods_and_no_others() {
    for version in BOTH_PATHS {
        for (_, run) in at_each_coverage() {
            let recording = shared(
                run,
                version,
                "start run subscribe buffers enable run disable run flush report
                 run enable run disable run enable run disable flush report run",
                80,
            );
            let periods = recording.printed();
            assert_eq!([&periods[0]["kernels"], &periods[0]["first"]], [10, 11]);
            assert_eq!([&periods[1]["kernels"], &periods[1]["first"]], [20, 41]);
        }
    }
}

#[test]
fn it_gets_its_own_clock_and_more_than_one_buffer() {
    let steps = "start run clock buffers enable run-slowly disable force-flush report";
    let recording = Run::new().on(&sim(Cupti::V13_0)).record(
        client_in(&sim(Cupti::V13_0), "libkineto.so"),
        &steps.split(' ').collect::<Vec<_>>(),
    );
    assert_eq!(
        recording.printed()[0],
        json!({"kernels": 100, "first": 11, "mistimed": 0, "callbacks": 0, "unasked": 0, "out": 0})
    );
    assert!(stored(&recording).into_iter().eq(1..=110));
}

#[test]
fn its_teardown_completes_and_costs_the_hook_nothing() {
    let profile = "subscribe buffers enable run disable flush tear-down report run";
    shared(
        Run::new(),
        Cupti::V12_8,
        &format!("start {profile} {profile}"),
        40,
    );
}

#[test]
fn its_forced_flush_leaves_a_running_kernel_with_the_hook() {
    let steps = "start buffers enable run hang disable force-flush report";
    let sim = sim(Cupti::V12_8);
    let client = client_in(&sim, "libkineto.so");
    // The simulator ends a process that forces a flush within a session.
    let recording = Run::new()
        .on(&sim)
        .record(client, &steps.split(' ').collect::<Vec<_>>());
    let report = &recording.printed()[0];
    assert_eq!([&report["kernels"], &report["out"]], [10, 0]);
    assert!(stored(&recording).into_iter().eq(1..=10));
}

#[test]
fn kinds_that_the_monitor_collects_too_go_on_after_its_profile() {
    let run = Run::new().flags(&["--kinds", "all"]);
    let steps = "start run buffers enable run disable flush report run";
    let recording = shared(run, Cupti::V13_0, steps, 30);
    assert_eq!(recording.printed()[0]["kernels"], 10);
}
