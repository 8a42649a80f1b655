//! `~`, spaces and long paths.

use std::fs;
use std::process::Command;

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use super::{daemon_with_file, monitor};
use crate::daemon::is_launching;
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{MONITOR, Run, privileged, sim, wait_until};
use crate::offline::{answer_of, says};

#[test]
fn a_tilde_in_a_flag_or_a_variable_is_the_home_folder() {
    let home = tempfile::tempdir().unwrap();
    let here = tempfile::tempdir().unwrap();
    let at_home = |words: &[&str]| {
        let mut command = monitor(here.path(), words);
        command.env("HOME", home.path());
        command.env("MONITOR_SOCKET", "~/socket").env("TMPDIR", "~");
        answer_of(&mut command).text()
    };
    let flags = ["--output=~/store", "--summary-json=~/summary", "--sysfs=~"];
    let command = [
        "--no-probes",
        "sh",
        "-c",
        r#"echo "$0" "$MONITOR_SOCKET""#,
        "~/x",
    ];
    let printed = at_home(&[&["run"], &flags[..], &command].concat());
    let home_path = home.path().to_str().unwrap();
    // The command's own arguments are left alone.
    assert!(
        printed.starts_with(&format!("~/x {home_path}/monitor-")),
        "{printed}"
    );
    at_home(&["query", "~/store", "select count(*) from gaps"]);
    at_home(&["man", "--output=~/man"]);
    let script = at_home(&["env", "--hook-dir=~/hooks"]);
    says(&script, &[&format!("MONITOR_SOCKET={home_path}/socket\n")]);

    for made in ["store", "summary", "man", "hooks"] {
        assert!(home.path().join(made).exists(), "{made}");
    }
    assert_eq!(fs::read_dir(here.path()).unwrap().count(), 0);
}

#[test]
fn a_tilde_works_in_a_config_file_and_in_the_variables_of_a_job() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::not_yet_started();
    let home = daemon.folder();
    let settings = "output = '~/store'\nsocket = '~/socket'\nlisten = 'off'\nno_probes = true\n";
    fs::write(home.join("monitor.toml"), settings).unwrap();
    let words = [MONITOR, "daemon", "--config=~/monitor.toml"];
    let running = Job::spawn(daemon.enter().args(words).env("HOME", &home));
    wait_until("the daemon", || daemon.monitor(&["dump"]).status.success());

    std::os::unix::fs::symlink(sim.libcupti(), home.join("cupti.so")).unwrap();
    let mut command = daemon.enter();
    command
        .arg(sim.workload("scenario").unwrap())
        .arg("forever")
        .env("HOME", &home)
        .env("LD_LIBRARY_PATH", sim.driver_dir())
        .env("CUDA_INJECTION64_PATH", home.join("libmonitor_hook.so"))
        .env("MONITOR_SOCKET", daemon.socket())
        .env("MONITOR_CUPTI", "~/cupti.so");
    let job = Job::spawn(&mut command);
    daemon.process("device work", |process| is_launching(process, "hook"));
    job.finish();
    running.signal(Signal::TERM);
    running.finish();
    assert!(home.join("store/activity").is_dir());
}

#[test]
fn a_path_that_cannot_be_expanded_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut homeless = monitor(folder.path(), &["man", "--output=~/man"]);
    answer_of(homeless.env("HOME", folder.path().join("gone")))
        .fails_with("home folder, but there is none");
    for start in ["~alice", "$HOME", "${HOME}"] {
        daemon_with_file(folder.path(), format!("output = '{start}/store'"))
            .fails_with(&format!("\"output\": {start} is not expanded"));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    answer_of(&mut monitor(folder.path(), &["man", "--output=./~alice"])).text();
    answer_of(&mut monitor(
        folder.path(),
        &["man", "--output=~alice/more"],
    ))
    .text();
    assert!(folder.path().join("~alice/more").is_dir());
}

#[test]
fn a_hook_in_a_folder_with_a_space_reports_unless_it_must_be_preloaded() {
    let folder = tempfile::tempdir().unwrap();
    answer_of(&mut monitor(
        folder.path(),
        &["env", "--amd", "--hook-dir", "a b"],
    ))
    .fails_with("the path has a space, which a list such as LD_PRELOAD");
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::start(&["--overhead-budget=off"]);
    let script = r#"eval "$("$0" env --socket "$1" --hook-dir "$2")"; exec "$3" forever"#;
    let mut command = daemon.enter();
    command
        .args(["sh", "-c", script, MONITOR])
        .args([daemon.socket(), folder.path().join("a b:c")])
        .arg(sim.workload("scenario").unwrap())
        .env("LD_LIBRARY_PATH", sim.library_path());
    let job = Job::spawn(&mut command);
    daemon.process("both sources", |process| is_launching(process, "full"));
    job.finish();
}

/// A path of that many bytes in a folder.
fn path_of_length(folder: &std::path::Path, bytes: usize) -> String {
    format!("{:s<bytes$}", format!("{}/", folder.display()))
}

#[test]
fn every_command_refuses_a_socket_path_that_is_too_long() {
    let folder = tempfile::tempdir().unwrap();
    for (words, limit) in [
        (&["daemon", "--no-probes", "--listen=off"][..], 99),
        (&["top", "--once"], 99),
        (&["dump"], 99),
        (&["pause"], 99),
        (&["resume"], 99),
        (&["doctor"], 99),
        (&["env"], 108),
        (&["record", "--no-probes", "--pid=0"], 108),
    ] {
        let socket = path_of_length(folder.path(), limit + 1);
        let cause = format!(
            "too long for a socket: it has {} bytes, and the limit is {limit}",
            limit + 1
        );
        answer_of(monitor(folder.path(), words).args(["--socket", &socket])).fails_with(&cause);
        answer_of(monitor(folder.path(), words).env("MONITOR_SOCKET", &socket)).fails_with(&cause);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    let deep = path_of_length(folder.path(), 105);
    fs::create_dir(&deep).unwrap();
    answer_of(&mut monitor(deep.as_ref(), &["env", "--socket=socket"]))
        .fails_with("it has 112 bytes");
    let socket = path_of_length(folder.path(), 108);
    let answer = answer_of(&mut monitor(folder.path(), &["env", "--socket", &socket]));
    says(&answer.stderr, &["the daemon cannot"]);
    says(&answer.text(), &[&socket]);
}

#[test]
fn the_longest_socket_path_works() {
    if !privileged() {
        return;
    }
    let mut daemon = Daemon::not_yet_started();
    let socket = path_of_length(&daemon.folder(), 99);
    daemon.launch(&["--no-probes", "--socket", &socket]);
    answer_of(Command::new(MONITOR).args(["dump", "--socket", &socket])).text();
}

#[test]
fn a_long_tmpdir_stops_neither_run_nor_top() {
    let folder = tempfile::tempdir().unwrap();
    let deep = path_of_length(folder.path(), 200);
    fs::create_dir(&deep).unwrap();
    let run = Run::new().env("TMPDIR", &deep);
    let recording = run.workload(&sim(Cupti::V13_5), "stress", &["1", "10"]);
    assert_eq!(recording.row("select count(*) from activity"), json!([10]));

    if privileged() {
        // With a socket that it cannot make, `top` collects through one in a temporary folder.
        let words = [
            MONITOR,
            "top",
            "--once",
            "--json",
            "--socket=/proc/none/socket",
        ];
        let namespace = Daemon::not_yet_started();
        let snapshot = answer_of(namespace.enter().args(words).env("TMPDIR", &deep)).json();
        assert_eq!(snapshot["processes"], json!([]));
    }
}
