//! Programs on real XRT, whose runs do nothing.

use std::fs;
use std::path::Path;

use monitor_core::aie::words;
use serde_json::{Value, json};

use super::data;
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{Recording, Run, eventually, privileged};
use crate::offline::ask;
use crate::prometheus;

fn record(run: Run, data: &Path, words: &[&str]) -> Recording {
    let (program, environment) = monitor_rig::xrt::workload().unwrap();
    let mut run = run.flags(&["--flush-interval", "200ms"]);
    run.command.envs(environment);
    let running = run.start(
        program,
        &[
            &[data.join("noop_xclbin/noop.xclbin").to_str().unwrap()],
            words,
        ]
        .concat(),
    );
    // An NPU program has no hook to hold it until its probes are attached, so the test waits.
    eventually("the probes", || {
        monitor_rig::duckdb::query(running.store.path(), "from processes")
            .ok()?
            .pop()
    });
    let recording = running.finish();
    assert!(recording.status.success(), "{}", recording.stderr);
    recording
}

#[test]
fn a_thousand_runs_give_a_thousand_rows_and_an_exception_is_still_caught() {
    let Some(data) = data() else { return };
    if !privileged() {
        return;
    }
    let calls = "select api, count(*), count(end_ns), count(error), max(bytes) from calls group by all order by all";
    for links in ["multi", "perf"] {
        let recording = record(
            Run::new().flags(&["--call-times", "--links", links]),
            &data,
            &["cpp", "1000"],
        );
        assert_eq!(recording.stdout, "caught\n");
        assert_eq!(
            recording.rows(calls),
            json!([
                ["xrt::bo::sync", 2003, 0, 0, 262_144],
                ["xrt::run::start", 1000, 0, 0, null],
                ["xrt::run::wait", 1000, 1000, 0, null]
            ])
        );
        assert_eq!(
            recording.count("select count(*) from waits where time_ns - start_ns > 1e9"),
            0
        );
        recording.lost_nothing();
    }
    assert_eq!(
        record(Run::new(), &data, &["c", "1000"]).rows(calls),
        json!([
            ["xrtBOSync", 1000, 1000, 0, 131_072],
            ["xrtRunStart", 1000, 0, 0, null],
            ["xrtRunWait", 1000, 1000, 0, null]
        ])
    );
}

/// Writes the words to a binary file, and returns its path as text.
fn save(path: &Path, words: &[u32]) -> String {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    fs::write(path, bytes).unwrap();
    path.to_str().unwrap().to_owned()
}

#[test]
fn a_trace_behind_an_output_is_collected_after_each_run() {
    let Some(data) = data() else { return };
    if !privileged() {
        return;
    }
    let text = data.join("parse_trace_test1/trace.txt");
    let folder = tempfile::tempdir().unwrap();
    let trace = save(
        &folder.path().join("trace"),
        &words::parse(&fs::read(&text).unwrap()).unwrap(),
    );
    let design = save(
        &folder.path().join("insts"),
        &[
            0x0603_0100,
            0x0104,
            1,
            40,
            1,
            0,
            0x23_40e0,
            24,
            0x4b25_2221,
            0x1a2d_2c4f,
        ],
    );
    let tile = &ask("aie", &text, &["--design", &design, "--format", "json"]).json()["tiles"][0];
    let per_event = |runs: i64, name: fn(&Value) -> Value| -> Value {
        let events = tile["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["count"] != 0);
        events
            .map(|event| json!([name(event), runs, runs * event["cycles"].as_i64().unwrap()]))
            .collect()
    };
    let stored = "select any_value(event), count(distinct trace), sum(end_cycle - start_cycle) from aie_events group by slot order by slot";

    let recording = record(
        Run::new().flags(&["--aie-trace"]),
        &data,
        &["cpp", "100", &trace, &design],
    );
    assert_eq!(
        (&*recording.stdout, recording.rows(stored)),
        ("caught\n", per_event(100, |event| event["event"].clone()))
    );
    recording.says("100 NPU traces collected");
    recording.says("4 kernel invocations: first 72");
    let plain = record(
        Run::new().flags(&["--aie-trace"]),
        &data,
        &["c", "3", &trace],
    );
    assert_eq!(
        plain.rows(stored),
        per_event(3, |event| format!("slot {}", event["slot"]).into())
    );
    record(Run::new().flags(&["--aie-trace"]), &data, &["cpp", "3"]).says("no NPU trace was found");
}

#[test]
fn runs_and_their_latency_reach_top_and_prometheus() {
    let Some(data) = data() else { return };
    if !prometheus::can_run() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let (program, environment) = monitor_rig::xrt::workload().unwrap();
    let settings = daemon.folder().join("xrt.ini");
    fs::write(&settings, "[Runtime]\nnoop_completion_delay_us=2000\n").unwrap();
    let mut command = daemon.enter_job(false);
    command
        .arg(program)
        .arg(data.join("noop_xclbin/noop.xclbin"))
        .args(["forever", "0"]);
    let mut job = Job::spawn(command.envs(environment).env("XRT_INI_PATH", settings));
    job.close_stdin();
    let process = daemon.process("runs", |process| {
        process["launches_per_second"].as_f64() > Some(0.0)
            && process["npu"]["runs"].as_u64() > Some(100)
    });
    assert!(
        process["npu"]["run_latency_ns"].as_i64() >= Some(2_000_000)
            && process["state"] == "running",
        "{process}"
    );
    assert!(
        String::from_utf8(daemon.monitor(&["top", "--once"]).stdout)
            .unwrap()
            .contains("NPU run")
    );
    let page = daemon.get("/metrics").1;
    prometheus::check(&page);
    assert!(
        page.contains("monitor_process_npu_runs_total{")
            && page.contains("monitor_process_npu_run_seconds_total{"),
        "{page}"
    );
}
