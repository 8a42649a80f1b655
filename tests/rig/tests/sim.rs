//! Checks the simulation itself, with a CUPTI client that shares nothing with the hook.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use monitor_rig::kineto::{Kind, Trace};
use monitor_rig::sim::{self, Sim, Submitted};
use monitor_rig::vendor::{Cupti, Driver};
use serde_json::Value;

// The client reports counts under CUPTI's numbers for the kinds.
const COPIES: &str = "1";
const MEMSETS: &str = "2";
const KERNELS: &str = "10";
const PEER_COPIES: &str = "22";

fn source(name: &str) -> [PathBuf; 1] {
    [monitor_rig::workspace().join("tests/rig/tests").join(name)]
}

/// A command for `program` with the client injected.
fn traced(sim: &Sim, program: &Path) -> Command {
    let flags = [Path::new("-shared"), Path::new("-fPIC"), &sim.libcupti()];
    let client = sim.compile(&source("client.c"), &flags, "client.so");
    let mut command = Command::new(program);
    command
        .env("LD_LIBRARY_PATH", sim.library_path())
        .env("CUDA_INJECTION64_PATH", client.unwrap());
    command
}

fn workload(version: Cupti, line: &str) -> Command {
    let sim = Sim::build(version).unwrap();
    let mut words = line.split(' ');
    let mut command = traced(&sim, &sim.workload(words.next().unwrap()).unwrap());
    command.args(words);
    command
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {complaint}");
    String::from_utf8(output.stdout).unwrap()
}

/// The program's JSON lines, and the client's totals.
fn run(command: &mut Command) -> (Vec<Value>, HashMap<String, u64>) {
    let text = stdout(command);
    let parsed = text.lines().map(serde_json::from_str::<Value>);
    let mut lines: Vec<_> = parsed.filter_map(Result::ok).collect();
    let totals = lines.pop().unwrap()["totals"].take();
    (lines, serde_json::from_value(totals).unwrap())
}

#[test]
fn every_version_gives_every_kind() {
    for version in Cupti::ALL {
        let mut command = workload(version, "kinds");
        let newest = run(&mut command).1;
        let classic = run(command.env("CLIENT_CLASSIC", "1")).1;
        for totals in [newest, classic] {
            let once = [COPIES, MEMSETS, KERNELS, PEER_COPIES, "5", "36", "39"];
            assert_eq!(once.map(|kind| totals[kind]), [1; 7], "{version}");
            assert_eq!([totals["20"], totals["38"]], [4, 4], "{version}");
            assert!(totals["4"] > 0 && totals["17"] > 0, "{version}");
            let host_nodes = totals.get("56").copied().unwrap_or(0);
            assert_eq!(host_nodes, u64::from(version >= Cupti::V13_1), "{version}");
            assert_eq!(totals["kernel_ns"], 1_000, "{version}");
        }
    }
}

#[test]
fn launches_keep_their_ids_across_threads_and_a_wrap() {
    for version in [Cupti::V12_0, Cupti::V13_5] {
        let mut command = workload(version, "stress 8 20000");
        let (threads, totals) = run(command.env("SIM_FIRST_CORRELATION_ID", "4294960000"));
        assert_eq!(threads.len(), 8);
        assert_eq!(totals[KERNELS], 160_000);
        assert_eq!(totals["grid_x_sum"], 8 * 20_000 * 20_001 / 2);
        assert_eq!(totals["kernel_id_sum"], totals["launch_id_sum"]);
    }
}

#[test]
fn graphs_run_their_nodes_on_replay_only() {
    for line in ["graph 7 11", "graph 7 11 runtime"] {
        let totals = run(&mut workload(Cupti::V13_5, line)).1;
        assert_eq!([totals[KERNELS], totals["captured_nodes"]], [77, 7]);
    }
}

#[test]
fn variants_make_the_records_they_announce_and_start_with_push() {
    let exports = sim::compile(&source("exports.c"), &["-ldl"], "exports").unwrap();
    let sim = Sim::build(Cupti::V13_5).unwrap();
    let mut linked_in = traced(&sim, &sim.workload_static_runtime("variants").unwrap());
    linked_in.arg("runtime");

    for (mut command, library) in [
        (workload(Cupti::V13_5, "variants"), sim.libcuda()),
        (workload(Cupti::V13_5, "variants runtime"), sim.libcudart()),
        (linked_in, sim.libcudart()),
    ] {
        let (calls, totals) = run(&mut command);
        let announced: u64 = calls.iter().filter_map(|c| c["records"].as_u64()).sum();
        let made = [KERNELS, COPIES, PEER_COPIES, MEMSETS].map(|kind| totals[kind]);
        assert_eq!(announced, made.iter().sum::<u64>());
        assert_eq!(calls.iter().filter(|call| call["result"] != 0).count(), 1);

        let mut check = Command::new(&exports);
        check.env("LD_LIBRARY_PATH", sim.library_path());
        check.arg("first-bytes").arg(library);
        check.args(calls.iter().filter_map(|call| call["api"].as_str()));
        assert_eq!(stdout(&mut check), "");
    }
}

