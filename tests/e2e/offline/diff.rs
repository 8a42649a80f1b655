//! `monitor diff` lists the kernels that changed between two runs, or two windows of one store.

use std::process::Command;

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{ask, pick, train};
use crate::harness::{Run, sim};

#[test]
fn kernels_that_are_new_gone_slower_or_more_frequent_are_listed_and_can_fail_a_check() {
    let before = train(1, "");
    let after = train(1, "changed");
    let a = before.path();
    let b = after.path();
    let diff = |flags: &[&str]| ask("diff", &a, &[&[b.to_str().unwrap()], flags].concat());
    assert_eq!(
        pick(
            &diff(&["--json"]).json()["kernels"],
            &[
                "short_name",
                "changes",
                "added_ns",
                "mean_percent",
                "count_percent"
            ]
        ),
        json!([
            ["backward", ["more_frequent"], 320_000_000, 0.0, 100.0],
            ["forward", ["slower"], 40_000_000, 20.0, 0.0],
            ["adam", ["gone"], -20_000_000, null, null],
            ["fused_adam", ["new"], 20_000_000, null, null]
        ])
    );
    // Device time grows from 922 ms by 360 ms, and a step from 15.5 ms by 9 ms.
    for (limit, failures) in [("19%", 3), ("20", 2), ("40", 1), ("58", 0)] {
        let answer = diff(&["--fail-over", limit]);
        assert_eq!(
            (answer.status, answer.stdout.matches("FAILED").count()),
            (i32::from(failures > 0), failures),
            "{}",
            answer.stdout
        );
    }
    assert_eq!(
        ask("diff", &b, &[a.to_str().unwrap(), "--fail-over", "0"]).status,
        0
    );
    assert_eq!(
        ask(
            "diff",
            &a,
            &[a.to_str().unwrap(), "--fail-over", "0", "--json"]
        )
        .json()["kernels"],
        json!([])
    );
    diff(&["--fail-over", "5", "--rank", "9"]).fails_with("the window is empty");

    // The same two runs, as windows of one folder.
    let split = after.count("select min(start_ns) from calls").to_string();
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(b.join("."))
            .arg(&a)
            .status()
            .unwrap()
            .success()
    );
    assert_windows_differ(&a, &split);

    let lossy = Run::new().flags(&["--ring-size", "64KiB"]).workload(
        &sim(Cupti::V13_5),
        "stress",
        &["1", "50000"],
    );
    ask(
        "diff",
        &b,
        &[lossy.path().to_str().unwrap(), "--fail-over", "5"],
    )
    .fails_with("has lost device work");
    std::fs::write(
        super::files_of(&b, "activity")[0].with_file_name("cut.parquet"),
        "PAR1",
    )
    .unwrap();
    diff(&["--fail-over", "99"]).fails_with("--fail-over needs every file");
}

/// Compares the windows of `store` before and after the time `split`.
fn assert_windows_differ(store: &std::path::Path, split: &str) {
    for flags in [
        &["--split", split][..],
        &["--base-until", split, "--since", split],
    ] {
        let diff = ask("diff", store, &[flags, &["--json"]].concat()).json();
        assert_eq!(
            json!([
                diff["as_rates"],
                diff["before"]["count"],
                diff["after"]["count"]
            ]),
            json!([true, 201, 241])
        );
        let kernels = pick(&diff["kernels"], &["short_name", "changes/0"]);
        for change in [
            ["forward", "slower"],
            ["backward", "more_frequent"],
            ["adam", "gone"],
            ["fused_adam", "new"],
        ] {
            assert!(
                kernels.as_array().unwrap().contains(&json!(change)),
                "{kernels}"
            );
        }
    }
}
