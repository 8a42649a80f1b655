//! Host names in any script stay apart in folders, in buckets and in filters.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use monitor_rig::seaweed::Seaweed;
use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::scenario;
use crate::daemon_rig::Daemon;
use crate::harness::{MONITOR, Store, privileged, sim, wait_until};
use crate::offline::{answer_of, ask, pick, says};

const HOSTS: [&str; 3] = [
    "select host, count(*) as n from activity group by host order by host",
    "--format",
    "json",
];

/// Records that many launches under a host's name.
fn record(store: &Path, host: &str, launches: usize) {
    let sim = sim(Cupti::V13_5);
    let mut run = Command::new(MONITOR);
    run.args(["run", "--no-probes", "--metrics=none", "--host", host, "-o"])
        .arg(store)
        .arg(sim.workload("stress").unwrap())
        .args(["1", &launches.to_string()])
        .env("LD_LIBRARY_PATH", sim.library_path());
    answer_of(&mut run).text();
}

fn hosts(store: &Path, flags: &[&str]) -> Value {
    let answer = ask("query", store, &[&HOSTS, flags].concat());
    pick(&answer.json(), &["host", "n"])
}

#[test]
fn names_that_differ_keep_their_rows_apart() {
    let kept = ["节点一", "节点二", "узел", "नोड्", "a_b", "gpu-7.lan"];
    let long = "节".repeat(90);
    let altered = [
        "a/b",
        "a b",
        "a%2Fb",
        "a\nb",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let names = [kept, altered].concat();
    let store = Store::new();
    for (name, launches) in names.iter().zip(1..) {
        record(&store.path(), name, launches);
    }

    let mut labels = BTreeSet::new();
    for (name, launches) in names.iter().zip(1..) {
        let found = hosts(&store.path(), &["--host", name]);
        let label = found[0][0].as_str().unwrap().to_owned();
        assert_eq!(found, json!([[label, launches]]));
        assert_eq!(label == *name, kept.contains(name), "{label}");
        assert_eq!(hosts(&store.path(), &["--host", &label]), found);
        labels.insert(label);
    }
    // A change of the checksum would move a host to another folder.
    assert!(labels.contains("a_b-07f4401c"), "{labels:?}");

    let all = hosts(&store.path(), &[]);
    assert_eq!(store.rows(HOSTS[0]), all);
    let copy = Store::new();
    let folder = copy.path();
    let flags = ["--format=parquet", "-o", folder.to_str().unwrap()];
    ask("export", &store.path(), &flags).text();
    assert_eq!(hosts(&folder, &[]), all);
}

#[test]
fn a_name_finds_the_folder_that_the_first_release_gave_it() {
    let store = Store::new();
    record(&store.path(), "host-___", 3);
    let answer = ask(
        "query",
        &store.path(),
        &[&HOSTS[..], &["--host=节点一"]].concat(),
    );
    says(
        &answer.stderr,
        &["host-___ is read", "other hosts may share it"],
    );
    assert_eq!(answer.json(), json!([{"host": "host-___", "n": 3}]));

    record(&store.path(), "节点一", 2);
    assert_eq!(
        hosts(&store.path(), &["--host=节点一"]),
        json!([["节点一", 2]])
    );
    assert_eq!(
        hosts(&store.path(), &[]),
        json!([["host-___", 3], ["节点一", 2]])
    );
}

fn has_merged_file(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| {
        entry.file_name().to_string_lossy().contains(".m1.") || has_merged_file(&entry.path())
    })
}

#[test]
fn daemons_merge_and_ship_under_their_own_names() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut server = Seaweed::new().unwrap();
    server.start().unwrap();
    let mut daemon = Daemon::not_yet_started();
    // An endpoint in the caller's environment would override the test's.
    daemon.wrapper = ["env", "-u", "AWS_ENDPOINT_URL_S3", "-u", "AWS_ENDPOINT"]
        .map(str::to_owned)
        .into();
    daemon.environment = server.environment();
    let shipping = [
        "--ship=s3://fleet/gpus",
        "--ship-interval=700ms",
        "--flush-interval=50ms",
    ];
    let names = ["节点一", "节点二"];
    for name in names {
        daemon.launch(&[&shipping[..], &["--no-probes", "--host", name]].concat());
        let job = scenario(&daemon, &sim, true, &["forever"]);
        wait_until("a merge", || {
            let dates = fs::read_dir(daemon.store.path().join("activity"));
            let mut dates = dates.into_iter().flatten().flatten();
            dates.any(|date| has_merged_file(&date.path().join(format!("host={name}"))))
        });
        job.finish();
        // Nothing waits before the first files are sealed, either.
        wait_until("the files to be shipped", || {
            let shipping = &daemon.snapshot()["health"]["shipping"];
            shipping["shipped_bytes"].as_u64() > Some(0) && shipping["waiting_bytes"] == 0
        });
        assert!(daemon.stop(Signal::TERM));
    }

    for name in names {
        let mut query = Command::new(MONITOR);
        query
            .args(["query", "s3://fleet/gpus", "--host", name])
            .args(HOSTS);
        let shipped = answer_of(query.env_clear().envs(server.environment())).json();
        assert_eq!(pick(&shipped, &["host"]), json!([[name]]));
    }
}