#[test]
fn the_driver_counts_what_cupti_reports() {
    for line in ["variants", "variants runtime", "graph 7 11"] {
        let folder = tempfile::tempdir().unwrap();
        let totals = run(workload(Cupti::V13_5, line).env("SIM_COUNTS", folder.path())).1;
        let reported = Submitted {
            kernels: totals[KERNELS],
            copies: totals[COPIES] + totals[PEER_COPIES],
            memsets: totals[MEMSETS],
        };
        let counts: Vec<_> = sim::submitted(&folder).unwrap().into_values().collect();
        assert_eq!(counts, [reported], "{line}");
    }
}

#[test]
fn callback_names_are_those_of_the_real_library() {
    let exports = sim::compile(&source("exports.c"), &["-ldl"], "exports").unwrap();
    let driver = Driver::R595.library_dir().unwrap();
    let names = |library: PathBuf| -> BTreeSet<String> {
        let mut command = Command::new(&exports);
        command.env("LD_LIBRARY_PATH", &driver);
        let text = stdout(command.arg("names").arg(library));
        text.lines().map(String::from).collect()
    };
    for version in [Cupti::V12_0, Cupti::V13_5] {
        let simulated = names(Sim::build(version).unwrap().libcupti());
        let real = names(version.library().unwrap());
        let differences: Vec<_> = simulated.symmetric_difference(&real).collect();
        assert!(differences.is_empty(), "{version}: {differences:?}");
    }
}

#[test]
fn a_running_kernel_holds_its_buffer_until_a_forced_flush() {
    for version in [Cupti::V12_0, Cupti::V13_5] {
        let totals = run(&mut workload(version, "scenario exit return")).1;
        let seen = ["before_force", KERNELS, "unfinished"].map(|name| totals[name]);
        assert_eq!(seen, [0, 11, 1]);
    }
}

#[test]
fn scenarios_make_their_kernels() {
    for (line, kernels) in [
        ("scenario threads 50", 50),
        ("scenario exec", 10),
        ("scenario names", 7),
        ("scenario bad-times", 5),
        ("scenario forever", 1),
        ("late-dlopen 9", 9),
    ] {
        let totals = run(&mut workload(Cupti::V13_5, line)).1;
        assert_eq!(totals[KERNELS], kernels, "{line}");
    }
    let (short, totals) = run(&mut workload(Cupti::V13_5, "scenario long-kernel 50"));
    let short = short[0].as_u64().unwrap();
    assert_eq!(totals["kernel_ns"], 50_000_000 + short * 1_000);
}

#[test]
fn faults_can_be_switched_on() {
    let stress = || workload(Cupti::V13_5, "stress 1 1000");
    let records = |totals: &HashMap<String, u64>| -> u64 {
        // Environment records are left out because their number depends on the time taken.
        ["4", KERNELS, "17", "38"].map(|k| totals[k]).iter().sum()
    };
    let whole = run(&mut stress()).1;
    let lossy = run(stress().env("SIM_DROP_EVERY", "10")).1;
    assert!(lossy["dropped"] >= records(&whole) / 10);
    assert!(records(&lossy) < records(&whole));

    assert_eq!(run(stress().env("SIM_FATAL_AFTER", "25")).1[KERNELS], 25);

    let output = stress().env("SIM_FAIL", "cuptiSubscribe_v2:15").output();
    assert!(output.unwrap().stderr.ends_with(b"gave 15\n"));
}

