//! A flood of well-formed lies from one process harms neither the daemon nor the job beside it.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::{Timestamp, ToSpan};
use monitor_rig::vendor::Cupti;
use monitor_wire::handshake::PROTOCOL;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::forger::{Forger, endless_symbol};
use super::rightly_joined;
use crate::daemon::{is_launching, scenario};
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{Store, plain_workload, privileged, sim, wait_until};
use crate::offline::ask;

/// With this set, a test plays the forger instead. It must be in the daemon's pid namespace.
const SEED: &str = "FORGER_SEED";
const ROUNDS: usize = 10;
const RECORDS_OF_EACH_KIND: usize = 300;

#[test]
fn lies_of_every_kind_leave_another_job_and_the_host_untouched() {
    let Some(store) = flood("1", &[]) else { return };
    let reasons = store.rows("select distinct reason from losses");
    for reason in [
        "impossible time",
        "too many devices",
        "too many warnings",
        "too many records at once",
    ] {
        let lost = reasons.as_array().unwrap();
        assert!(lost.contains(&json!([reason])), "{reason}: {reasons}");
    }
    let names = "select distinct name from activity where name like 'forged::%' or name like '_Z%'
                 order by all";
    assert_eq!(
        store.rows(names),
        json!([[endless_symbol()], ["forged::first()"], ["forged::later()"]])
    );
    let forged = "select count(*), count(process) from metrics where value = 999";
    let counts = store.row(forged);
    assert!(counts[0] != 0 && counts[0] == counts[1], "{counts}");
}

#[test]
fn a_process_that_fills_the_memory_loses_only_its_own_records() {
    let Some(store) = flood("2", &["--max-memory", "32MiB"]) else {
        return;
    };
    let refused = "select count(*) from losses where reason = 'over its share of memory: activity'";
    assert!(store.count(refused) > 0);
}

/// Floods a daemon, and checks all that must hold whatever its flags.
fn flood(seed: &str, flags: &[&str]) -> Option<Store> {
    if let Ok(seed) = std::env::var(SEED) {
        forge(seed.parse().unwrap());
        return None;
    }
    if !privileged() {
        return None;
    }
    let sim = sim(Cupti::V13_5);
    let began = Timestamp::now();
    let mut daemon = Daemon::not_yet_started();
    daemon.environment = vec![("LD_LIBRARY_PATH", monitor_rig::sim::nvml().unwrap().into())];
    daemon.launch(&[&["--sample-hz", "10"], flags].concat());
    wait_until("samples of both GPUs", || {
        let page = daemon.get("/metrics").1;
        series(&page, "monitor_device_temperature_celsius").len() == 2
    });
    let bystander = scenario(&daemon, &sim, true, &["forever"]);
    let pid = daemon.process("the job", |process| is_launching(process, "full"))["pid"].clone();

    let mut forger = start_forger(&daemon, seed);
    let mut work = 0;
    for _ in 0..ROUNDS {
        work = work_sent(&mut forger);
        tells_the_truth(&daemon.get("/metrics").1);
    }
    let outdated = plain_workload("false_hook");
    let protocol = (PROTOCOL + 1).to_string();
    let words = [outdated.to_str().unwrap(), &protocol, "honest"];
    daemon.job(&sim, true, &words).finish();
    forger.finish();
    let launches: i64 = bystander.finish().trim().parse().unwrap();
    tells_the_truth(&daemon.get("/metrics").1);
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    let log = daemon.log();
    assert!(log.contains("speaks protocol") && !log.contains('\x1b'));
    assert!(log.lines().count() < 50);
    let store = std::mem::replace(&mut daemon.store, Store::new());
    assert_eq!(rightly_joined(&store, &format!("pid = {pid}")), launches);
    let its = format!("process in (select process from processes where pid = {pid})");
    let accounts = store.row(&format!(
        "select (select count(*) from activity where {its} and device = 0),
                (select count(*) from losses where process is null or {its}),
                (select count(*) from activity where not {its})
                + (select coalesce(sum(count), 0) from losses where reason like '%: activity')"
    ));
    assert_eq!(accounts, json!([launches, 0, work]));
    describes_the_host(&store);
    is_dated_from(&store, began);
    Some(store)
}

fn forge(seed: u64) {
    let mut forger = Forger::connect(seed);
    for _ in 0..ROUNDS {
        for _ in 0..RECORDS_OF_EACH_KIND {
            forger.send_every_kind();
        }
        println!("work sent: {}", forger.work);
    }
    std::io::read_to_string(std::io::stdin()).unwrap();
}

