//! The hook steps aside for a client that is not PyTorch's, and comes back when that is safe.

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{as_without_the_monitor, client_in, device_times, last_reason, stored};
use crate::harness::{BOTH_PATHS, Recording, Run, sim};
use crate::offline::says;

fn guest(version: Cupti, steps: &str) -> Recording {
    let sim = sim(version);
    let client = client_in(&sim, "libtracer.so");
    as_without_the_monitor(Run::new(), &sim, &client, steps)
}

#[track_caller]
fn stays_aside(recording: &Recording, reason: &str) {
    assert_eq!(device_times(recording), [true, false]);
    says(last_reason(recording).as_str().unwrap(), &[reason]);
}

#[test]
fn a_subscriber_gets_all_its_records_and_the_hook_comes_back() {
    for version in BOTH_PATHS {
        let recording = guest(
            version,
            "look-up start run pause subscribe buffers enable run-slowly disable flush unsubscribe
             report await-hook run",
        );
        assert_eq!(
            recording.printed()[0],
            json!({"kernels": 100, "first": 11, "mistimed": 0, "callbacks": 100, "unasked": 0, "out": 0})
        );
        assert!(stored(&recording).into_iter().eq((1..=10).chain(111..=120)));
        assert_eq!(device_times(&recording), [true, false, true]);
        recording.says("another profiler (libtracer.so) is using CUPTI");
        recording.lost_nothing();
        assert_eq!(recording.count("select count(*) from stalls"), 0);
        let misdated = "select count(*) from activity where abs(start_ns - call_start_ns) > 5e9";
        assert_eq!(recording.count(misdated), 0);
    }
}

#[test]
fn a_client_without_a_subscription_keeps_its_buffers_for_a_second_profile() {
    let recording = guest(
        Cupti::V12_8,
        "start run pause buffers enable run disable flush report await-hook
         run enable run disable flush report await-hook run",
    );
    assert_eq!(recording.printed()[1]["kernels"], 10);
    let expected = (1..=10).chain(21..=30).chain(41..=50);
    assert!(stored(&recording).into_iter().eq(expected));
    assert_eq!(device_times(&recording), [true, false, true, false, true]);
}

#[test]
fn the_hook_waits_for_a_client_to_fetch_its_last_buffer() {
    let recording = guest(
        Cupti::V12_8,
        "start run buffers enable run disable pause run pause flush report await-hook run",
    );
    assert_eq!(recording.printed()[0]["unasked"], 0);
    assert!(stored(&recording).into_iter().eq((1..=10).chain(31..=40)));
}

#[test]
fn a_client_never_gets_a_buffer_of_the_hook_to_free() {
    let sim = sim(Cupti::V12_8);
    let steps = "start run hang buffers enable run disable force-flush pause report";
    for late in [false, true] {
        let mut run = Run::new();
        if late {
            run = run.env("SIM_LATE_DELIVERY", "1");
        }
        let steps: Vec<_> = steps.split(' ').collect();
        let recording = run.workload(&sim, "profiler", &steps);
        let report = &recording.printed()[0];
        assert_eq!([&report["kernels"], &report["out"]], [10, 0]);
        // The kernel that hangs is stored without its end.
        assert_eq!(
            recording.row("select count(*), count(end_ns) from activity"),
            json!([11, 10])
        );
        recording.says("the program itself is using CUPTI");
    }
}

#[test]
fn a_client_of_the_new_interface_is_served_too() {
    let visit = "start run pause start-v2 run flush unsubscribe report";
    let recording = guest(Cupti::V13_5, &format!("{visit} await-hook run"));
    assert_eq!(recording.printed()[0]["kernels"], 10);
    assert!(stored(&recording).into_iter().eq((1..=10).chain(21..=30)));

    // With libcupti loaded first, the hook has chosen the classic interface.
    let recording = guest(Cupti::V13_5, &format!("look-up {visit} pause run"));
    stays_aside(&recording, "has moved CUPTI to its new interface");
}

#[test]
fn a_classic_client_that_comes_unannounced_after_the_new_interface_is_told_of() {
    let steps = ["start", "run", "try-to-subscribe", "run"];
    let recording = Run::new().workload(&sim(Cupti::V13_5), "profiler", &steps);
    assert_eq!(recording.printed()[0], 39);
    assert!(stored(&recording).into_iter().eq(1..=20));
    recording.says("put libcupti in LD_PRELOAD");
}

#[test]
fn the_hook_stays_aside_where_coming_back_is_not_safe() {
    for (steps, reason) in [
        ("subscribe", "is using CUPTI"),
        ("subscribe tear-down", "has shut CUPTI down"),
        ("replay subscribe unsubscribe", "gives graphs wrong ids"),
    ] {
        let recording = guest(Cupti::V12_8, &format!("start run pause {steps} pause run"));
        stays_aside(&recording, reason);
        assert_eq!(stored(&recording).last(), Some(&10), "{steps}");
    }
}

#[test]
fn the_hook_stays_aside_for_a_client_with_a_clock_of_its_own() {
    let steps = "start run pause clock buffers enable run disable flush report pause run";
    let steps: Vec<_> = steps.split(' ').collect();
    let recording = Run::new().workload(&sim(Cupti::V12_8), "profiler", &steps);
    let report = &recording.printed()[0];
    assert_eq!([&report["kernels"], &report["mistimed"]], [10, 0]);
    stays_aside(&recording, "has given CUPTI a clock of its own");
}

#[test]
fn a_later_cupti_traces_graphs_again() {
    let recording = guest(
        Cupti::V13_5,
        "look-up start replay pause subscribe unsubscribe await-hook replay",
    );
    assert_eq!(stored(&recording), [1, 1]);
}
