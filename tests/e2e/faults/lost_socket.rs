//! The socket, or its whole folder, is removed under a running monitor.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use super::remove_folder;
use crate::daemon::{is_launching, refusal, scenario};
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{MONITOR, Run, privileged, sim, wait_until};

/// A daemon that has yet to start, and the folder that has only its socket's files.
fn with_own_folder() -> (Daemon, PathBuf) {
    let mut daemon = Daemon::not_yet_started();
    daemon.socket_name = "run/socket";
    let folder = daemon.folder().join("run");
    fs::create_dir(&folder).unwrap();
    (daemon, folder)
}

/// The mode and group of a folder and of all that is in it.
fn permissions(folder: &Path) -> Option<BTreeMap<OsString, (u32, u32)>> {
    let mut names = vec![OsString::from(".")];
    for entry in fs::read_dir(folder).ok()? {
        names.push(entry.ok()?.file_name());
    }
    let mut all = BTreeMap::new();
    for name in names {
        let file = folder.join(&name).symlink_metadata().ok()?;
        all.insert(name, (file.mode(), file.gid()));
    }
    Some(all)
}

fn await_health(daemon: &Daemon, status: &str, text: &str) {
    wait_until(text, || {
        let (head, body) = daemon.get("/health");
        head.contains(status) && body.contains(text)
    });
}

#[test]
fn whatever_is_removed_of_the_socket_s_folder_comes_back_as_it_was() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let (mut daemon, folder) = with_own_folder();
    chown(&folder, None, Some(4321)).unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o750)).unwrap();
    daemon.launch(&[]);
    let before = permissions(&folder).unwrap();
    // The folder, two sockets, the lock, the hook and the link to it.
    assert_eq!(before.len(), 6, "{before:?}");
    for name in before.keys() {
        if name == "." {
            remove_folder(&folder);
        } else {
            fs::remove_file(folder.join(name)).unwrap();
        }
        wait_until(&format!("{} to come back", name.display()), || {
            permissions(&folder).as_ref() == Some(&before)
        });
    }
    let job = scenario(&daemon, &sim, true, &["forever"]);
    daemon.process("the job", |process| is_launching(process, "full"));
    job.finish();
    assert_eq!(daemon.get("/health").1, "ok\n");
    let message = refusal(&daemon.monitor(&["daemon", "--listen", "off"]));
    assert!(message.contains("another monitor (pid "), "{message}");

    // A paused daemon has only its control socket, and needs that to be resumed.
    assert!(daemon.monitor(&["pause"]).status.success());
    remove_folder(&folder);
    await_health(&daemon, "200", "paused");
    assert!(daemon.monitor(&["resume"]).status.success());
    assert_eq!(permissions(&folder), Some(before));
}

#[test]
fn a_daemon_that_cannot_listen_is_unhealthy_and_takes_no_other_s_socket() {
    if !privileged() {
        return;
    }
    let (mut daemon, folder) = with_own_folder();
    daemon.launch(&["--host", "first"]);
    let while_stopped = |daemon: &Daemon, change: &mut dyn FnMut()| {
        daemon.signal(Signal::STOP);
        remove_folder(&folder);
        change();
        daemon.signal(Signal::CONT);
    };
    while_stopped(&daemon, &mut || fs::write(&folder, "in the way").unwrap());
    await_health(&daemon, "503", "is not a folder");
    fs::remove_file(&folder).unwrap();
    await_health(&daemon, "200", "ok");
    assert_eq!(daemon.snapshot()["host"], "first");

    let displace = |daemon: &Daemon| {
        let mut second = None;
        while_stopped(daemon, &mut || {
            let mut command = daemon.enter();
            command
                .args([MONITOR, "daemon", "--listen", "off", "--host", "second"])
                .args(["--no-probes", "--socket"])
                .arg(daemon.socket());
            second = Some(Job::spawn(&mut command));
            wait_until("its socket", || folder.join("socket.control").exists());
        });
        await_health(daemon, "503", "another monitor (pid ");
        assert_eq!(daemon.snapshot()["host"], "second");
        second
    };
    // It is killed, and so leaves its sockets behind.
    drop(displace(&daemon));
    await_health(&daemon, "200", "ok");
    assert_eq!(daemon.snapshot()["host"], "first");

    let _second = displace(&daemon);
    assert!(daemon.stop(Signal::TERM));
    assert!(daemon.socket().exists());
    assert_eq!(daemon.snapshot()["host"], "second");
}

#[test]
fn a_daemon_ends_if_only_its_service_can_make_the_folder_again() {
    if !privileged() {
        return;
    }
    for variable in ["RUNTIME_DIRECTORY", "STATE_DIRECTORY"] {
        let (mut daemon, mut folder) = with_own_folder();
        if variable == "STATE_DIRECTORY" {
            folder = daemon.store.path();
        }
        daemon.environment = vec![(variable, folder.clone().into())];
        daemon.launch(&[]);
        // As under the unit's `ProtectSystem`, the folder above it cannot be written.
        let script = r#"mount -t tmpfs -o ro tmpfs "$0""#;
        let mut mount = daemon.enter();
        mount
            .args(["sh", "-c", script])
            .arg(folder.parent().unwrap());
        assert!(mount.status().unwrap().success());
        assert_eq!(daemon.await_end(), Some(2));
        let log = daemon.log();
        assert!(log.contains("(os error 30); the daemon ends"), "{log}");
    }
}

#[test]
fn run_makes_its_folder_again_for_processes_that_start_later() {
    let sim = sim(Cupti::V13_5);
    let program = sim.workload("stress").unwrap();
    let script = r#"echo "$MONITOR_SOCKET"; read go; exec "$0" 1 100"#;
    let mut running = Run::new()
        .on(&sim)
        .start("sh", &["-c", script, program.to_str().unwrap()]);
    let socket = PathBuf::from(running.line());
    let folder = socket.parent().unwrap();
    let before = permissions(folder).unwrap();
    remove_folder(folder);
    wait_until("the folder", || {
        permissions(folder).as_ref() == Some(&before)
    });
    let recording = running.finish();
    assert_eq!(
        recording.row("select count(duration_ns) from activity"),
        json!([100])
    );
    assert!(!folder.exists());
}
