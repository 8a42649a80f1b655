//! The daemon's store stays whole and bounded, whatever happens to the daemon or the disk.

use std::path::{Path, PathBuf};

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use crate::daemon::{is_launching, refusal, scenario};
use crate::daemon_rig::Daemon;
use crate::faults::library;
use crate::harness::{MONITOR, eventually, privileged, query, sim, wait_until};

/// The Parquet files below `folder`, which the daemon may be changing.
fn files(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|ending| ending == "parquet") {
            found.push(path);
        } else {
            found.extend(files(&path));
        }
    }
    found
}

#[test]
fn after_each_sigkill_the_files_are_whole_and_no_row_is_there_twice() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let mut rows = 0;
    for _ in 0..4 {
        daemon.launch(&["--flush-interval", "20ms"]);
        daemon.process("rows", |process| is_launching(process, "full"));
        // The live view shows a row before the writer has stored it.
        let launches = "select count(distinct grid_x) from activity";
        eventually("a flush", || {
            let found = monitor_rig::duckdb::query(daemon.store.path(), launches).ok()?;
            found[0][0].as_i64().filter(|stored| *stored > rows)
        });
        daemon.stop(Signal::KILL);
        let stored = daemon.store.count(launches);
        assert!(stored > rows);
        rows = stored;
    }
    job.finish();
    daemon.launch(&[]);
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(daemon.store.row("select count(*), (select count(*) = count(distinct (time_ns, metric)) from metrics) from activity"), json!([rows, true]));
}

#[test]
fn a_quiet_host_does_not_pile_up_tiny_files() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::start(&["--flush-interval", "1ms"]);
    let flushes = || {
        monitor_rig::duckdb::query(
            daemon.store.path(),
            "select count(distinct time_ns) from metrics",
        )
        .ok()?[0][0]
            .as_i64()
    };
    eventually("200 flushes", || flushes().filter(|count| *count >= 200));
    wait_until("compaction", || {
        files(&daemon.store.path().join("metrics")).len() < 50
    });
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(
        daemon
            .store
            .row("select count(*) = 2 * count(distinct time_ns), count(*) >= 400 from metrics"),
        json!([true, true])
    );
}

#[test]
fn over_max_disk_raw_rows_go_and_kernel_stats_stay() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&["--max-disk", "1MiB", "--flush-interval", "500ms"]);
    daemon
        .job(
            &sim,
            true,
            &[
                sim.workload("stress").unwrap().to_str().unwrap(),
                "2",
                "100000",
                "15000",
            ],
        )
        .finish();
    assert!(daemon.stop(Signal::TERM));
    daemon.launch(&["--max-disk", "1MiB"]);
    let bytes = || {
        files(&daemon.store.path())
            .iter()
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum::<u64>()
    };
    wait_until("the store to shrink", || bytes() <= 1 << 20);
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(
        daemon
            .store
            .row("select sum(count), (select count(*) < 200000 from activity) from kernel_stats"),
        json!([200_000, true])
    );
}

#[test]
fn on_a_full_disk_it_keeps_serving_counts_the_loss_and_resumes() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let inside = |daemon: &Daemon, script: &str| {
        daemon
            .enter()
            .args(["sh", "-c", script])
            .arg(daemon.store.path())
            .output()
            .unwrap()
    };
    assert!(
        inside(
            &daemon,
            r#"mkdir "$0" && mount -t tmpfs -o size=8m tmpfs "$0""#
        )
        .status
        .success()
    );
    daemon.launch(&["--flush-interval", "200ms"]);
    let job = scenario(&daemon, &sim, true, &["forever"]);
    inside(&daemon, r#"cat /dev/zero > "$0/ballast""#);
    let has_lost = || {
        daemon.snapshot()["health"]["losses"]
            .as_array()
            .unwrap()
            .iter()
            .any(|loss| {
                loss["reason"] == "write failed: activity" && loss["count"].as_i64() > Some(1000)
            })
    };
    wait_until("a loss", has_lost);
    daemon.process("the job", |process| is_launching(process, "full"));
    assert!(
        daemon.log().contains("No space left on device"),
        "{}",
        daemon.log()
    );

    inside(&daemon, r#"rm "$0/ballast""#);
    let launches: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM));
    assert!(inside(&daemon, r#"cp -r "$0" "$0.copy""#).status.success());
    let totals = query(
        &daemon.store.path().with_extension("copy"),
        "select count(*) + (select sum(count) from losses where reason = 'write failed: activity'), max(grid_x) from activity",
    );
    assert_eq!(totals, json!([[launches, launches]]));
}

#[test]
fn a_disk_that_stalls_for_more_rows_than_may_wait_costs_none() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let stall = daemon.folder().join("stall");
    std::fs::write(&stall, "").unwrap();
    daemon.environment = vec![
        ("LD_PRELOAD", library(&sim, "stalling_disk").into()),
        ("DISK_STALL", stall.clone().into()),
    ];
    daemon.launch(&["--overhead-budget", "off", "--ring-size", "128MiB"]);
    daemon
        .job(
            &sim,
            true,
            &[
                sim.workload("stress").unwrap().to_str().unwrap(),
                "1",
                "400000",
                "50000",
            ],
        )
        .finish();
    wait_until("the job's end", || {
        daemon.snapshot()["processes"]
            .as_array()
            .unwrap()
            .is_empty()
    });
    assert_eq!(
        files(&daemon.store.path().join("activity")),
        [] as [PathBuf; 0]
    );

    std::fs::remove_file(stall).unwrap();
    assert!(daemon.stop(Signal::TERM));
    daemon.store.lost_nothing();
    assert_eq!(
        daemon.store.count("select count(api) from activity"),
        400_000
    );
}

#[test]
fn a_second_daemon_refuses_the_socket_the_folder_and_the_port() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let socket = daemon.socket();
    let other = daemon.folder().join("other");
    let store = daemon.store.path();
    let second = |socket: &Path, flags: &[&str]| {
        refusal(
            &daemon
                .enter()
                .args([MONITOR, "daemon", "--socket"])
                .arg(socket)
                .args(flags)
                .output()
                .unwrap(),
        )
    };
    let message = second(&socket, &["--listen", "off"]);
    assert!(
        message.contains("another monitor (pid ") && message.contains(socket.to_str().unwrap()),
        "{message}"
    );
    let message = second(&other, &["--listen", "off", "-o", store.to_str().unwrap()]);
    assert!(
        message.contains("pid") && message.contains(store.to_str().unwrap()),
        "{message}"
    );
    assert!(
        second(&other, &["--listen", &daemon.address()]).contains("choose another with --listen")
    );
    assert_eq!(daemon.snapshot()["paused"], false);
}
