//! The fleet's SQL on `collectives` gives the report's answers, on Spark and on DuckDB.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::hangs::Hung;
use super::{report, start_ranks, wait_for_verdict};
use crate::fleet::sql::{can_run_spark, on_both_engines};
use crate::harness::Run;
use crate::offline::pick;

#[test]
fn the_recipes_find_the_late_rank_and_the_absent_one() {
    if !can_run_spark() {
        return;
    }
    let of_job = |variable| Run::under(&["env", variable]).flags(&["--host", "node0"]);
    let slow = start_ranks(of_job("MONITOR_JOB=slow"), "0 1 2 3", &["tenth"]).finish();
    let running = start_ranks(of_job("MONITOR_JOB=hung"), "0 1 2 3", &["chain"]);
    let hung = Hung::new(running, 4);
    wait_for_verdict(&[&hung.store()], "Ranks 0, 1 and 3 wait for it.");
    let hung = hung.end_with(Signal::KILL);
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(hung.path().join(".")).arg(slow.path());
    assert!(copy.status().unwrap().success());

    let [late, absent] = on_both_engines(
        &slow,
        &["tables", "collectives"],
        ["late-ranks", "absent-ranks"],
    );
    assert_eq!(late, json!([["slow", 2, "node0", 6, 60, 480_000_000]]));
    assert_eq!(
        absent,
        json!([
            ["hung", 2, "node0", "00000000000000a1", 11, 1],
            ["hung", 2, "node0", "0000000000005eed", 11, 3]
        ])
    );
    let report = report(&[&slow.path()]);
    assert_eq!(
        pick(&report["stragglers"], &["job", "ranks", "late", "cost_ns"]),
        json!([["slow", [2], 6, 480_000_000]])
    );
    assert_eq!(
        pick(&report["hangs"], &["job", "ranks"]),
        json!([["hung", [2]]])
    );
}
