//! The disk is full, or the store is deleted, under a running monitor.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::remove_folder;
use crate::daemon::{is_launching, refusal};
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{MONITOR, Run, privileged, query, sim, wait_until};

const FLAGS: [&str; 5] = [
    "--stacks",
    "--flush-interval",
    "200ms",
    "--overhead-budget",
    "off",
];

/// The kernels, and how many of them find their job, their device and their stack under their date.
const RESOLVED: &str = "
    select count(*),
           count(*) filter ((date, process) in (select (date, process) from processes where job is not null)),
           count(*) filter ((date, device) in (select (date, device) from devices)),
           count(*) filter ((date, process, stack_id) in (select (date, process, stack_id) from stacks))
    from activity where stack_id is not null";
const DOUBLED_FRAMES: &str =
    "select count(*) - count(distinct (date, process, stack_id, depth)) from stacks";

/// Whether the store has kernels, and all that they refer to. It may be changing meanwhile.
fn resolves(store: &Path) -> bool {
    monitor_rig::duckdb::query(store, RESOLVED).is_ok_and(|rows| {
        let counts = &rows[0];
        counts[0] != 0 && counts.iter().all(|count| *count == counts[0])
    })
}

#[track_caller]
fn assert_resolves(store: &Path) {
    assert!(resolves(store), "{}", query(store, RESOLVED));
    assert_eq!(query(store, DOUBLED_FRAMES), json!([[0]]));
}

/// Checks that a report finds the job, and says that its data is incomplete.
#[track_caller]
fn assert_reported(store: &Path, job: &str) {
    let output = Command::new(MONITOR)
        .args(["report", "--job", job])
        .arg(store)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(
        text.contains("Incomplete") && text.contains("scenario"),
        "{text}"
    );
}

/// A job that launches until it is finished.
fn start_job(daemon: &Daemon, sim: &Sim, name: &str) -> Job {
    let program = sim.workload("scenario").unwrap();
    let variable = format!("MONITOR_JOB={name}");
    let words = ["env", &variable, program.to_str().unwrap(), "forever"];
    let mut job = daemon.job(sim, true, &words);
    assert_eq!(job.line(), "ready");
    job
}

/// Runs a script in the daemon's mount namespace, with the store as `$0`.
fn inside(daemon: &Daemon, script: &str) {
    let mut shell = daemon.enter();
    shell.args(["sh", "-c", script]).arg(daemon.store.path());
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

const SMALL_DISK: &str = r#"mkdir "$0" && mount -t tmpfs -o size=8m tmpfs "$0""#;
const FILL: &str = r#"! cat /dev/zero >> "$0/ballast""#;
const FREE: &str = r#"rm "$0/ballast""#;
const COPY_OUT: &str = r#"cp -r "$0" "$0.copy""#;

fn await_failed_writes(daemon: &Daemon) {
    let failed = || {
        let snapshot = daemon.snapshot();
        let mut losses = snapshot["health"]["losses"].as_array().unwrap().iter();
        let loss = losses.find(|loss| loss["reason"] == "write failed: activity");
        loss.and_then(|loss| loss["count"].as_u64())
    };
    let before = failed();
    wait_until("a write to fail", || failed() > before);
}

#[test]
fn jobs_that_start_on_a_full_disk_are_found_afterwards() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    inside(&daemon, SMALL_DISK);
    inside(&daemon, FILL);
    daemon.launch(&[&FLAGS[..], &["--host", "box"]].concat());
    let short = start_job(&daemon, &sim, "short");
    let long = start_job(&daemon, &sim, "long");
    await_failed_writes(&daemon);
    let mut launches: i64 = short.finish().trim().parse().unwrap();
    wait_until("the short job to go", || {
        daemon.snapshot()["processes"].as_array().unwrap().len() == 1
    });
    await_failed_writes(&daemon);
    await_failed_writes(&daemon);
    assert_eq!(daemon.get("/health").1, "ok\n");

    inside(&daemon, FREE);
    // The pid in the lock is how the next daemon learns of a crash.
    inside(
        &daemon,
        r#"for _ in $(seq 1200); do test -s "$0/.keeper/box.lock" && exit; sleep 0.1; done; false"#,
    );
    launches += long.finish().trim().parse::<i64>().unwrap();
    assert!(daemon.stop(Signal::TERM));
    inside(&daemon, COPY_OUT);
    let store = daemon.store.path().with_extension("copy");
    assert_resolves(&store);
    assert_reported(&store, "long");
    let totals = "select (select count(*) from activity) + sum(count), list(distinct job order by job)
                  from losses join (select distinct process, job from processes where job is not null) using (process)
                  where reason = 'write failed: activity'";
    assert_eq!(
        query(&store, totals),
        json!([[launches, ["long", "short"]]])
    );
}