/// Runs the present test again, as the forger.
fn start_forger(daemon: &Daemon, seed: &str) -> Job {
    let mut command = daemon.enter();
    command
        .arg(std::env::current_exe().unwrap())
        .args(["--nocapture", "--exact"])
        .arg(std::thread::current().name().unwrap())
        .env(monitor_wire::env::SOCKET, daemon.socket())
        .env(SEED, seed);
    Job::spawn(&mut command)
}

/// Waits for the end of the forger's next round.
fn work_sent(forger: &mut Job) -> i64 {
    // The test harness prints a few lines of its own first.
    for _ in 0..5 {
        if let Some((_, count)) = forger.line().split_once("work sent: ") {
            return count.parse().unwrap();
        }
    }
    panic!("the forger has failed");
}

/// The lines of one metric, without its name.
fn series<'a>(page: &'a str, name: &str) -> Vec<&'a str> {
    let lines = page.lines().filter_map(|line| line.strip_prefix(name));
    lines.filter(|rest| rest.starts_with(['{', ' '])).collect()
}

#[track_caller]
fn tells_the_truth(page: &str) {
    assert_eq!(
        series(page, "monitor_device_info"),
        [
            r#"{vendor="nvidia",device="0",uuid="GPU-17",name="Simulated GPU"} 1"#,
            r#"{vendor="nvidia",device="1",uuid="GPU-65",name="Simulated GPU"} 1"#,
        ]
    );
    for (name, value) in [
        ("monitor_device_temperature_celsius", " 61"),
        ("monitor_device_power_watts", " 312.5"),
        ("monitor_device_sm_clock_hertz", " 1980000000"),
    ] {
        let lines = series(page, name);
        let true_ones = lines.iter().filter(|line| line.ends_with(value));
        assert_eq!(true_ones.count(), lines.len(), "{lines:?}");
    }
    let lost = series(page, "monitor_losses_total");
    for line in lost {
        let count: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(count < 1e6, "{line}");
    }
}

fn describes_the_host(store: &Store) {
    assert_eq!(
        store.rows("select distinct device, uuid, name, driver_version from devices order by all"),
        json!([
            [0, "GPU-17", "Simulated GPU", null],
            [1, "GPU-65", "Simulated GPU", null]
        ])
    );
    let samples = "select distinct metric, value from metrics where process is null
                   and metric in ('power', 'sm_clock', 'temperature') order by all";
    assert_eq!(
        store.rows(samples),
        json!([
            ["power", 312.5],
            ["sm_clock", 1980.0],
            ["temperature", 61.0]
        ])
    );
    let report = ask("report", &store.path(), &["--json"]).json();
    let telemetry = report["telemetry"].as_array().unwrap().iter();
    let temperatures = telemetry.filter(|series| series["metric"] == "temperature");
    let highest: Value = temperatures.map(|series| series["max"].clone()).collect();
    assert_eq!(highest, json!([61.0, 61.0]));
}

/// Asserts that no row and no folder is of a time outside the test, give or take the clocks' skew.
fn is_dated_from(store: &Store, began: Timestamp) {
    let first = began - 3.minutes();
    let last = Timestamp::now() + 3.minutes();
    let mut dates = BTreeSet::new();
    find_dates(&store.path(), &mut dates);
    let allowed = [first, last].map(|time| time.strftime("%F").to_string());
    assert!(
        !dates.is_empty() && dates.is_subset(&allowed.into()),
        "{dates:?}"
    );
    for (table, column) in [
        ("calls", "start_ns"),
        ("calls", "end_ns"),
        ("activity", "start_ns"),
        ("activity", "end_ns"),
        ("ranges", "start_ns"),
        ("ranges", "end_ns"),
        ("metrics", "time_ns"),
    ] {
        let outside = format!(
            "select count(*) from {table} where {column} not between {} and {}",
            first.as_nanosecond(),
            last.as_nanosecond()
        );
        assert_eq!(store.count(&outside), 0, "{table}.{column}");
    }
}

fn find_dates(folder: &Path, dates: &mut BTreeSet<String>) {
    for entry in std::fs::read_dir(folder).unwrap().flatten() {
        if let Some(date) = entry.file_name().to_string_lossy().strip_prefix("date=") {
            dates.insert(date.to_owned());
        }
        if entry.path().is_dir() {
            find_dates(&entry.path(), dates);
        }
    }
}
