//! Faults around the daemon: it is stopped or killed, a fake hook sends bad data, or a pid is
//! reused.

use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use monitor_rig::vendor::Cupti;
use monitor_wire::handshake::{OLDEST_PROTOCOL, PROTOCOL};
use rustix::process::Signal;
use serde_json::json;

use super::rightly_joined;
use crate::daemon::{is_launching, scenario};
use crate::daemon_rig::Daemon;
use crate::harness::{plain_workload, privileged, signal, sim, wait_until};

/// A field of a process's status.
fn status<T: FromStr<Err: Debug>>(pid: u32, field: &str) -> T {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split_once(field)
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_job_does_not_grow_while_the_daemon_is_stopped_killed_and_restarted() {
    if !privileged() {
        return;
    }
    // CUPTI 12.8 aborts if it is refused a buffer.
    let sim = sim(Cupti::V12_8);
    let mut daemon = Daemon::start(&[]);
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let resident = |daemon: &Daemon| {
        daemon.process("the job", |process| is_launching(process, "full"));
        status::<u64>(job.pid(), "VmRSS:")
    };
    let before = resident(&daemon);
    for _ in 0..2 {
        signal(daemon.pid(), Signal::STOP);
        std::thread::sleep(Duration::from_secs(1));
        // `nsenter` stops with its child, and both go on when it is continued.
        let nsenter = status(daemon.pid(), "PPid:");
        wait_until("nsenter to stop", || {
            status::<char>(nsenter, "State:") == 'T'
        });
        signal(nsenter, Signal::CONT);
        daemon.stop(Signal::KILL);
        std::thread::sleep(Duration::from_secs(1));
        daemon.launch(&[]);
        let now = resident(&daemon);
        assert!(now < before + 1024, "from {before} KiB to {now} KiB");
    }
    let launches: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    let kernels = "select max(grid_x), count(*) = count(distinct grid_x) from activity";
    assert_eq!(daemon.store.row(kernels), json!([launches, true]));
    assert_eq!(stored_and_lost(&daemon), launches);
    let crashes =
        "select count(*) > 0 from losses where reason = 'the last daemon ended without a flush'";
    assert_eq!(daemon.store.row(crashes), json!([true]));
}

fn stored_and_lost(daemon: &Daemon) -> i64 {
    daemon.store.count("select (select count(*) from activity) + (select sum(count) from losses where reason like '%: activity')")
}

#[test]
fn each_kernel_is_stored_or_counted_across_a_kill_a_restart_and_a_pause() {
    if !privileged() {
        return;
    }
    let flags = ["--flush-interval", "1s"];
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&flags);
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let reconnected =
        |daemon: &Daemon| daemon.process("the job", |process| is_launching(process, "full"));
    for signal in [Signal::KILL, Signal::TERM] {
        reconnected(&daemon);
        // Some of its rows are then on disk, and some are not.
        std::thread::sleep(Duration::from_millis(1500));
        daemon.stop(signal);
        daemon.launch(&flags);
    }
    reconnected(&daemon);
    for command in ["pause", "resume"] {
        assert!(daemon.monitor(&[command]).status.success());
    }
    reconnected(&daemon);
    let launches: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    assert_eq!(stored_and_lost(&daemon), launches);
    assert!(
        daemon
            .store
            .count("select sum(count) from losses where reason = 'ended before storing: activity'")
            > 0
    );
    assert_eq!(
        daemon
            .store
            .count("select count(*) from losses where reason like 'the last daemon%'"),
        1
    );
}

#[test]
fn false_hooks_harm_neither_the_daemon_nor_the_job_beside_them() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let bystander = scenario(&daemon, &sim, true, &["forever"]);
    let pid = daemon.process("the job", |process| is_launching(process, "full"))["pid"].clone();
    let program = plain_workload("false_hook");
    let false_hook = |protocol: u32, case: &str| -> i64 {
        let words = [program.to_str().unwrap(), &protocol.to_string(), case];
        daemon
            .job(&sim, true, &words)
            .finish()
            .trim()
            .parse()
            .unwrap()
    };
    assert_eq!(false_hook(PROTOCOL, "unsealed"), 0);
    assert_eq!(false_hook(PROTOCOL + 1, "honest"), 0);
    assert_eq!(false_hook(PROTOCOL, "scribble"), 50_000);
    let flooded = false_hook(PROTOCOL, "flood");
    // A process may connect 8 times, and once more every 10 s. This one lives for 100 s at most.
    let welcomed = false_hook(PROTOCOL, "connections");
    assert!((8..=18).contains(&welcomed), "{welcomed}");
    assert_eq!(false_hook(PROTOCOL, "honest"), 1);
    assert_eq!(
        (OLDEST_PROTOCOL, false_hook(OLDEST_PROTOCOL, "honest")),
        (1, 1)
    );
    let launches: i64 = bystander.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    let store = &daemon.store;
    assert_eq!(rightly_joined(store, &format!("pid = {pid}")), launches);
    let most_refused = "select sum(count) total from losses where reason = 'record not understood'
                        group by process order by total desc limit 1";
    assert_eq!((flooded, store.count(most_refused)), (2_000_000, 2_000_000));
    assert_eq!(
        store.count("select count(*) from losses where reason = 'ring damaged'"),
        1
    );
    for reason in ["is not sealed", "speaks protocol"] {
        let told = format!(
            "select count(distinct process) from processes where coverage_reason like '%{reason}%'"
        );
        assert_eq!(store.count(&told), 1, "{reason}");
    }
}

#[test]
fn processes_that_share_a_pid_in_turn_are_kept_apart() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let program = sim.workload("unruly").unwrap();
    // The counter belongs to the test's own pid namespace.
    let script = r#"for _ in 1 2 3; do echo 4999 > /proc/sys/kernel/ns_last_pid; "$0" confined || exit; done"#;
    let output = daemon
        .job(&sim, true, &["sh", "-c", script, program.to_str().unwrap()])
        .finish();
    assert_eq!(output, "100\n".repeat(3));
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    let kernels = "select count(*), count(distinct process), count(distinct pid) from activity";
    assert_eq!(daemon.store.row(kernels), json!([300, 3, 1]));
    assert_eq!(rightly_joined(&daemon.store, "true"), 300);
    daemon.store.lost_nothing();
}
