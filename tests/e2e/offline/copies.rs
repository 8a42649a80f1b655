//! A copy of a file or a folder is counted once and named. A file that was only renamed is read, or
//! else named.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::steady_job::{record, unix_time};
use super::{ask, files_of, fixture, says, select};
use crate::daemon::scenario;
use crate::daemon_rig::Daemon;
use crate::harness::{Store, eventually, privileged, sim, wait_until};

const COUNT: &str = "select count(*) n from activity";
const DAY: &str = "activity/date=2026-12-25";

fn copy_folder(from: &Path, to: &Path) {
    let status = Command::new("cp").arg("-r").args([from, to]).status();
    assert!(status.unwrap().success());
}

fn copy_of_fixture() -> Store {
    let store = Store::new();
    copy_folder(&fixture(), &store.path());
    store
}

/// A file's path under another name, in which `x` stands for its own without `.parquet`.
fn renamed(file: &Path, pattern: &str) -> PathBuf {
    file.with_file_name(pattern.replacen('x', file.file_stem().unwrap().to_str().unwrap(), 1))
}

/// The report without its list of what was left out, and the number of entries in that list.
fn figures(store: &Path, more_stores: &[&str]) -> (Value, usize) {
    let mut report = ask("report", store, &[more_stores, &["--json"]].concat()).json();
    let left_out = report["left_out"].take();
    (report, left_out.as_array().unwrap().len())
}

/// Checks that each command answers as for the fixture, and warns of `named`.
#[track_caller]
fn reads_as_the_fixture(store: &Store, named: &[&str]) {
    let root = store.path();
    assert_eq!(figures(&root, &[]).0, figures(&fixture(), &[]).0);
    let count = |store: &Path| select(store, COUNT, &[], &["n"]);
    assert_eq!(count(&root), count(&fixture()));
    let diff = ask("diff", &root, &[fixture().to_str().unwrap(), "--json"]);
    says(&diff.stderr, named);
    assert_eq!(diff.json()["total_percent"], 0.0);
    let folder = Store::new();
    let out = folder.path();
    let export = ask(
        "export",
        &root,
        &["--format", "parquet", "-o", out.to_str().unwrap()],
    );
    says(&export.stderr, named);
    assert_eq!(count(&out), count(&fixture()));
    says(&ask("query", &root, &[COUNT]).stderr, named);
}

#[test]
fn copies_of_a_file_are_counted_once_and_named() {
    let store = copy_of_fixture();
    let file = files_of(&store.path(), "activity").remove(0);
    for pattern in [
        "x (1).parquet",
        "x copy.parquet",
        "x - Copy.parquet",
        "x.parquet.bak",
        "0 x.parquet",
        "._x.parquet",
    ] {
        fs::copy(&file, renamed(&file, pattern)).unwrap();
    }
    for table in ["calls", "kernel_stats", "processes", "losses"] {
        let file = files_of(&store.path(), table).pop().unwrap();
        fs::copy(&file, renamed(&file, "x (1).parquet")).unwrap();
    }
    let reason = format!(
        " (1).parquet: it is a copy: its rows are all in {}\n",
        file.display()
    );
    reads_as_the_fixture(
        &store,
        &[&reason, " copy.parquet: ", " - Copy.parquet: ", ".bak: "],
    );
    assert_eq!(figures(&store.path(), &[]).1, 9);
    says(
        &ask("report", &store.path(), &[]).text(),
        &["\nLeft out\n", ".parquet.bak"],
    );
}

#[test]
fn copies_of_a_folder_are_counted_once_and_named() {
    let store = copy_of_fixture();
    let root = store.path();
    copy_folder(&root.join("activity"), &root.join("activity (1)"));
    copy_folder(&root.join(DAY), &root.join("activity/date=2026-12-25 copy"));
    copy_folder(&root.join(DAY), &root.join("activity/date=2026-12-24"));
    let day = root.join(DAY);
    copy_folder(&day.join("host=node1"), &day.join("host=node1 (1)"));
    copy_folder(&day.join("host=node2"), &day.join("Copy of host=node2"));
    reads_as_the_fixture(
        &store,
        &[
            "activity (1): ",
            "25 copy: ",
            "2026-12-24/",
            "node1 (1)/",
            "of host=node2: ",
        ],
    );
}

