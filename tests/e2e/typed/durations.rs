//! Lengths of time, and the retentions that are refused because a wrong guess would delete data.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use monitor_store::{DAY_NS, Date};
use rustix::process::Signal;

use super::{daemon, daemon_with_file, monitor};
use crate::daemon_rig::Daemon;
use crate::harness::{privileged, wait_until};
use crate::offline::{answer_of, says};

const DAY: f64 = 86_400.0;

#[test]
fn each_spelling_has_its_length() {
    let folder = tempfile::tempdir().unwrap();
    for (spelling, seconds) in [
        ("7 days", 7.0 * DAY),
        ("7\u{a0}Days", 7.0 * DAY),
        ("2w", 14.0 * DAY),
        ("1.5 weeks", 10.5 * DAY),
        ("1 day, 12 hours", 1.5 * DAY),
        ("1h30m", 5400.0),
        ("1h 30min", 5400.0),
        ("01:30:00", 5400.0),
        ("PT90m", 5400.0),
        ("3mo", 91.3125 * DAY),
        ("1 year", 365.25 * DAY),
        // The first release took these.
        ("1.5h", 5400.0),
        ("90 min", 5400.0),
        (" 90 MIN ", 5400.0),
        ("90m", 5400.0),
        ("1.5D", 1.5 * DAY),
        (".5d", 0.5 * DAY),
        ("7.d", 7.0 * DAY),
        ("0.0001d", 8.64),
        ("500MS", 0.5),
        ("7s", 7.0),
        ("600", 600.0),
        ("604800", 7.0 * DAY),
    ] {
        // The interval may be half of the retention at most. The bad URL is looked at afterwards.
        for (margin, complaint) in [(-0.001, "cannot use nowhere"), (0.001, "half of --retain")] {
            let interval = format!("--ship-interval={:.3}", seconds / 2.0 + margin);
            let flags = [
                "--retain",
                spelling,
                &interval,
                "--ship=nowhere",
                "-o=store",
            ];
            let answer = daemon(folder.path(), &flags);
            assert!(
                answer.stderr.contains(complaint),
                "{spelling}: {}",
                answer.stderr
            );
        }
    }
}

#[test]
fn every_flag_that_takes_a_time_reads_it_alike() {
    let folder = tempfile::tempdir().unwrap();
    for flag in [
        ["daemon", "--retain"],
        ["daemon", "--retain-stats"],
        ["daemon", "--ship-interval"],
        ["daemon", "--flush-interval"],
        ["run", "--stall-after"],
        ["run", "--serialize-timeout"],
        ["record", "--duration"],
        ["snapshot", "--timeout"],
        ["top", "--interval"],
        ["report", "--since"],
    ] {
        // The values before `--help` are checked, and nothing is started.
        let help = |time| answer_of(monitor(folder.path(), &flag).args([time, "-v", "--help"]));
        for time in ["2 weeks", "1h30m", "1.5d"] {
            says(&help(time).text(), &["Usage"]);
        }
        help("1 fortnight").fails_with("such as");
    }
    for (time, complaint) in [
        ("3M", "cannot use nowhere"),
        ("7", "cannot use nowhere"),
        ("0", "above zero"),
        ("-1s", "such as"),
        ("1h ago", "such as"),
        ("1h30", "such as"),
        ("1,000h", "comma"),
        ("137y", "136 years"),
    ] {
        let interval = format!("--ship-interval={time}");
        daemon(folder.path(), &[&interval, "--ship=nowhere", "-o=store"]).fails_with(complaint);
    }
}

/// Puts a file of that age into a table of the host `node1`.
fn file_of_age(store: &Path, table: &str, days: i64) -> PathBuf {
    let written = UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64 - days * DAY_NS;
    let folder = store.join(format!("{table}/date={}/host=node1", Date::of(written)));
    fs::create_dir_all(&folder).unwrap();
    let file = folder.join(format!("{written}-node1-1.parquet"));
    fs::write(&file, "rows").unwrap();
    file
}

#[test]
fn an_ambiguous_retention_is_refused_with_the_choices_and_nothing_is_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store");
    let files = ["activity", "kernel_stats"].map(|table| file_of_age(&store, table, 1));
    for key in ["retain", "retain-stats"] {
        for (value, choices) in [
            ("7", r#"7 is ambiguous without a unit; write "7d" for days"#),
            ("90", r#""90min" for minutes or "90s" for seconds"#),
            ("599", r#""599s""#),
            ("'7'", r#""7d""#),
            ("' 7 '", r#""7d""#),
            ("0.5", r#""0.5d""#),
            (
                "'3M'",
                r#"3M is ambiguous; write "3mo" for months or "3min""#,
            ),
            ("'3 M'", r#""3mo""#),
            ("'1h3M'", r#""3min""#),
            ("'1000M'", r#""1000mo""#),
            ("0", "would delete everything"),
            ("'0d'", "write 100y"),
        ] {
            let settings = format!("output = 'store'\nhost = 'node1'\n{key} = {value}\n");
            daemon_with_file(folder.path(), settings).fails_with(choices);
            let flag = format!("--{key}={}", value.trim_matches('\''));
            daemon(folder.path(), &["-o=store", "--host=node1", &flag]).fails_with(choices);
        }
    }
    assert!(files.iter().all(|file| file.exists()));
}

#[test]
fn a_retention_in_words_deletes_only_what_is_older() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::not_yet_started();
    let store = daemon.store.path();
    let old = [("activity", 15), ("kernel_stats", 93)];
    let old = old.map(|(table, days)| file_of_age(&store, table, days));
    let young = [("activity", 13), ("kernel_stats", 91)];
    let young = young.map(|(table, days)| file_of_age(&store, table, days));
    let file = daemon.folder().join("monitor.toml");
    fs::write(&file, "retain = '2w'\nretain_stats = '3 months'\n").unwrap();

    daemon.launch(&["--no-probes", "--host=node1", "-c", file.to_str().unwrap()]);
    wait_until("the old files to go", || {
        !old.iter().any(|file| file.exists())
    });
    assert!(daemon.stop(Signal::TERM));
    assert!(young.iter().all(|file| file.exists()));
}
