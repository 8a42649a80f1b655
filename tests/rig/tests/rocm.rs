//! Checks the simulated AMD GPUs and the workloads, without the monitor.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use monitor_rig::rocm::{Rocm, Version};
use serde_json::Value;

fn rocm() -> Rocm {
    Rocm::build(Version::chosen()).unwrap()
}

/// The command for a line such as `hip graph 10 2`. A hang ends it after two minutes.
fn workload(line: &str) -> Command {
    let rocm = rocm();
    let mut words = line.split(' ');
    let program = rocm.workload(words.next().unwrap()).unwrap();
    let mut command = Command::new("timeout");
    command
        .arg("120")
        .args(program)
        .args(words)
        .envs(rocm.environment())
        .stdin(Stdio::null());
    command
}

/// Runs a command that must succeed, and returns its lines.
fn lines(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.lines().map(str::to_owned).collect()
}

fn json(command: &mut Command) -> Vec<Value> {
    lines(command)
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn hip_workloads_pass() {
    for case in [
        "stress 8 1000",
        "queued 40000",
        "graph 1000 40",
        "peer 1048576 3",
        "peer 4096 3",
        "events",
        "forever",
        "cooperative",
        "hang 50",
        "launch-loop 1000",
    ] {
        lines(&mut workload(&format!("hip {case}")));
    }
}

#[test]
fn hsa_workloads_pass() {
    for case in [
        "basic",
        "counting",
        "index-calls",
        "reload",
        "churn 20",
        "abandon",
        "reinit",
        "late-header",
    ] {
        lines(&mut workload(&format!("hsa {case}")));
    }
}

#[test]
fn launches_from_a_worker_thread_pass() {
    assert_eq!(
        json(workload("hip stress 2 300").env("AMD_DIRECT_DISPATCH", "0")).len(),
        2
    );
}

#[test]
fn data_moves_without_copy_engines() {
    for line in ["hsa basic", "hip variants", "hip peer 1048576 3"] {
        lines(workload(line).env("HSA_ENABLE_SDMA", "0"));
    }
}

#[test]
fn variants_report_the_spellings_of_the_release() {
    let calls = json(&mut workload("hip variants"));
    let has = |api: &str| calls.iter().any(|call| call["api"] == api);
    assert!(has("hipLaunchKernel") && has("hipExtModuleLaunchKernel") && has("hipMemcpyPeer"));
    assert_eq!(
        has("hipLaunchKernelExC"),
        Version::chosen() >= Version::V7_2
    );
    assert_eq!(calls.iter().filter(|call| call["result"] != 0).count(), 1);
}

#[test]
fn kernels_last_as_long_as_asked() {
    let times = json(workload("hip events").env("SIM_KERNEL_NS", "60000000"));
    assert!(times[0]["ext_ms"].as_f64().unwrap() > 59.0, "{times:?}");
}

#[test]
fn the_counting_tool_sees_signals() {
    assert_eq!(lines(&mut workload("hip steady 1 10")), ["-1"]);
    let counts = json(workload("hip steady 2 10").env("HSA_TOOLS_LIB", rocm().counting_tool()));
    assert!(
        counts.len() == 2 && counts[0].as_i64() > Some(0),
        "{counts:?}"
    );
}

#[test]
fn a_breach_aborts() {
    const SIGABRT: i32 = 6;
    for (case, complaint) in [
        ("index", "the write index moved backwards"),
        ("doorbell", "the doorbell rang"),
        ("kernel", "unknown kernel object"),
        ("packet", "bad packet"),
        ("change", "packet 5 changed"),
    ] {
        let output = workload(&format!("hsa breach-{case}")).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            stderr.contains(&format!("sim: breach: {complaint}")),
            "{case}: {stderr}"
        );
        assert_eq!(output.status.signal(), Some(SIGABRT), "{case}");
    }
}

#[test]
fn the_environment_leaves_other_programs_alone() {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "ls /proc/self/task | wc -l"])
        .envs(rocm().environment());
    assert_eq!(lines(&mut shell), ["1"]);
}