#[test]
fn a_store_that_is_given_twice_is_counted_once() {
    let store = copy_of_fixture();
    let once = figures(&fixture(), &[]).0;
    assert_eq!(
        figures(&fixture(), &[fixture().join(".").to_str().unwrap()]),
        (once.clone(), 0)
    );
    let copy = store.path();
    let (twice, left_out) = figures(&fixture(), &[copy.to_str().unwrap()]);
    assert_eq!(twice, once);
    assert!(left_out > 11, "{left_out}");
    let warnings = ask("report", &fixture(), &[copy.to_str().unwrap()]).stderr;
    assert_eq!(warnings.lines().count(), 11, "{warnings}");
}

#[test]
fn an_export_beside_its_store_is_counted_once_and_overlapping_exports_are_named() {
    let store = record(|_, _| {});
    let export = |since, until| {
        let out = Store::new();
        let window = ["--since", &unix_time(since), "--until", &unix_time(until)];
        let path = out.path();
        let flags = ["--format", "parquet", "-o", path.to_str().unwrap()];
        ask("export", &store.path(), &[&flags[..], &window].concat()).text();
        out
    };
    let [early, late] = [export(30, 90), export(70, 130)];
    let report = |first: &Store, second: &Store| {
        ask(
            "report",
            &first.path(),
            &[second.path().to_str().unwrap(), "--json"],
        )
    };
    assert_eq!(report(&store, &early).json()["rows"]["activity"], 240);
    assert_eq!(report(&early, &store).json()["rows"]["activity"], 240);
    says(&report(&early, &late).stderr, &["count twice"]);
}

#[test]
fn what_was_only_renamed_is_read_or_named() {
    let store = copy_of_fixture();
    let root = store.path();
    let files = files_of(&root, "activity");
    fs::rename(&files[0], renamed(&files[0], "x (1).parquet")).unwrap();
    let monday = files[1].with_file_name("monday.parquet");
    fs::rename(&files[1], &monday).unwrap();
    reads_as_the_fixture(&store, &[]);
    assert_eq!(figures(&root, &[]).1, 0);

    let day = root.join(DAY);
    fs::rename(day.join("host=node1"), day.join("host=trainer")).unwrap();
    assert_eq!(
        select(&root, COUNT, &[], &["n"]),
        select(&fixture(), COUNT, &[], &["n"])
    );

    fs::rename(&monday, monday.with_file_name("_monday.parquet")).unwrap();
    says(
        &ask("query", &root, &[COUNT]).stderr,
        &["_monday.parquet: its name begins with"],
    );
    fs::rename(&day, root.join("activity/monday")).unwrap();
    let answer = ask("report", &root, &[]);
    says(&answer.stderr, &["activity/monday: only files in"]);
    assert!(answer.text().starts_with("Incomplete: "));
}

#[test]
fn the_daemon_leaves_a_copy_alone_and_it_is_still_counted_once_after_a_merge() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::start(&["--flush-interval", "100ms"]);
    let job = scenario(&daemon, &sim(Cupti::V13_5), true, &["forever"]);
    let store = daemon.store.path();
    wait_until("work to be stored", || {
        let answer = ask("query", &store, &[COUNT, "--format", "csv"]);
        answer.status == 0 && answer.stdout.lines().nth(1) != Some("0")
    });
    let (original, bytes) = eventually("a file that is not merged yet", || {
        let newest = files_of(&store, "activity").pop()?;
        let bytes = fs::read(&newest).ok()?;
        (!newest.to_str()?.contains(".m")).then_some((newest, bytes))
    });
    let copy = renamed(&original, "x (1).parquet");
    fs::write(&copy, &bytes).unwrap();
    wait_until("the original to be merged", || !original.exists());
    let launches: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM));
    says(
        &daemon.log(),
        &[" (1).parquet was not written by monitor, and is left alone"],
    );
    assert_eq!(fs::read(&copy).unwrap(), bytes);

    // A backup that never deletes would also have kept the original.
    fs::write(&original, &bytes).unwrap();
    assert_eq!(select(&store, COUNT, &[], &["n"]), json!([[launches]]));
    assert_eq!(figures(&store, &[]).1, 2);
}
