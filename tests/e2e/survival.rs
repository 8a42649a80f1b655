//! The job comes to no harm, and what is lost is counted.

use std::os::unix::process::ExitStatusExt;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{BOTH_PATHS, Run, eventually, privileged, sim};

#[test]
fn a_job_ends_as_it_would_alone_with_work_in_flight() {
    for version in BOTH_PATHS {
        let sim = sim(version);
        for (how, code, signal) in [
            ("return", Some(0), None),
            ("exit", Some(7), None),
            ("_exit", Some(9), None),
            ("sigkill", None, Some(9)),
        ] {
            let recording = Run::new()
                .on(&sim)
                .start(sim.workload("scenario").unwrap(), &["exit", how])
                .finish();
            assert_eq!(
                (recording.status.code(), recording.status.signal()),
                (code, signal),
                "{how}: {}",
                recording.stderr
            );
            let stored = recording.row(
                "select (select count(*) from calls where category = 'launch'), arg_max_null(exit_code, time_ns), arg_max_null(signal, time_ns) from processes",
            );
            assert_eq!(stored, json!([11, code, signal]), "{how}");
            if ["return", "exit"].contains(&how) {
                assert_eq!(
                    recording.row("select count(*), count(duration_ns) from activity"),
                    json!([11, 10]),
                    "{how}"
                );
                recording.lost_nothing();
            } else {
                assert_eq!(
                    recording.rows("select reason, count from losses"),
                    json!([["process ended with work unreported", null]])
                );
            }
        }
    }
}

#[test]
fn forked_children_leave_the_parents_recording_alone() {
    let recording = Run::new().workload(&sim(Cupti::V13_5), "scenario", &["fork", "200"]);
    assert_eq!(
        recording
            .count("select count(api) from activity")
            .to_string(),
        recording.stdout.trim()
    );
    assert_eq!(
        recording.count("select count(distinct process) from processes"),
        1
    );
    recording.lost_nothing();
}

#[test]
fn what_cupti_drops_is_counted_and_a_count_that_fails_is_unknown() {
    for (version, function) in BOTH_PATHS.into_iter().zip([
        "cuptiActivityGetNumDroppedRecords",
        "cuptiActivityGetNumDroppedRecords_v2",
    ]) {
        let run = || Run::new().env("SIM_DROP_EVERY", "10");
        let recording = run().workload(&sim(version), "stress", &["2", "1000"]);
        assert_eq!(
            recording
                .row("select sum(count), (select count(*) from activity) from losses where stage = 'vendor'"),
            json!([200, 1800])
        );
        let recording =
            run()
                .env("SIM_FAIL", function)
                .workload(&sim(version), "stress", &["2", "1000"]);
        assert_eq!(
            recording.rows("select stage, count from losses"),
            json!([["vendor", null]])
        );
    }
}

#[test]
fn with_the_monitor_stopped_the_job_runs_on_and_every_lost_record_is_counted() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V12_8);
    let run = Run::new().on(&sim).flags(&["--ring-size", "64KiB"]);
    let mut running = run.start(sim.workload("scenario").unwrap(), &["forever"]);
    assert_eq!(running.line(), "ready");
    running.signal(Signal::STOP);
    // At about a launch a millisecond, this overfills both rings.
    std::thread::sleep(std::time::Duration::from_secs(4));
    drop(running.child.0.stdin.take());
    let launches: i64 = running.line().parse().unwrap();
    running.signal(Signal::CONT);
    let recording = running.finish();
    assert!(recording.status.success());

    let lost = |reason| {
        recording.count(&format!(
            "select sum(count) from losses where reason = '{reason}'"
        ))
    };
    assert_eq!(
        recording.count("select count(*) from activity") + lost("ring full: activity"),
        launches
    );
    // The module load and the last sync are calls too.
    assert_eq!(
        recording.count("select count(*) from calls") + lost("ring full"),
        launches + 2
    );
}

#[test]
fn with_the_monitor_killed_the_job_runs_on_and_its_files_are_whole() {
    let sim = sim(Cupti::V13_5);
    let folder = tempfile::tempdir().unwrap();
    let run = Run::new()
        .on(&sim)
        .env("TMPDIR", folder.path())
        .flags(&["--flush-interval", "100ms"]);
    let mut running = run.start(
        "sh",
        &[
            "-c",
            r#""$0" forever; echo $?"#,
            sim.workload("scenario").unwrap().to_str().unwrap(),
        ],
    );
    assert_eq!(running.line(), "ready");
    let has_rows = || {
        monitor_rig::duckdb::query(running.store.path(), "from activity limit 1")
            .ok()
            .filter(|rows| !rows.is_empty())
    };
    eventually("the first rows", has_rows);
    running.signal(Signal::KILL);
    std::thread::sleep(std::time::Duration::from_millis(500));
    let recording = running.finish();
    let [launches, status] = recording
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect::<Vec<i64>>()[..]
    else {
        panic!("{}", recording.stdout)
    };
    assert_eq!(status, 0);
    assert!((1..launches).contains(&recording.count("select count(*) from activity")));
}