#[test]
fn breaches_abort() {
    for (version, rule, complaint) in [
        (Cupti::V12_0, "finalize", "cuptiFinalize"),
        (Cupti::V12_0, "early-force", "forced flush"),
        (Cupti::V12_0, "serial-kernels", "serialises"),
        (Cupti::V12_0, "late-setting", "after a kind"),
        (Cupti::V12_0, "misaligned", "not aligned"),
        (Cupti::V12_0, "flush-in-callback", "flush from"),
        (Cupti::V13_5, "outstanding", "outstanding"),
        (Cupti::V13_5, "late-setting", "this process uses v2"),
        (Cupti::V13_5, "kind-not-first", "not KIND"),
        (Cupti::V13_5, "struct-size", "structSize"),
        (Cupti::V13_3, "new-field", "no field 47"),
    ] {
        let mut command = workload(version, "stress 2 100");
        assert_breach(command.env("CLIENT_BREACH", rule), complaint);
    }

    // The client's exit handler flushes in the child too.
    let output = workload(Cupti::V13_5, "scenario fork 1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("in a forked child"));
}

fn assert_breach(command: &mut Command, complaint: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let output = command.current_dir(&scratch).output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(text.starts_with("sim: breach: "), "{complaint}: {text}");
    assert!(text.contains(complaint), "{complaint}: {text}");
    assert_eq!(output.status.signal(), Some(6));
}

#[test]
fn recorded_traces_are_read_and_replayed_exactly() {
    let data = monitor_rig::test_data().map(|data| data.join("nvidia"));
    let Some(data) = data.filter(|data| data.exists()) else {
        return monitor_rig::skip(
            "recorded_traces_are_read_and_replayed_exactly",
            "no recorded traces; set MONITOR_TEST_DATA",
        );
    };
    // Kernels, copies, memsets, kernel time and bytes copied; then calls and unmatched records.
    for (name, work, calls, unmatched) in [
        ("alexnet", [79, 16, 3, 10_692_000, 244_403_360], 361, 0),
        ("event-sync", [3, 0, 3, 369_000, 0], 39, 0),
        (
            "graphs",
            [6_080, 1_390, 277, 401_445_000, 16_890_869_512],
            33_924,
            872,
        ),
        ("triton", [1, 0, 0, 1_760, 0], 2, 0),
    ] {
        let trace = Trace::read(data.join(format!("kineto-a100-{name}.json.gz"))).unwrap();
        let of = |kind| trace.records.iter().filter(move |r| r.kind == kind);
        let read = [
            of(Kind::Kernel).count() as u64,
            of(Kind::Copy).count() as u64,
            of(Kind::Memset).count() as u64,
            of(Kind::Kernel).map(|record| record.duration_ns).sum(),
            of(Kind::Copy).map(|record| record.bytes).sum(),
        ];
        assert_eq!(read, work, "{name}");
        assert_eq!(trace.calls.len(), calls, "{name}");
        assert_eq!(trace.unmatched().len(), unmatched, "{name}");

        let script = tempfile::NamedTempFile::new().unwrap();
        trace.write_script(&script).unwrap();
        let name_bytes: usize = of(Kind::Kernel).map(|record| record.name.len()).sum();
        // Paced, alexnet would take 43 s.
        for (version, fast) in [(Cupti::V12_0, true), (Cupti::V13_5, name == "alexnet")] {
            let mut command = workload(version, "replay");
            command.arg(script.path());
            if fast {
                command.arg("--fast");
            }
            let totals = run(&mut command).1;
            let replayed = [KERNELS, COPIES, MEMSETS, "kernel_ns", "bytes_copied"];
            assert_eq!(replayed.map(|total| totals[total]), work, "{name}");
            assert_eq!(totals["name_bytes"], name_bytes as u64, "{name}");
        }
    }
}

#[test]
fn the_demo_runs_on_the_simulation() {
    let sim = Sim::build(Cupti::V13_5).unwrap();
    let demo = monitor_rig::demo().unwrap();
    let with = |line: &str| run(traced(&sim, &demo).args(line.split(' ')));

    assert_eq!(with("--steps 30").1[KERNELS], 120);
    assert_eq!(with("--graph 5 7").1[KERNELS], 35);
    assert_eq!(with("--launch-loop 100").0[0]["calls"], 100);
    assert!(with("--long-kernel 20").1["kernel_ns"] > 20_000_000);

    let (timed, totals) = with("--event-times");
    let by_events: u64 = timed.iter().filter_map(|l| l["event_ns"].as_u64()).sum();
    assert_eq!(timed.len() as u64, totals[KERNELS]);
    assert!(by_events >= totals["kernel_ns"]);
}

#[test]
fn duckdb_reads_a_store_exactly() {
    let store = tempfile::tempdir().unwrap();
    let folder = store.path().join("kernels/date=2025-01-01/host=a");
    std::fs::create_dir_all(&folder).unwrap();
    let write = format!(
        "COPY (SELECT 4611686018427387905 AS id FROM range(3)) TO '{}/0.parquet'",
        folder.display()
    );
    monitor_rig::duckdb::query(&store, &write).unwrap();

    let sql = "SELECT host, sum(id) AS total FROM kernels GROUP BY host";
    let rows = monitor_rig::duckdb::query(&store, sql).unwrap();
    assert_eq!(rows[0][1], 3 * 4_611_686_018_427_387_905_u64);
    assert_eq!(rows[0][0], "a");
}
