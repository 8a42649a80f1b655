//! `monitor doctor` passes what works, and names the cause and the remedy of what does not.

use std::process::Command;

use monitor_rig::rocm::{Rocm, Version};
use monitor_rig::vendor::{Cupti, Driver};
use serde_json::Value;

use crate::daemon::{is_launching, scenario};
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{BOTH_PATHS, MONITOR, privileged, sim};
use crate::offline::answer_of;

/// The checks that a run of `doctor` printed.
struct Checks(Vec<Value>);

impl Checks {
    #[track_caller]
    fn of(command: &mut Command) -> Self {
        let answer = answer_of(command.arg("--json"));
        let all: Value =
            serde_json::from_str(&answer.stdout).unwrap_or_else(|_| panic!("{}", answer.stderr));
        let checks = all["checks"].as_array().unwrap().clone();
        assert_eq!(
            answer.status,
            i32::from(checks.iter().any(|check| check["status"] == "fail")),
            "{all:#}"
        );
        for check in &checks {
            let has_remedy = check["remedy"]
                .as_str()
                .is_some_and(|remedy| !remedy.is_empty());
            assert_eq!(
                has_remedy,
                check["status"] == "fail" || check["status"] == "warn",
                "{check}"
            );
        }
        Self(checks)
    }

    /// Asserts that there is a check of that name and status, with `text` in its finding or its
    /// remedy.
    #[track_caller]
    fn has(&self, name: &str, status: &str, text: &str) -> &Self {
        let is_it = |check: &Value| {
            check["name"] == name && check["status"] == status && check.to_string().contains(text)
        };
        assert!(
            self.0.iter().any(is_it),
            "no {name} {status} {text:?} in {:#}",
            Value::from(self.0.clone())
        );
        self
    }
}

/// A `monitor doctor` whose socket and store are in the test's own folder.
fn doctor(wrapper: &[&str], folder: &tempfile::TempDir) -> Command {
    let mut command = Command::new("env");
    command
        .args(wrapper)
        .args([MONITOR, "doctor", "-o"])
        .arg(folder.path().join("store"));
    command.arg("--socket").arg(folder.path().join("socket"));
    command
}

#[test]
fn a_known_kernel_is_followed_to_the_store_with_probes_and_without() {
    if !privileged() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for version in BOTH_PATHS {
        Checks::of(doctor(&[], &folder).env("LD_LIBRARY_PATH", sim(version).library_path()))
            .has("probes", "ok", "µs a call")
            .has("links", "ok", "uprobe_multi")
            .has("return probes", "ok", "survived")
            .has("privileges", "ok", "all users")
            .has("NVIDIA", "ok", &format!("CUDA {version}, and 2 GPUs"))
            .has("CUPTI", "ok", &format!("CUPTI {version}"))
            .has(
                "self-test",
                "ok",
                "100 kernels were timed, joined to their calls and stored, at coverage full",
            )
            .has("daemon", "warn", "none is running");
    }
    let libraries = sim(Cupti::V13_5).library_path();
    Checks::of(
        doctor(&["setpriv", "--bounding-set", "-all"], &folder).env("LD_LIBRARY_PATH", &libraries),
    )
    .has("probes", "warn", "CAP_BPF and CAP_PERFMON")
    .has("self-test", "ok", "at coverage hook");
    Checks::of(
        doctor(&["setpriv", "--bounding-set", "-sys_ptrace"], &folder)
            .arg("--no-launch")
            .env("LD_LIBRARY_PATH", libraries),
    )
    .has("privileges", "warn", "add CAP_SYS_PTRACE")
    .has("CUPTI", "ok", "13.5")
    .has("self-test", "skip", "--no-launch");
    assert_eq!(
        std::fs::read_dir(folder.path()).unwrap().count(),
        0,
        "it leaves nothing behind"
    );
}

#[test]
fn each_fault_of_the_gpus_side_is_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let sim = sim(Cupti::V13_5);
    let with = |name, value| {
        Checks::of(
            doctor(&[], &folder)
                .env("LD_LIBRARY_PATH", sim.library_path())
                .env(name, value),
        )
    };
    with("SIM_DROP_EVERY", "10").has("self-test", "fail", "of 100 kernels, 90 were stored");
    with("SIM_DEVICES", "0")
        .has("NVIDIA", "warn", "no GPU")
        .has("self-test", "warn", "no GPU");
    with("CUDA_INJECTION64_PATH", "/nonexistent/other.so").has(
        "CUPTI",
        "fail",
        "names another tool",
    );
    Checks::of(doctor(&[], &folder).env("LD_LIBRARY_PATH", sim.driver_dir()))
        .has("NVIDIA", "ok", "2 GPUs")
        .has("CUPTI", "fail", "pip install nvidia-cuda-cupti");

    let fatal = monitor_rig::sim::compile(
        &[crate::harness::source("crashing_driver")],
        &["-shared", "-fPIC"],
        "libcuda.so.1",
    )
    .unwrap();
    Checks::of(doctor(&[], &folder).env("LD_LIBRARY_PATH", fatal.with_file_name(""))).has(
        "NVIDIA",
        "fail",
        "ended with",
    );
}

