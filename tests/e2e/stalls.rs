//! A job is called stalled when, and only when, its device makes no progress. The stuck kernel is
//! named.

use std::time::Duration;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon_rig::{Daemon, Job};
use crate::harness::{
    BOTH_PATHS, Run, Store, at_each_coverage, eventually, privileged, signal, sim, wait_until,
};
use crate::offline::{ask, findings, pick, says};

const COLLECTIVE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

fn start(daemon: &Daemon, version: Cupti, arguments: &[&str]) -> Job {
    let sim = sim(version);
    let program = sim.workload("live").unwrap();
    let mut job = daemon.job(
        &sim,
        true,
        &[&[program.to_str().unwrap()], arguments].concat(),
    );
    job.line();
    job
}

fn text(daemon: &Daemon, words: &[&str]) -> String {
    String::from_utf8(daemon.monitor(words).stdout).unwrap()
}

fn wait_for_stalls(store: &Store, processes: usize) {
    eventually("the stalls to be stored", || {
        let answer = ask(
            "query",
            &store.path(),
            &["select distinct process from stalls", "--format", "json"],
        );
        (answer.status == 0 && answer.json().as_array()?.len() == processes).then_some(())
    });
}

#[test]
fn a_healthy_job_reads_running_and_busy_whatever_the_length_of_its_kernels() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::start(&[]);
    let cases: [&[&str]; 4] = [
        &["busy", "block", "7000"],
        &["busy", "poll", "7000"],
        &["busy", "poll", "400000"],
        &["slows", "block"],
    ];
    let jobs: Vec<_> = cases
        .iter()
        .zip(BOTH_PATHS.iter().cycle())
        .map(|(case, version)| start(&daemon, *version, case))
        .collect();
    let mut good_samples = 0;
    wait_until("all to be busy in many samples", || {
        std::thread::sleep(Duration::from_millis(300));
        let snapshot = daemon.snapshot();
        let processes = snapshot["processes"].as_array().unwrap();
        assert!(
            processes
                .iter()
                .all(|process| process["state"] != "stalled"),
            "{snapshot}"
        );
        let is_busy = |process: &&Value| {
            process["state"] == "running" && process["busy"]["share"].as_f64() > Some(0.9)
        };
        good_samples += usize::from(processes.iter().filter(is_busy).count() == cases.len());
        good_samples == 20
    });
    for job in jobs {
        job.finish();
    }
    assert!(daemon.stop(Signal::TERM));
    let report = ask("report", &daemon.store.path(), &["--json"]).json();
    assert_eq!((findings(&report), &report["stalls"]), (vec![], &json!([])));
}

#[test]
fn slow_kernels_that_share_a_buffer_with_fast_ones_leave_no_hang_in_the_report() {
    let sim = sim(Cupti::V13_5);
    let run = Run::new().on(&sim).flags(&["--flush-interval", "1s"]);
    let running = run.start(sim.workload("live").unwrap(), &["slows", "poll"]);
    wait_until("the slow kernels' records", || {
        std::thread::sleep(Duration::from_secs(1));
        let sql = "select distinct label from activity where label = 'gemm'";
        ask("query", &running.store.path(), &[sql, "--format", "csv"])
            .stdout
            .contains("gemm")
    });
    let report = ask("report", &running.finish().path(), &["--json"]).json();
    assert_eq!((findings(&report), &report["stalls"]), (vec![], &json!([])));
}

#[test]
fn the_time_of_a_kernel_that_is_still_running_is_unknown_and_not_idle() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&["--stall-after", "10m"]);
    let _job = start(&daemon, Cupti::V13_5, &["stuck", "sleep"]);
    let early = daemon.process("pending work", |process| {
        process["pending_ns"].as_i64() > Some(3_000_000_000)
    });
    let late = daemon.process("more of it", |process| {
        process["pending_ns"].as_i64() > Some(7_000_000_000)
    });
    assert_eq!(
        (&late["state"], &late["busy"]),
        (&json!("running"), &early["busy"])
    );
    let screen = text(&daemon, &["top", "--once"]);
    assert!(
        screen.contains("???") && !screen.contains("STALLED"),
        "{screen}"
    );
}

