//! `monitor run` is transparent: the command's streams, signals, limits and exit status are as they
//! are without it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{MONITOR, Run, plain_workload};

#[test]
fn stdin_stdout_and_the_exit_code_are_the_commands() {
    let mut running = Run::new().start("sh", &["-c", "tr a-z A-Z; echo complaint >&2; exit 42"]);
    running
        .child
        .0
        .stdin
        .as_ref()
        .unwrap()
        .write_all(b"hello\n")
        .unwrap();
    drop(running.child.0.stdin.take());
    let recording = running.finish();
    assert_eq!(
        (recording.status.code(), recording.stdout.as_str()),
        (Some(42), "HELLO\n")
    );
    assert!(
        recording
            .stderr
            .starts_with("complaint\nmonitor: the command exited with status 42"),
        "{}",
        recording.stderr
    );
}

#[test]
fn death_by_a_signal_is_passed_on() {
    for (name, number) in [("KILL", 9), ("SEGV", 11), ("TERM", 15)] {
        let recording = Run::new()
            .start("sh", &["-c", &format!("ulimit -c 0; kill -{name} $$")])
            .finish();
        assert_eq!(
            (recording.status.signal(), recording.status.core_dumped()),
            (Some(number), false)
        );
    }
}

/// What `command` prints when it is started through `wrapper`, with SIGHUP ignored and a low limit
/// on open files.
fn under(wrapper: &[&str], command: &[&str]) -> String {
    let outer = r#"trap '' HUP; ulimit -S -n 300; exec "$@""#;
    let output = Command::new("sh")
        .args(["-c", outer, "sh"])
        .args(wrapper)
        .args(command)
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_command_inherits_nothing_of_the_monitors_own() {
    // The masks of signals 1 to 28: the C library keeps 32 and 33 for itself. They are not read
    // through a shell, which blocks some signals while it forks.
    let signals = [
        "grep",
        "-Po",
        r"^Sig(Blk|Ign):.*\K.{7}$",
        "/proc/self/status",
    ];
    let others = [
        "bash",
        "-c",
        "ulimit -n; ls /proc/$$/fd; echo ${POLARS_MAX_THREADS-unset}",
    ];
    for (command, lines) in [(&signals[..], "\n0"), (&others, "300\n")] {
        let alone = under(&[], command);
        assert!(alone.contains(lines), "{alone}");
        assert_eq!(under(&[MONITOR, "run", "--"], command), alone);
    }
}

#[test]
fn each_signal_reaches_the_command_once_whoever_it_was_sent_to() {
    let mut terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/ptmx")
        .unwrap();
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&terminal);
    let mut run = Run::new();
    // SAFETY: these are system calls on a descriptor that stays open. The peer is left open on
    // purpose.
    unsafe {
        assert_eq!(libc::unlockpt(descriptor), 0);
        run.command.pre_exec(move || {
            libc::setsid();
            libc::ioctl(
                libc::ioctl(descriptor, libc::TIOCGPTPEER, libc::O_RDWR),
                libc::TIOCSCTTY,
                0,
            );
            Ok(())
        });
    }
    let mut running = run.start(plain_workload("signals"), &[]);
    assert_eq!(running.line(), "ready");
    // The monitor starts its signal witness just after the command, which may be ready first.
    let monitor = running.child.0.id();
    crate::harness::eventually("the witness", || {
        let children =
            std::fs::read_to_string(format!("/proc/{monitor}/task/{monitor}/children")).ok()?;
        let is_witness = |pid: &&str| {
            std::fs::read(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.starts_with(b"signal-witness"))
        };
        children.split_whitespace().find(is_witness).map(drop)
    });
    // With the monitor stopped, a wrongly forwarded signal would arrive later, and not merge with
    // the one that the command gets directly.
    running.signal(Signal::STOP);
    terminal.write_all(b"\x03").unwrap();
    assert_eq!(running.line(), "2");
    let group = rustix::process::Pid::from_child(&running.child.0);
    rustix::process::kill_process_group(group, Signal::HUP).unwrap();
    assert_eq!(running.line(), "1");
    running.signal(Signal::CONT);
    for (signal, number) in [
        (Signal::USR1, "10"),
        (Signal::INT, "2"),
        (Signal::TERM, "15"),
    ] {
        running.signal(signal);
        assert_eq!(running.line(), number);
    }
    assert_eq!(running.finish().status.code(), Some(3));
}

#[test]
fn a_command_that_cannot_start_gets_a_cause_a_remedy_and_a_shells_status() {
    let missing = Run::new().start("no-such-command", &[]).finish();
    assert_eq!(missing.status.code(), Some(127));
    missing.says("cannot run no-such-command: no such command; check its spelling and PATH");

    let script = tempfile::NamedTempFile::new().unwrap();
    let forbidden = Run::new().start(script.path(), &[]).finish();
    assert_eq!(forbidden.status.code(), Some(126));
    forbidden.says("permission denied; make it executable");
}

#[test]
fn an_unwritable_folder_is_refused_before_the_command_starts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (folder, cause) in [
        (file.path().join("store"), "Not a directory"),
        ("/proc/store".into(), "No such file"),
    ] {
        let output = Command::new(MONITOR)
            .args(["run", "-o"])
            .arg(&folder)
            .args(["--", "echo", "ran"])
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0));
        assert!(
            message.contains(&format!("cannot write to {}: {cause}", folder.display()))
                && message.contains("give -o a folder"),
            "{message}"
        );
    }
}

#[test]
fn the_hook_is_put_in_a_temporary_folder_and_taken_away() {
    let folder = tempfile::tempdir().unwrap();
    let recording = Run::new()
        .env("TMPDIR", folder.path())
        .record("sh", &["-c", r#"ls "$CUDA_INJECTION64_PATH""#]);
    assert!(
        recording
            .stdout
            .starts_with(folder.path().to_str().unwrap())
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
