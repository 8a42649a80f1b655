//! Programs in C that repeat their work, and mark no step.

use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};

use super::{report, spike};
use crate::collectives::{finding, text_of};
use crate::context::with_nvtx;
use crate::daemon_rig::Daemon;
use crate::harness::{Recording, Run, privileged, sim};
use crate::offline::{Answer, ask, findings, pick, says};

fn record(case: &str) -> Recording {
    let sim = sim(Cupti::V13_5);
    Run::new().on(&sim).record(with_nvtx(&sim, "loop"), &[case])
}

/// Checks two recordings against each other, both as they are and as two windows of one store.
fn checks(before: &str, after: &str) -> [Answer; 2] {
    let [before, after] = [before, after].map(record);
    let check = |words: &[&str]| {
        ask(
            "diff",
            &before.path(),
            &[words, &["--fail-over", "5%"]].concat(),
        )
    };
    let apart = check(&[after.path().to_str().unwrap()]);
    let split = after.count("select min(start_ns) from calls").to_string();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-r")
        .arg(after.path().join("."))
        .arg(before.path());
    assert!(copy.status().unwrap().success());
    [apart, check(&["--split", &split])]
}

#[test]
fn a_sequence_that_repeats_has_steps_whose_parts_add_up_and_one_that_does_not_has_none() {
    let plain = record("plain");
    assert_eq!(
        plain.rows(
            "select method, count(*), max(step), compute_ns, exposed_collective_ns, exposed_copy_ns > 0, activity,
                    duration_ns = compute_ns + exposed_collective_ns + exposed_copy_ns + idle_ns from steps group by all"
        ),
        json!([["period", 20, 20, 90_000_000, 10_000_000, true, 5, true]])
    );
    let report = report(&plain);
    assert_eq!(
        pick(&report["steps"], &["count", "warm_up", "spikes"]),
        json!([[20, 1, 0]])
    );
    assert_eq!(
        report["steps"][0]["p50_ns"].as_i64().unwrap() / 1_000_000,
        100
    );
    assert_eq!(report["findings"], json!([]));

    assert_eq!(record("random").count("select count(*) from steps"), 0);
}

#[test]
fn a_slower_host_fails_the_check_and_its_range_is_named() {
    for answer in checks("synced", "slowhost") {
        assert_eq!(answer.status, 1, "{}{}", answer.stdout, answer.stderr);
        says(
            &answer.stdout,
            &[
                "FAILED: the median step has grown",
                "on the host, in `dataloader.next`",
            ],
        );
    }
}

#[test]
fn more_work_in_each_step_fails_the_check_and_its_kernel_is_named() {
    for answer in checks("plain", "extra") {
        assert_eq!(answer.status, 1, "{}{}", answer.stdout, answer.stderr);
        let grown =
            "has grown by 15.0%, which is over 5%: it grew by 15.0 ms, in the kernel `adam`";
        says(&answer.stdout, &[grown, "Device time for each step: +13."]);
    }
    for answer in checks("plain", "plain") {
        says(&answer.text(), &["Median step: from 100 ms to 100 ms"]);
    }
}

#[test]
fn each_kind_of_spike_in_a_server_gets_its_cause() {
    let report = report(&record("serve"));
    assert_eq!(
        pick(&report["steps"], &["method", "count"]),
        json!([["graph", 300]])
    );
    for (cause, name, count, least_ms) in [
        ("kernel", "prefill", 4, 80),
        ("host", "paged_attention", 8, 140),
        ("load", "cuModuleLoadData", 3, 290),
    ] {
        let spike = spike(&report, cause);
        assert!(
            spike["name"] == name
                && spike["count"].as_i64() >= Some(count)
                && spike["added_ns"].as_i64() > Some(least_ms * 1_000_000),
            "{spike}"
        );
    }
    says(
        text_of(finding(&report, "spikes")),
        &[
            "in the kernel `prefill`",
            "on the host, before it launched `paged_attention`",
            "in a load of code",
        ],
    );
}

#[test]
fn a_job_that_mostly_copies_is_copy_bound() {
    let report = report(&record("copies"));
    assert_eq!(findings(&report), ["copy_bound"]);
    says(
        text_of(finding(&report, "copy_bound")),
        &["98.2% of its busy time", "none of that ran under compute"],
    );
}

#[test]
fn the_last_error_before_a_crash_is_shown_and_a_failed_allocation_has_its_size() {
    let sim = sim(Cupti::V13_5);
    let recording = Run::new()
        .on(&sim)
        .start(with_nvtx(&sim, "loop"), &["retry"])
        .finish();
    says(
        text_of(finding(&report(&recording), "failed_call")),
        &[
            "The first was cuMemAlloc_v2 of 53.7 GB with CUDA_ERROR_OUT_OF_MEMORY",
            "The last before an end with status 1 was cuEventSynchronize with CUDA_ERROR_",
        ],
    );
}

#[test]
fn top_and_the_metrics_show_the_step_time_and_its_trend() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::start(&[]);
    let _job = daemon.job(
        &sim,
        true,
        &[with_nvtx(&sim, "loop").to_str().unwrap(), "endless"],
    );
    let process = daemon.process("a trend", |process| process["steps"]["usual_ns"].is_i64());
    let milliseconds = |ns: &Value| ns.as_i64().unwrap() / 1_000_000;
    assert_eq!(
        ["recent_ns", "usual_ns"].map(|key| milliseconds(&process["steps"][key])),
        [100, 100]
    );
    let screen = String::from_utf8(daemon.monitor(&["top", "--once"]).stdout).unwrap();
    says(&screen, &["Step  Trend", "100 ms    +0%"]);
    let page = daemon.get("/metrics").1;
    for name in ["recent_step_seconds", "usual_step_seconds"] {
        says(
            &page,
            &[&format!(
                "monitor_process_{name}{{pid=\"{}\"}} 0.100",
                process["pid"]
            )],
        );
    }
    says(
        &page,
        &[
            "monitor_process_steps_total{",
            "monitor_process_step_seconds_total{",
        ],
    );
}
