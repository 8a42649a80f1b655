//! What the report and the run's summary say after a real monitor was killed, was paused, ran out of
//! disk, or lost records.

use std::fs;
use std::path::Path;
use std::process::Command;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::incomplete::{caveat_of, has_no_caveat};
use super::{answer_of, ask, findings, says};
use crate::daemon::scenario;
use crate::daemon_rig::Daemon;
use crate::harness::{MONITOR, Run, Running, Store, privileged, sim, wait_until};

fn stored_work(store: &Path) -> u64 {
    stored_rows(store, "activity")
}

/// The rows of a table in a store, which may not exist yet.
fn stored_rows(store: &Path, table: &str) -> u64 {
    let report = serde_json::from_str(&ask("report", store, &["--json"]).stdout);
    let report: Value = report.unwrap_or_default();
    report["rows"][table].as_u64().unwrap_or(0)
}

/// Starts a job that keeps its device busy until its input is closed.
fn start_busy_job(flush_interval: &str) -> Running {
    let sim = sim(Cupti::V13_5);
    let run = Run::new()
        .on(&sim)
        .flags(&["--flush-interval", flush_interval]);
    let mut running = run.start(sim.workload("live").unwrap(), &["busy", "block", "2000"]);
    running.line();
    running
}

/// A monitor that is killed within a flush also lacks the calls of its last work, so this is long before
/// the next.
fn just_after_a_flush() -> Running {
    let running = start_busy_job("3s");
    let store = running.store.path();
    wait_until("a flush", || {
        stored_work(&store) > 0 && stored_rows(&store, "calls") > 0
    });
    running
}

#[test]
fn a_killed_run_is_incomplete_and_a_running_one_is_not() {
    let running = just_after_a_flush();
    let store = running.store.path();
    has_no_caveat(&store, &[]);
    running.signal(Signal::KILL);
    let _recording = running.finish();
    caveat_of(&store, &[], &["cut_short"]);
    let check = [store.to_str().unwrap(), "--fail-over", "5"];
    ask("diff", &store, &check).fails_with("breaks off");

    // The release left no mark, and neither does a copy of `store/*`.
    fs::remove_dir_all(store.join(".writers")).unwrap();
    let report = ask("report", &store, &["--json"]).json();
    assert_eq!(report["incomplete"][0]["kind"], "unfinished");
    ask("diff", &store, &check).fails_with("has no proper end");
}

#[test]
fn a_later_run_in_the_same_folder_is_complete() {
    let running = just_after_a_flush();
    let store = running.store.path();
    running.signal(Signal::KILL);
    let _recording = running.finish();
    // A process's start is known only to a tick of the clock.
    std::thread::sleep(std::time::Duration::from_millis(100));
    let since = jiff::Timestamp::now().to_string();
    let sim = sim(Cupti::V13_5);
    let mut later = Command::new(MONITOR);
    later
        .args(["run", "-o"])
        .arg(&store)
        .arg(sim.workload("trainer").unwrap());
    answer_of(later.env("LD_LIBRARY_PATH", sim.library_path())).text();
    has_no_caveat(&store, &["--since", &since]);
    caveat_of(&store, &[], &["cut_short"]);
}

#[test]
fn a_run_that_is_killed_before_its_first_flush_is_incomplete() {
    let running = start_busy_job("1h");
    running.signal(Signal::KILL);
    caveat_of(&running.finish().path(), &[], &["cut_short"]);
}

#[test]
fn a_pause_and_a_killed_daemon_are_named_and_are_not_idle_time() {
    if !privileged() {
        return;
    }
    let flags = ["--flush-interval", "200ms"];
    let mut daemon = Daemon::start(&flags);
    let store = daemon.store.path();
    let job = scenario(&daemon, &sim(Cupti::V13_5), true, &["forever"]);
    let await_more_work = || {
        let before = stored_work(&store);
        wait_until("more work", || stored_work(&store) > before);
    };
    await_more_work();
    assert!(daemon.monitor(&["pause"]).status.success());
    wait_until("the pause to be stored", || {
        ask("report", &store, &[]).stdout.contains("was paused at")
    });
    assert!(daemon.monitor(&["resume"]).status.success());
    await_more_work();
    daemon.stop(Signal::KILL);
    let text = ask("report", &store, &[]).text();
    says(
        text.lines().next().unwrap(),
        &["Incomplete: the recording breaks off"],
    );

    daemon.launch(&flags);
    await_more_work();
    job.finish();
    assert!(daemon.stop(Signal::TERM));
    let report = ask("report", &store, &["--json"]).json();
    println!("{}", ask("report", &store, &[]).text());
    says(
        report["findings"][0]["text"].as_str().unwrap(),
        &["breaks off", "was paused", "ended without a flush"],
    );
    let outages = daemon.store.rows("select time_ns from losses where reason in ('paused', 'the last daemon ended without a flush')");
    for outage in outages.as_array().unwrap() {
        for gap in report["gaps"].as_array().unwrap() {
            let [start, length] = ["start_ns", "duration_ns"].map(|key| gap[key].as_i64().unwrap());
            assert!(
                !(start..start + length).contains(&outage[0].as_i64().unwrap()),
                "{gap}"
            );
        }
    }
    assert!(report["devices"][0]["unknown_ns"].as_i64() > Some(0));
}

#[test]
fn a_disk_that_stays_full_to_the_end_leaves_a_store_that_says_so() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let store = Store::new();
    fs::create_dir(store.path()).unwrap();
    let script = r#"mount -t tmpfs -o size=1m tmpfs "$1" &&
        "$0" run -o "$1/store" -- sh -c 'cat /dev/zero >"$0/filler"; exec "$1"' "$1" "$2" &&
        "$0" report "$1/store""#;
    let answer = answer_of(
        Command::new("unshare")
            .args(["--mount", "sh", "-c", script, MONITOR])
            .arg(store.path())
            .arg(sim.workload("trainer").unwrap())
            .env("LD_LIBRARY_PATH", sim.library_path()),
    );
    says(&answer.stderr, &["monitor: incomplete: ", "write failed"]);
    let text = answer.text();
    assert!(
        text.starts_with("Incomplete: the recording breaks off"),
        "{text}"
    );
}

#[test]
fn the_summary_of_a_run_opens_with_what_it_lacks() {
    let sim = sim(Cupti::V13_5);
    let json_file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--summary-json", json_file.path().to_str().unwrap()];
    let clauses = || {
        let text = fs::read_to_string(json_file.path()).unwrap();
        serde_json::from_str::<Value>(&text).unwrap()["incomplete"].take()
    };

    let whole = Run::new().flags(&flags).workload(&sim, "trainer", &[]);
    assert!(!whole.stderr.contains("incomplete"), "{}", whole.stderr);
    assert_eq!(clauses(), json!([]));
    assert!(!whole.path().join(".writers").exists());

    let run = Run::new().flags(&flags).flags(&["--ring-size", "64KiB"]);
    let lossy = run.workload(&sim, "stress", &["1", "20000"]);
    println!("{}", lossy.stderr);
    let clause = clauses()[0].as_str().unwrap().to_owned();
    assert!(clause.ends_with("records were lost"), "{clause}");
    lossy.says(&format!(
        "monitor: incomplete: {clause}. Totals and busy shares may be too low.\nmonitor: the command"
    ));
    lossy.says("≥ ");
    let report = ask("report", &lossy.path(), &["--json"]).json();
    assert_eq!(findings(&report)[0], "incomplete");
}