#[test]
fn the_stuck_kernel_is_named_whether_the_host_blocks_polls_or_sleeps() {
    if !privileged() {
        return;
    }
    let ways = ["block", "poll", "sleep", "graph"];
    for version in BOTH_PATHS {
        let mut daemon = Daemon::start(&[]);
        let jobs = ways.map(|way| start(&daemon, version, &["stuck", way]));
        for way in ways {
            let stalled = daemon.process(way, |process| {
                process["state"] == "stalled" && process["command"].as_str().unwrap().ends_with(way)
            });
            assert_eq!(
                pick(&json!([stalled]), &["stuck/name", "stuck/device"]),
                json!([["never_ends", 0]]),
                "{way}"
            );
        }
        for command in [&["top", "--once"][..], &["dump"]] {
            let screen = text(&daemon, command);
            assert_eq!(
                screen.matches("stuck in never_ends on GPU 0").count(),
                ways.len(),
                "{screen}"
            );
        }
        wait_for_stalls(&daemon.store, ways.len());
        drop(jobs);
        assert!(daemon.stop(Signal::TERM));

        let report = ask("report", &daemon.store.path(), &["--json"]).json();
        assert_eq!(
            pick(&report["stalls"], &["kernel", "outcome"]),
            json!(vec![["never_ends", "unresolved"]; 4])
        );
        assert_eq!(findings(&report)[0], "hang");
        says(
            report["findings"][0]["text"].as_str().unwrap(),
            &["stuck in never_ends", "3 more stalls"],
        );
    }
}

#[test]
fn ranks_that_abort_in_a_collective_keep_all_those_that_finished() {
    for (version, (coverage, run)) in BOTH_PATHS.into_iter().zip(at_each_coverage()) {
        let sim = sim(version);
        let script = r#"for rank in 0 1 2 3; do RANK=$rank CUDA_VISIBLE_DEVICES=$rank "$0" stuck collective & done; wait"#;
        let run = run.on(&sim).env("SIM_DEVICES", "4");
        let mut running = run.start(
            "sh",
            &[
                "-c",
                script,
                sim.workload("live").unwrap().to_str().unwrap(),
            ],
        );
        let pids = [(); 4].map(|()| running.line().parse().unwrap());
        wait_for_stalls(&running.store, 4);
        for pid in pids {
            signal(pid, Signal::ABORT);
        }
        let recording = running.finish();
        recording.says(&format!("stuck in {COLLECTIVE}"));
        let report = ask("report", &recording.path(), &["--json"]).json();
        let collectives = pick(&report["ranks"], &["rank", "collectives"]);
        assert_eq!(
            collectives,
            json!([[0, 150], [1, 150], [2, 150], [3, 150]]),
            "{coverage}"
        );
        assert_eq!(
            pick(&report["stalls"], &["kernel"]),
            json!(vec![[COLLECTIVE]; 4]),
            "{coverage}"
        );
    }
}

#[test]
fn a_stall_that_ended_by_itself_is_found_afterwards() {
    let sim = sim(Cupti::V13_5);
    for arguments in [&["pause", "5"][..], &["pause", "5", "abort"]] {
        let recording = Run::new()
            .on(&sim)
            .start(sim.workload("live").unwrap(), arguments)
            .finish();
        let report = ask("report", &recording.path(), &["--json"]).json();
        assert_eq!(findings(&report)[0], "hang", "{arguments:?}");
        assert_eq!(
            pick(&report["stalls"], &["kernel", "outcome"]),
            json!([["takes_long", "recovered"]])
        );
        assert!(
            report["stalls"][0]["duration_ns"].as_i64() > Some(4_900_000_000),
            "{}",
            report["stalls"]
        );
        says(
            &ask("report", &recording.path(), &[]).text(),
            &["stuck in takes_long", "The work then went on."],
        );
    }
}

#[test]
fn start_up_is_shown_apart_and_is_no_finding() {
    let recording = Run::new().workload(&sim(Cupti::V13_5), "live", &["cold"]);
    let report = ask("report", &recording.path(), &["--json"]).json();
    assert_eq!(findings(&report), [""; 0]);
    let start_up = &report["start_up"][0];
    assert_eq!(start_up["activity"], 3);
    assert!(
        start_up["idle_ns"].as_i64() > Some(1_100_000_000),
        "{start_up}"
    );
    assert!(
        start_up["module_load_ns"].as_i64() > Some(1_700_000_000),
        "{start_up}"
    );
    assert_eq!(
        pick(&report["gaps"], &["cause", "start_up"])[0],
        json!(["module_load", true])
    );
    let text = ask("report", &recording.path(), &[]).text();
    assert!(
        text.contains("\nStart-up") && !text.contains("module load"),
        "{text}"
    );

    // In a window that lacks the process's start, a kernel's first run cannot be called start-up.
    let since = (start_up["first_work_ns"].as_i64().unwrap() - 1).to_string();
    let later = ask("report", &recording.path(), &["--json", "--since", &since]).json();
    assert_eq!(
        (findings(&later), &later["start_up"]),
        (vec!["idle"], &json!([]))
    );
}