#[test]
fn nvidias_own_driver_without_a_gpu_is_no_crash() {
    let folder = tempfile::tempdir().unwrap();
    Checks::of(doctor(&[], &folder).env("LD_LIBRARY_PATH", Driver::R595.library_dir().unwrap()))
        .has("NVIDIA", "warn", "a driver for CUDA 13.2, but no GPU");
}

#[test]
fn memsets_are_followed_through_the_real_rocm() {
    let folder = tempfile::tempdir().unwrap();
    // ROCm 7.2 runs only on a loader of its own, which the monitor is not started with.
    let rocm = Rocm::build(Version::V6_3).unwrap();
    std::fs::write(folder.path().join("libamdhip64.so.7"), "damaged").unwrap();
    Checks::of(doctor(&[], &folder).env("LD_LIBRARY_PATH", folder.path())).has(
        "AMD",
        "fail",
        "file too short",
    );
    Checks::of(
        doctor(&[], &folder)
            .envs(rocm.environment())
            .env("LD_LIBRARY_PATH", rocm.hip_library().with_file_name("")),
    )
    .has("AMD", "ok", "HIP 6.3, and 2 GPUs")
    .has("ROCm", "ok", "the hook traces with")
    .has("self-test", "ok", "100 memsets");
}

#[test]
fn a_full_disk_a_small_one_and_a_paused_daemon_are_found() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let disk = daemon.folder().join("disk");
    let inside = |script| {
        assert!(
            daemon
                .enter()
                .args(["sh", "-c", script])
                .arg(&disk)
                .status()
                .unwrap()
                .success()
        );
    };
    let checks = || {
        Checks::of(
            daemon
                .enter()
                .args([MONITOR, "doctor", "--socket"])
                .arg(daemon.socket())
                .arg("-o")
                .arg(disk.join("store")),
        )
    };
    inside(r#"mkdir "$0" && mount -t tmpfs -o size=1m tmpfs "$0""#);
    checks()
        .has("daemon", "ok", "it answers")
        .has("disk", "warn", "--max-disk")
        .has("discovery", "warn", "hostPID");
    inside(r#"head -c 1M /dev/zero > "$0/ballast""#);
    assert!(daemon.monitor(&["pause"]).status.success());
    checks()
        .has("daemon", "warn", "monitor resume")
        .has("disk", "fail", "No space left");
}

#[test]
fn a_processs_coverage_is_explained() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::start(&[]);
    let doctor = |pid: &str| {
        let mut command = daemon.enter();
        command
            .args([MONITOR, "doctor", pid, "--socket"])
            .arg(daemon.socket());
        command
    };
    let explain = |job: Job, coverage| {
        let pid =
            daemon.process("the job", |process| is_launching(process, coverage))["pid"].clone();
        let checks = Checks::of(&mut doctor(&pid.to_string()));
        job.finish();
        crate::harness::wait_until("its end", || {
            daemon.snapshot()["processes"]
                .as_array()
                .unwrap()
                .is_empty()
        });
        checks
    };
    let program = sim.workload("scenario").unwrap();
    let with = |variable: &str| {
        daemon.job(
            &sim,
            true,
            &["env", variable, program.to_str().unwrap(), "forever"],
        )
    };

    explain(scenario(&daemon, &sim, true, &["forever"]), "full")
        .has("libraries", "ok", "libcuda.so")
        .has("socket", "ok", "socket")
        .has("coverage", "ok", "full");
    explain(scenario(&daemon, &sim, false, &["forever"]), "probes")
        .has("hook", "fail", "monitor env")
        .has("coverage", "fail", "no device times");
    explain(with("MONITOR_HOOK=off"), "probes").has("hook", "fail", "MONITOR_HOOK=off");
    explain(
        with("CUDA_INJECTION64_PATH=/gone/libmonitor_hook.so"),
        "probes",
    )
    .has("hook", "fail", "mount that file");
    explain(with("MONITOR_SOCKET=/gone/socket"), "probes")
        .has("hook", "ok", "libmonitor_hook")
        .has("socket", "fail", "cannot see");
    explain(
        with(&format!("LD_LIBRARY_PATH={}", sim.driver_dir().display())),
        "probes",
    )
    .has("coverage", "fail", "libcupti");
    Checks::of(&mut doctor("1")).has("libraries", "fail", "launcher");
    answer_of(&mut doctor("99999")).fails_with("there is no process 99999");
}
