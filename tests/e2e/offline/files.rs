//! Files that are damaged, foreign, newer, or being merged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use super::{ask, files_of, fixture, select};
use crate::daemon::scenario;
use crate::daemon_rig::Daemon;
use crate::harness::{Store, privileged, sim, wait_until};

const COUNT: &str = "select count(*) n, sum(duration_ns) total from activity";

/// A copy of the fixture, and one of its files of `activity`.
fn copy() -> (Store, PathBuf) {
    let store = Store::new();
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(fixture())
            .arg(store.path())
            .status()
            .unwrap()
            .success()
    );
    let file = files_of(&store.path(), "activity").remove(0);
    (store, file)
}

fn rewrite(store: &Store, from: &Path, to: &Path, options: &str) {
    store.rows(&format!(
        "copy (from read_parquet('{}', hive_partitioning = false)) to '{}' (format parquet{options})",
        from.display(),
        to.display()
    ));
}

#[test]
fn truncated_and_foreign_files_are_named_and_skipped() {
    let (store, file) = copy();
    let bytes = fs::read(&file).unwrap();
    rewrite(&store, &file, &file.with_file_name("rewritten.parquet"), "");
    fs::write(
        file.with_file_name("truncated.parquet"),
        &bytes[..bytes.len() / 2],
    )
    .unwrap();
    fs::write(file.with_file_name("empty.parquet"), "").unwrap();
    fs::write(file.with_file_name("notes.txt"), "my notes").unwrap();
    fs::write(
        file.with_file_name("hollow.parquet"),
        [&bytes[..4], &[0xff; 900], &bytes[904..]].concat(),
    )
    .unwrap();
    fs::copy(
        &files_of(&store.path(), "calls")[0],
        file.with_file_name("calls.parquet"),
    )
    .unwrap();
    fs::write(file.with_file_name("_SUCCESS"), "").unwrap();

    let out = store.path().with_file_name("out");
    for (command, words) in [
        ("report", &[][..]),
        ("query", &["select * from activity"]),
        (
            "export",
            &["--format", "parquet", "-o", out.to_str().unwrap()],
        ),
    ] {
        let answer = ask(command, &store.path(), words);
        for warning in [
            "rewritten.parquet: the monitor did not write it",
            "truncated.parquet: it is truncated or damaged",
            "empty.parquet: it is truncated or damaged",
            "hollow.parquet: it is truncated or damaged",
            "notes.txt: it is not a Parquet file",
            "calls.parquet: it is not of this table",
        ] {
            assert_eq!(
                answer.stderr.matches(warning).count(),
                1,
                "{command}: {warning}: {}",
                answer.stderr
            );
        }
        assert_eq!(
            (answer.status, answer.stderr.matches("warning").count()),
            (0, 6),
            "{}",
            answer.stderr
        );
    }
    let [damaged, sound] =
        [store.path(), fixture()].map(|store| ask("report", &store, &["--json"]).json());
    assert_eq!(
        (
            &damaged["kernels"],
            damaged["skipped_files"].as_array().unwrap().len()
        ),
        (&sound["kernels"], 6)
    );
    assert_eq!(
        select(&out, COUNT, &[], &["n", "total"]),
        select(&fixture(), COUNT, &[], &["n", "total"])
    );
}

#[test]
fn a_newer_format_is_refused_unless_its_partition_is_pruned() {
    let (store, file) = copy();
    let folder = store.path().join("activity/date=2031-01-01/host=newer");
    fs::create_dir_all(&folder).unwrap();
    rewrite(
        &store,
        &file,
        &folder.join("next.parquet"),
        ", kv_metadata {'monitor.format_version': '2'}",
    );
    for (command, words) in [("report", &[][..]), ("query", &[COUNT])] {
        ask(command, &store.path(), words).fails_with(
            "next.parquet is of format version 2, and this monitor reads up to 1; use a newer monitor",
        );
        for filter in [["--until", "2030-12-31"], ["--host", "node1"]] {
            assert_eq!(
                ask(command, &store.path(), &[words, &filter].concat()).status,
                0
            );
        }
    }
}

#[test]
fn a_merge_that_a_crash_cut_short_doubles_no_row() {
    let (store, file) = copy();
    let name = file.file_name().unwrap().to_str().unwrap();
    let merged = name.replace(".parquet", ".m1.parquet");
    fs::copy(&file, file.with_file_name(&merged)).unwrap();
    fs::create_dir(store.path().join(".keeper")).unwrap();
    fs::write(
        store.path().join(".keeper/node1.journal"),
        format!("activity\ndate=2026-12-25\n{merged}\n{name}\nend\n"),
    )
    .unwrap();
    assert_eq!(
        select(&store.path(), COUNT, &[], &["n"]),
        select(&fixture(), COUNT, &[], &["n"])
    );
}

#[test]
fn a_store_that_is_being_merged_shows_each_row_once() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&["--flush-interval", "20ms"]);
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let store = daemon.store.path();
    let mut seen = 0;
    let mut merges = std::collections::BTreeSet::new();
    wait_until("the tables", || store.join("aie_events").exists());
    wait_until("three merges", || {
        let answer = ask(
            "query",
            &store,
            &[
                "select count(*) n, count(distinct grid_x) different from activity",
                "--format",
                "json",
            ],
        );
        assert!(!answer.stderr.contains("skipped"), "{}", answer.stderr);
        let counts = answer.json()[0].take();
        assert!(
            counts["n"] == counts["different"] && counts["n"].as_i64() >= Some(seen),
            "{counts} after {seen}"
        );
        seen = counts["n"].as_i64().unwrap();
        merges.extend(
            files_of(&store, "activity")
                .into_iter()
                .filter(|file| file.to_string_lossy().contains(".m1.")),
        );
        merges.len() >= 3
    });
    let launches: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(select(&store, COUNT, &[], &["n"]), json!([[launches]]));
}
