//! One of the monitor's own threads panics.

use std::fs;
use std::path::PathBuf;

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use super::library;
use crate::daemon::{is_launching, scenario};
use crate::daemon_rig::Daemon;
use crate::harness::{MONITOR, Run, privileged, sim, wait_until};

const WRITER_FAILED: &str = "the thread that writes the store has failed";

/// A daemon, and a file. Writing a thread's name to the file makes that thread panic.
fn fragile_daemon(sim: &Sim) -> (Daemon, PathBuf) {
    let mut daemon = Daemon::not_yet_started();
    let trigger = daemon.folder().join("thread");
    daemon.environment = vec![
        ("LD_PRELOAD", library(sim, "failing_clock").into()),
        ("FAILING_THREAD", trigger.clone().into()),
    ];
    (daemon, trigger)
}

#[test]
fn a_dead_thread_ends_the_daemon_and_the_next_one_accounts_for_every_kernel() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let (mut daemon, trigger) = fragile_daemon(&sim);
    // A short retention makes the housekeeper read its clock each second.
    let flags = ["--flush-interval", "200ms", "--retain-stats", "10s"];
    daemon.launch(&flags);
    fs::write(&trigger, "keeper").unwrap();
    assert_eq!(daemon.await_end(), Some(2));
    let log = daemon.log();
    assert!(
        log.contains("error: the thread that merges and deletes files has failed"),
        "{log}"
    );

    fs::remove_file(&trigger).unwrap();
    daemon.launch(&flags[..2]);
    let job = scenario(&daemon, &sim, true, &["forever"]);
    for thread in ["writer", "disk"] {
        daemon.process("the job", |process| is_launching(process, "full"));
        fs::write(&trigger, thread).unwrap();
        assert_eq!(daemon.await_end(), Some(2));
        let log = daemon.log();
        assert!(log.contains(&format!("error: {WRITER_FAILED}")), "{log}");
        fs::remove_file(&trigger).unwrap();
        daemon.launch(&flags[..2]);
    }
    daemon.process("the job", |process| is_launching(process, "full"));
    let launches: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    let totals = daemon.store.row(
        "select (select count(*) from activity) + sum(count) filter (reason like '%: activity'),
                count(*) filter (reason = 'the last daemon ended without a flush') > 0
         from losses",
    );
    assert_eq!(totals, json!([launches, true]));
}

#[test]
fn under_run_a_dead_writer_leaves_the_job_its_work_and_its_status() {
    let sim = sim(Cupti::V13_5);
    let folder = tempfile::tempdir().unwrap();
    let trigger = folder.path().join("thread");
    let program = sim.workload("scenario").unwrap();
    // The second program starts after the writer's death.
    let script = r#""$0" forever && "$0" forever && exit 7"#;
    let mut running = Run::new()
        .on(&sim)
        .env("LD_PRELOAD", library(&sim, "failing_clock"))
        .env("FAILING_THREAD", &trigger)
        .start("sh", &["-c", script, program.to_str().unwrap()]);
    assert_eq!(running.line(), "ready");
    fs::write(&trigger, "writer").unwrap();
    let stderr = running.store.path().with_file_name("stderr");
    wait_until("the message", || {
        let text = fs::read_to_string(&stderr).unwrap();
        text.contains(&format!("{WRITER_FAILED}; the command runs on"))
    });
    let recording = running.finish();
    assert_eq!(recording.status.code(), Some(7));
    recording.says("the recording is incomplete");
}

#[test]
fn a_dead_writer_ends_record_and_not_its_process() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let (daemon, trigger) = fragile_daemon(&sim);
    fs::write(trigger, "writer").unwrap();
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let status = fs::read_to_string(format!("/proc/{}/status", job.pid())).unwrap();
    let pids = status.lines().find(|line| line.starts_with("NSpid:"));
    let pid = pids.unwrap().split_whitespace().last().unwrap();
    let output = daemon
        .enter()
        .envs(daemon.environment.clone())
        .args([MONITOR, "record", "--pid", pid, "--socket"])
        .arg(daemon.socket())
        .output()
        .unwrap();
    let message = crate::daemon::refusal(&output);
    assert!(message.contains(WRITER_FAILED), "{message}");
    job.finish();
}
