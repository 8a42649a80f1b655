//! The fleet's SQL gives the same answers on Spark and DuckDB as the monitor's own commands.

use std::process::Command;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::deployed;
use crate::daemon_rig::{Daemon, Job};
use crate::faults::library;
use crate::harness::{Store, privileged, sim, skip};
use crate::offline::{ask, pick};

const QUESTIONS: [&str; 4] = ["top-kernels", "time-by-job", "stragglers", "regressions"];
/// Noon of 2026-03-01.
const FIRST_DAY: i64 = 1_772_366_400;

/// Two days of four hosts that share a store. On the first a rank is slow, and on the second a
/// kernel.
fn fleet() -> Store {
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    for (day, job, fault, hosts) in [
        (0, "pretrain", "slow-rank", 4),
        (1, "finetune", "changed", 3),
    ] {
        let step =
            FIRST_DAY + day * 86_400 - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        daemon.wrapper = vec![
            "env".to_owned(),
            format!("LD_PRELOAD={}", library(&sim, "stepped_clock")),
            format!("CLOCK_STEP={step}"),
        ];
        for rank in 0..hosts {
            daemon.launch(&["--host", &format!("node{rank}")]);
            let mut command = daemon.enter_job(true);
            command
                .arg(sim.workload("trainer").unwrap())
                .arg(fault)
                .env("LD_LIBRARY_PATH", sim.library_path());
            Job::spawn(
                command
                    .env("MONITOR_JOB", job)
                    .env("RANK", rank.to_string()),
            )
            .finish();
            assert!(daemon.stop(Signal::TERM));
        }
    }
    std::mem::replace(&mut daemon.store, Store::new())
}

fn columns(rows: &Value, wanted: &[usize]) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| {
            wanted
                .iter()
                .map(|index| row[index].clone())
                .collect::<Value>()
        })
        .collect()
}

pub fn can_run_spark() -> bool {
    let has_java = Command::new("java").arg("-version").output().is_ok();
    if !has_java {
        skip("Spark needs Java");
    }
    has_java
}

/// The answers to recipes, after the files that define `views`. Spark and DuckDB must agree.
pub fn on_both_engines<const N: usize>(
    store: &Store,
    views: &[&str],
    questions: [&str; N],
) -> [Value; N] {
    let file = |name: &str| deployed(&format!("sql/{name}.sql"));
    let text = |name: &str| std::fs::read_to_string(file(name)).unwrap();
    let mut preamble = format!("set variable store = '{}';\n", store.path().display());
    let mut files = Vec::new();
    for name in views {
        preamble += &text(&format!("{name}-duckdb"));
        files.push(file(&format!("{name}-spark")));
    }
    files.extend(questions.map(file));
    let answers = questions.map(|question| store.rows(&format!("{preamble}{}", text(question))));
    let spark = monitor_rig::spark::run(&store.path(), &files).unwrap();
    assert_eq!(spark["rows"].as_array().unwrap()[views.len()..], answers);
    let tasks = spark["tasks"].as_array().unwrap();
    assert!(
        tasks.len() == 2 && tasks.iter().all(|count| count.as_u64() > Some(0)),
        "{tasks:?}"
    );
    answers
}

#[test]
fn spark_duckdb_and_the_report_agree() {
    if !can_run_spark() || !privileged() {
        return;
    }
    let store = fleet();
    let answers = on_both_engines(&store, &["tables"], QUESTIONS);
    let [kernels, jobs, stragglers, regressions] = answers;
    let report = ask("report", &store.path(), &["--json"]).json();
    assert_eq!(
        columns(&kernels, &[0, 1, 2]),
        pick(&report["kernels"], &["name", "count", "total_ns"])
    );
    assert_eq!(
        (&kernels[0][0], &kernels[0][3]),
        (&json!("backward"), &json!(4))
    );

    let ranks = report["ranks"].as_array().unwrap();
    let time_of = |job: &str| -> i64 {
        let times = |rank: &Value| {
            ["compute_ns", "collective_ns", "copy_ns"].map(|key| rank[key].as_i64().unwrap())
        };
        ranks
            .iter()
            .filter(|rank| rank["job"] == job)
            .flat_map(times)
            .sum()
    };
    assert_eq!(
        jobs,
        json!([
            ["pretrain", time_of("pretrain"), 4],
            ["finetune", time_of("finetune"), 3]
        ])
    );

    let late = ranks
        .iter()
        .filter(|rank| rank["straggler"] == true)
        .cloned()
        .collect();
    assert_eq!(
        columns(&stragglers, &[0, 1, 2, 3, 4]),
        pick(
            &late,
            &["job", "rank", "host", "compute_ns", "collective_ns"]
        )
    );
    assert_eq!(
        columns(&stragglers, &[0, 1, 2]),
        json!([["pretrain", 2, "node2"]])
    );

    assert_regressions_match_diff(&store, &regressions);
}

fn assert_regressions_match_diff(store: &Store, regressions: &Value) {
    let diff = ask(
        "diff",
        &store.path(),
        &["--split", "2026-03-02T00:00:00Z", "--json"],
    )
    .json();
    let slower = diff["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|kernel| {
            let percent = kernel["mean_percent"]
                .as_f64()
                .filter(|percent| *percent > 5.0)?;
            Some(json!([
                kernel["short_name"],
                kernel["after"]["count"],
                (percent * 10.0).round() / 10.0
            ]))
        });
    assert_eq!(columns(regressions, &[1, 2, 3]), slower.collect::<Value>());
    assert_eq!(
        *regressions,
        json!([["2026-03-02", "forward", 120, 20.0, 120_000_000]])
    );
}