#[test]
fn a_daemon_that_stops_on_a_full_disk_has_the_next_one_record_the_loss() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::not_yet_started();
    inside(&daemon, SMALL_DISK);
    daemon.launch(&["--flush-interval", "1h"]);
    inside(&daemon, FILL);
    daemon.stop(Signal::TERM);
    inside(&daemon, FREE);
    daemon.launch(&[]);
    assert!(daemon.stop(Signal::TERM));
    inside(&daemon, COPY_OUT);
    assert_eq!(
        query(
            &daemon.store.path().with_extension("copy"),
            "select reason, count from losses"
        ),
        json!([["the last daemon ended without a flush", null]])
    );
}

/// How many deletions the store has on record.
fn deletions(store: &Path) -> Value {
    let sql = "select count(*) from losses where reason = 'files deleted' and count is null";
    monitor_rig::duckdb::query(store, sql).map_or(Value::Null, |rows| rows[0][0].clone())
}

#[test]
fn after_each_kind_of_deletion_the_rows_that_others_need_are_written_again() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let store = daemon.store.path();
    fs::create_dir(&store).unwrap();
    fs::set_permissions(&store, PermissionsExt::from_mode(0o750)).unwrap();
    daemon.launch(&FLAGS);
    let job = start_job(&daemon, &sim, "train");
    wait_until("the first rows", || resolves(&store));

    // With each, the number of deletions on record afterwards.
    for (script, recorded) in [
        (r#"rm -r "$0/processes""#, 1),
        (r#"rm "$0"/stacks/*/*/*.parquet"#, 2),
        (r#"rm -r "$0"/*/date=*"#, 1),
        (r#"mv "$0/devices" "$0.devices""#, 2),
        (r#"mv "$0" "$0.old""#, 1),
        (r#"rm -r "$0/activity""#, 2),
        (r#"rm -r "$0""#, 1),
    ] {
        // So that the daemon finds the deletion complete, and records it once.
        daemon.signal(Signal::STOP);
        inside(&daemon, script);
        daemon.signal(Signal::CONT);
        wait_until(script, || {
            deletions(&store).as_i64() >= Some(recorded) && resolves(&store)
        });
    }
    job.finish();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    assert!(resolves(&store));
    assert_reported(&store, "train");
    assert_eq!(store.metadata().unwrap().mode() & 0o777, 0o750);
    assert!(daemon.log().contains("were deleted or moved"));
}

#[test]
fn a_second_daemon_is_refused_right_after_the_store_is_deleted() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::start(&["--flush-interval", "1h"]);
    let store = daemon.store.path();
    let link = daemon.folder().join("link");
    std::os::unix::fs::symlink(store.parent().unwrap(), &link).unwrap();
    for spelling in [store.clone(), link.join("store"), store.clone()] {
        remove_folder(&store);
        let output = daemon
            .enter()
            .args([
                "timeout", "60", MONITOR, "daemon", "--listen", "off", "--socket",
            ])
            .arg(daemon.folder().join("other"))
            .arg("-o")
            .arg(spelling)
            .output()
            .unwrap();
        let message = refusal(&output);
        assert!(message.contains("already keeps"), "{message}");
    }
    assert_eq!(daemon.get("/health").1, "ok\n");

    // The new lock also tells of a crash.
    daemon.stop(Signal::KILL);
    daemon.launch(&[]);
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(
        daemon.store.rows("select reason from losses"),
        json!([["the last daemon ended without a flush"]])
    );
}

#[test]
fn retention_leaves_a_longer_job_its_rows_and_is_no_loss() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let flags = [&FLAGS[..], &["--retain", "2s", "--retain-stats", "2s"]].concat();
    let mut daemon = Daemon::start(&flags);
    let store = daemon.store.path();
    let job = start_job(&daemon, &sim, "train");
    daemon.process("the job", |process| is_launching(process, "full"));
    let first_kernel = |store: &Path| {
        let rows = monitor_rig::duckdb::query(store, "select min(grid_x) from activity").ok()?;
        rows[0][0].as_i64()
    };
    wait_until("the first kernels to expire", || {
        first_kernel(&store) > Some(1)
    });
    wait_until("the rest to resolve", || resolves(&store));
    job.finish();
    wait_until("the last kernels to expire", || {
        monitor_rig::duckdb::query(&store, "select count(*) from activity")
            .is_ok_and(|rows| rows[0][0] == 0)
    });
    assert!(daemon.stop(Signal::TERM));
    assert!(!daemon.log().contains("deleted"), "{}", daemon.log());
    assert_eq!(
        daemon
            .store
            .count("select count(distinct job) from processes"),
        1
    );
}

#[test]
fn run_recovers_from_a_deleted_store_and_says_so() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut running = Run::new()
        .flags(&FLAGS[..3])
        .on(&sim)
        .env("MONITOR_JOB", "train")
        .start(sim.workload("scenario").unwrap(), &["forever"]);
    assert_eq!(running.line(), "ready");
    let store = running.store.path();
    wait_until("the first rows", || resolves(&store));
    fs::rename(&store, store.with_extension("old")).unwrap();
    wait_until("further rows", || resolves(&store));
    let recording = running.finish();
    assert!(recording.status.success());
    recording.says("files deleted");
    assert_reported(&store, "train");
}
