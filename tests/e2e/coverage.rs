//! Each level of coverage works, and a lower one says why.

use std::fs;

use monitor_rig::vendor::Cupti;
use serde_json::json;

use crate::harness::{Recording, Run, privileged, sim};

const REASON: &str = "select arg_max(coverage_reason, time_ns) from processes";

fn has_only_calls(recording: &Recording, launches: i64, reason: &str) {
    assert_eq!(recording.coverage(), json!(["probes"]));
    let counts = recording.row(
        "select count(*), (select count(*) from activity) from calls where category = 'launch'",
    );
    assert_eq!(counts, json!([launches, 0]));
    assert!(
        recording.row(REASON)[0].as_str().unwrap().contains(reason),
        "{}",
        recording.row(REASON)
    );
    recording.says(reason);
}

#[test]
fn without_privilege_the_hook_gives_all_device_work() {
    let as_root = rustix::process::geteuid().is_root();
    let run = Run::under(if as_root {
        &["setpriv", "--bounding-set", "-all"]
    } else {
        &[]
    });
    let recording = run.workload(&sim(Cupti::V13_5), "stress", &["4", "500"]);
    assert_eq!(recording.coverage(), json!(["hook"]));
    assert_eq!(recording.count("select count(*) from activity join calls c using (process, correlation_id) where c.source = 'hook'"), 2000);
    recording.says("run as root or with CAP_BPF and CAP_PERFMON");
}

#[test]
fn cap_bpf_and_cap_perfmon_are_enough() {
    if privileged() {
        let run = Run::under(&["setpriv", "--bounding-set", "-all,+bpf,+perfmon"]);
        let recording = run.workload(&sim(Cupti::V13_5), "stress", &["1", "100"]);
        assert_eq!(recording.coverage(), json!(["full"]));
        assert_eq!(
            recording.count("select count(*) from activity where correlation_id >> 62 = 0"),
            100
        );
    }
}

#[test]
fn a_late_dlopen_from_a_venv_in_a_grandchild_is_probed_without_the_hook() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let venv = tempfile::tempdir().unwrap();
    let folder = venv
        .path()
        .join("my venv/lib/python3.11/site-packages/nvidia/lib");
    fs::create_dir_all(&folder).unwrap();
    fs::copy(sim.libcuda(), folder.join("libcuda.so.1")).unwrap();
    let workload = sim.workload("late-dlopen").unwrap();
    for (flags, ends) in [
        (&["--links", "multi"][..], 0),
        (&["--links", "perf", "--call-times"], 500),
    ] {
        let script = r#"env -u CUDA_INJECTION64_PATH sh -c '"$0" 500 probed; true' "$0"; true"#;
        let recording = Run::new()
            .flags(flags)
            .env("LD_LIBRARY_PATH", &folder)
            .record("sh", &["-c", script, workload.to_str().unwrap()]);
        has_only_calls(&recording, 500, "has lost CUDA_INJECTION64_PATH");
        assert_eq!(
            recording.count("select count(end_ns) from calls where category = 'launch'"),
            ends
        );
        let others = recording.rows(
            "select api, bytes, result from calls where category in ('memory', 'sync') order by start_ns",
        );
        assert_eq!(
            others.as_array().unwrap()[0],
            json!(["cuMemAlloc_v2", 4096, 0])
        );
        assert_eq!(others.as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_missing_libcupti_is_named_with_its_remedy() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let run = || {
        Run::new()
            .env("LD_LIBRARY_PATH", sim.driver_dir())
            .env("CUDA_HOME", "/nowhere")
    };
    let stress = sim.workload("stress").unwrap();
    let recording = run().record(&stress, &["1", "100"]);
    has_only_calls(
        &recording,
        100,
        "libcupti.so.13 was not found; install it (`pip install nvidia-cuda-cupti`",
    );

    let recording = run()
        .flags(&["--cupti", sim.libcupti().to_str().unwrap()])
        .record(&stress, &["1", "100"]);
    assert_eq!(recording.coverage(), json!(["full"]));
}

#[test]
fn libcupti_is_found_in_the_wheel_beside_the_programs_runtime() {
    let sim = sim(Cupti::V12_8);
    let venv = tempfile::tempdir().unwrap();
    let packages = venv.path().join("site-packages/nvidia");
    for (wheel, library) in [
        ("cuda_runtime", sim.libcudart()),
        ("cuda_cupti", sim.libcupti()),
    ] {
        fs::create_dir_all(packages.join(wheel).join("lib")).unwrap();
        fs::copy(
            &library,
            packages
                .join(wheel)
                .join("lib")
                .join(library.file_name().unwrap()),
        )
        .unwrap();
    }
    let path = std::env::join_paths([sim.driver_dir(), packages.join("cuda_runtime/lib")]).unwrap();
    let recording = Run::new()
        .env("LD_LIBRARY_PATH", path)
        .record(sim.workload("graph").unwrap(), &["2", "3", "runtime"]);
    assert_eq!(
        recording.row(
            "select count(*), (select any_value(library_version) from processes) from activity"
        ),
        json!([6, "CUPTI 12.8"])
    );
}

#[test]
fn the_hook_yields_to_another_profiler() {
    if !privileged() {
        return;
    }
    for version in crate::harness::BOTH_PATHS {
        has_only_calls(
            &Run::new().workload(&sim(version), "scenario", &["subscriber-first"]),
            10,
            "holds CUPTI",
        );
    }
}

#[test]
fn the_hook_stays_out_when_told_and_replaces_no_other_tool() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    for (run, reason) in [
        (Run::new().flags(&["--no-hook"]), "--no-hook was given"),
        (
            Run::new().env("MONITOR_HOOK", "off"),
            "MONITOR_HOOK=off is set",
        ),
        (
            Run::new().env("CUDA_INJECTION64_PATH", "/opt/other.so"),
            "names another tool (/opt/other.so)",
        ),
    ] {
        has_only_calls(
            &run.workload(&sim, "late-dlopen", &["10", "probed"]),
            10,
            reason,
        );
    }
    let seen = Run::new()
        .env("CUDA_INJECTION64_PATH", "/opt/other.so")
        .record("printenv", &["CUDA_INJECTION64_PATH"]);
    assert_eq!(seen.stdout, "/opt/other.so\n");
}

#[test]
fn a_failure_of_cupti_is_the_reason() {
    if !privileged() {
        return;
    }
    let recording = Run::new()
        .env("SIM_FAIL", "cuptiActivityEnable_v2:14")
        .workload(&sim(Cupti::V13_5), "stress", &["1", "10"]);
    has_only_calls(
        &recording,
        10,
        "cuptiActivityEnable_v2 failed with CUPTI_ERROR_NOT_COMPATIBLE (14)",
    );

    let recording = Run::new().env("SIM_FATAL_AFTER", "50").workload(
        &sim(Cupti::V13_5),
        "stress",
        &["1", "100"],
    );
    assert_eq!(recording.coverage(), json!(["probes"]));
    assert_eq!(
        recording.count("select count(*) from calls where category = 'launch'"),
        100
    );
    recording.says("CUPTI stopped after a fatal error");
    recording.says("an unknown number (vendor: records may have been dropped)");
}
