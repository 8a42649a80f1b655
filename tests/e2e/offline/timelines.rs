//! The exports to Perfetto and rocpd, read back with Perfetto's bindings and Python's SQLite.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ask, fixture};
use crate::harness::{KillOnDrop, MONITOR, Run, privileged, query, signal, sim, wait_until};

const FORMATS: [&str; 2] = ["perfetto", "rocpd"];

pub struct Export {
    format: &'static str,
    store: PathBuf,
    folder: TempDir,
    stderr: String,
}

impl Export {
    pub fn of(store: &Path, format: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let answer = ask(
            "export",
            store,
            &[
                "--format",
                format,
                "-o",
                folder.path().join("out").to_str().unwrap(),
            ],
        );
        assert_eq!(answer.status, 0, "{}", answer.stderr);
        Self {
            format,
            store: store.to_owned(),
            folder,
            stderr: answer.stderr,
        }
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        monitor_rig::exports::query(self.format, &self.folder.path().join("out"), sql).unwrap()
    }

    /// Compares counts and sums with DuckDB's of the store.
    pub fn agrees_with_store(&self) {
        // For each name: a count, the sum of the durations or values, and the sum of the times'
        // last six digits.
        let sums = |name: &str, value: &str, time: &str, from: &str| {
            format!(
                "select {name}, count(*), cast(coalesce(sum({value}), 0) as bigint), sum({time} % 1000000) from {from} group by 1 order by 1"
            )
        };
        let stored = |name, from| sums(name, "duration_ns", "start_ns", from);
        let samples = sums(
            "'all'",
            "floor(value)",
            "time_ns",
            "metrics where device is not null",
        );
        let calls = stored("api", "calls");
        let ranges = stored("name", "ranges");
        // The kernels of the store without labels have plain names, which are their labels too.
        let has_labels = query(&self.store, "select column_name from (describe activity)")
            .to_string()
            .contains("label");
        let work_name = if has_labels {
            "if(kind = 'kernel', label, split_part(label, ' (', 1))"
        } else {
            "short_name"
        };
        let pairs = if self.format == "perfetto" {
            let slices = |condition| {
                sums(
                    "name",
                    "end - start",
                    "start",
                    &format!("slices where {condition}"),
                )
            };
            vec![
                (slices("category = 'call'"), calls),
                (slices("category = 'range'"), ranges),
                (
                    slices("track like 'GPU % stream %'"),
                    stored(work_name, "activity where duration_ns is not null"),
                ),
                (
                    sums("'all'", "cast(value as int)", "time", "counters"),
                    samples,
                ),
            ]
        } else {
            let view = |name, from| sums(name, "duration", "start", from);
            assert_eq!(self.rows("select * from pragma_integrity_check union all select \"table\" from pragma_foreign_key_check"), json!([["ok"]]));
            let copies = "activity where kind != 'kernel' and duration_ns is not null";
            vec![
                (
                    view(
                        "name",
                        "regions_and_samples where category glob '*_api' and category != 'rocm_marker_api'",
                    ),
                    calls,
                ),
                (
                    view(
                        "name",
                        "regions_and_samples where category = 'rocm_marker_api'",
                    ),
                    ranges,
                ),
                (
                    view("name", "kernels"),
                    stored(
                        "name",
                        "activity where kind = 'kernel' and duration_ns is not null",
                    ),
                ),
                (
                    view("size", "memory_copies"),
                    stored("coalesce(bytes, 0)", copies),
                ),
                (
                    sums("'all'", "cast(counter_value as int)", "start", "pmc_events"),
                    samples,
                ),
            ]
        };
        for (ours, theirs) in pairs {
            assert_eq!(self.rows(&ours), query(&self.store, &theirs), "{ours}");
        }
    }

    /// Checks that work which overlaps is side by side, and that each arrow starts at a call.
    pub fn is_drawn_rightly(&self) {
        assert_eq!(
            self.rows(
                "select count(*) from slices where track like 'GPU % stream %' and depth > 0"
            ),
            json!([[0]])
        );
        let arrows = "select count(*) from slices where track like 'GPU %' and flow in (select flow from slices where category = 'call')";
        let joined = "select count(*) from activity a semi join calls c using (process, correlation_id) where a.duration_ns is not null";
        assert_eq!(self.rows(arrows), query(&self.store, joined));
    }
}

#[test]
fn both_formats_have_the_counts_and_sums_of_the_store() {
    let [trace, database] = FORMATS.map(|format| Export::of(&fixture(), format));
    trace.agrees_with_store();
    trace.is_drawn_rightly();
    assert_eq!(
        trace.rows("select max(depth) from slices where category = 'range'"),
        query(&fixture(), "select max(depth) from ranges")
    );
    database.agrees_with_store();
    assert_eq!(
        database.rows("select value from rocpd_metadata where tag = 'schema_version'"),
        json!([["3"]])
    );
    assert_eq!(
        database.rows("select name, total_calls from top_kernels limit 1"),
        query(
            &fixture(),
            "select name, count(*) from activity where kind = 'kernel' group by all order by sum(duration_ns) desc limit 1"
        )
    );
    for view in database
        .rows("select name from sqlite_schema where type = 'view'")
        .as_array()
        .unwrap()
    {
        let view = view[0].as_str().unwrap();
        if !view.starts_with("rocpd_") {
            database.rows(&format!("select * from {view} limit 1"));
        }
    }
}

#[test]
fn a_call_without_an_end_is_an_instant_and_the_user_is_told_how_to_get_one() {
    if !privileged() {
        return;
    }
    let recording = Run::new().flags(&["--no-hook"]).workload(
        &sim(Cupti::V13_5),
        "stress",
        &["1", "2000", "1000"],
    );
    let open = recording.rows("select count(*) from calls where end_ns is null");
    assert!(open[0][0].as_i64() > Some(0));
    let [trace, database] = FORMATS.map(|format| Export::of(&recording.path(), format));
    assert_eq!(
        trace.rows("select count(*) from slices where end is null"),
        open
    );
    assert_eq!(database.rows("select count(*) from samples"), open);
    assert_eq!(
        database.rows("select count(*) from regions where name like '%Launch%'"),
        json!([[0]])
    );
    assert!(trace.stderr.contains("--call-times"), "{}", trace.stderr);
}

#[test]
fn an_export_that_is_interrupted_leaves_nothing_and_none_replaces_a_file_unasked() {
    let recording = Run::new().flags(&["--flush-interval", "200ms"]).workload(
        &sim(Cupti::V13_5),
        "stress",
        &["1", "100000", "50000"],
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let entries = || folder.path().read_dir().unwrap().count();
    for (format, with) in FORMATS.into_iter().zip([Signal::INT, Signal::TERM]) {
        let words = ["--format", format, "-o", path.to_str().unwrap()];
        // A shell's background job ignores SIGINT, and the monitor would keep to that.
        let mut export = KillOnDrop(
            Command::new("env")
                .args(["--default-signal=INT", MONITOR, "export"])
                .arg(recording.path())
                .args(words)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait_until("a draft", || entries() > 0);
        signal(export.0.id(), with);
        assert_eq!((export.0.wait().unwrap().code(), entries()), (Some(2), 0));

        fs::write(&path, "mine").unwrap();
        ask("export", &fixture(), &words).fails_with("exists; --force replaces it");
        assert_eq!(fs::read(&path).unwrap(), b"mine");
        ask("export", &fixture(), &[&words[..], &["--force"]].concat()).text();
        assert!(fs::read(&path).unwrap().len() > 10_000 && entries() == 1);
        fs::remove_file(&path).unwrap();
    }
}
