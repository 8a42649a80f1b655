//! The real `torch.profiler` beside the hook, on the simulated driver.

use std::process::Command;
use std::sync::LazyLock;

use monitor_rig::sim::submitted;
use monitor_rig::torch::{Torch, job};
use serde_json::{Value, json};

use super::device_times;
use crate::harness::Run;

const ARGUMENTS: [&str; 2] = ["profile", "2"];
/// How long most simulated kernels run.
const KERNEL_NS: i64 = 3000;

/// What the job's three profiles hold without the monitor.
static ALONE: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let output = Command::new("python")
        .envs(Torch::build().unwrap().environment())
        .env("SIM_REQUEST_OVERHEAD", "1")
        .arg(job())
        .args(ARGUMENTS)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
});

fn count(period: &Value) -> i64 {
    let events = period["events"].as_object().unwrap();
    events.values().filter_map(Value::as_i64).sum()
}

fn profiles_as_without_the_monitor(variables: &[(&str, &str)]) {
    let counts = tempfile::tempdir().unwrap();
    let mut run = Run::new()
        .env("SIM_COUNTS", counts.path())
        .env("SIM_REQUEST_OVERHEAD", "1");
    run.command.envs(Torch::build().unwrap().environment());
    run.command.envs(variables.iter().copied());
    let script = job();
    let recording = run.record(
        "python",
        &[&[script.to_str().unwrap()], &ARGUMENTS[..]].concat(),
    );

    let periods = recording.printed();
    assert_eq!((periods.len(), ALONE.len()), (3, 3));
    assert_eq!(count(&periods[0]), 2);
    assert!(count(&periods[1]) > 500, "{}", count(&periods[1]));
    for (period, alone) in periods.iter().zip(ALONE.iter()) {
        assert_eq!(period["events"], alone["events"]);
        // PyTorch counts an operator's kernels again for each of these.
        assert_ne!(alone["buffer_requests"], 0);
        assert_eq!(period["buffer_requests"], 0);
        assert_ne!(period["eager"], 0);
        assert_eq!(period["with_operator"], period["eager"]);
        // Its clock counts cycles, so a time that was not put on it would be far off in both.
        let median_ns = period["median_ns"].as_i64().unwrap();
        assert!(
            (median_ns - KERNEL_NS).abs() <= KERNEL_NS / 100,
            "{median_ns}"
        );
        let least_delay_ns = period["least_delay_ns"].as_i64().unwrap();
        assert!(
            (0..50_000_000).contains(&least_delay_ns),
            "{least_delay_ns}"
        );
    }

    let work = submitted(counts.path())
        .unwrap()
        .into_values()
        .next()
        .unwrap();
    let stored = recording.row(
        "select count(*) filter (kind = 'kernel'), count(*) filter (kind = 'memcpy'),
                count(*) filter (kind = 'memset'), count(*) filter (api is null or end_ns is null)
         from activity",
    );
    assert_eq!(stored, json!([work.kernels, work.copies, work.memsets, 0]));
    assert_eq!(device_times(&recording), [true]);
    recording.lost_nothing();
}

#[test]
fn three_profiles_are_as_without_the_monitor_and_the_store_is_exact() {
    profiles_as_without_the_monitor(&[]);
}

#[test]
fn with_kinetos_daemon_mode() {
    // It looks for its daemon's socket in this folder, and so finds none of the machine's.
    let folder = tempfile::tempdir().unwrap();
    profiles_as_without_the_monitor(&[
        ("KINETO_USE_DAEMON", "1"),
        ("KINETO_IPC_SOCKET_DIR", folder.path().to_str().unwrap()),
    ]);
}

#[test]
fn with_a_teardown_after_each_profile() {
    profiles_as_without_the_monitor(&[("TEARDOWN_CUPTI", "1")]);
}
