//! The stored Python frames are the interpreter's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use monitor_rig::python;
use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};

use super::line_of;
use crate::amd::{rocm, start_words};
use crate::collectives::{finding, text_of, wait_for_verdict};
use crate::daemon_rig::Daemon;
use crate::harness::{Recording, Run, at_each_coverage, privileged, sim};
use crate::offline::{ask, says};

const STACKS: &str = "select stack_id, list(json_array(function, module, line) order by depth) as frames
                      from (select distinct stack_id, depth, function, module, line from stacks) group by 1";

fn words(interpreter: &Path, case: &str) -> Vec<String> {
    let library = python::launcher(&sim(Cupti::V13_5)).unwrap();
    let paths = [interpreter, &python::script(), Path::new(case), &library];
    paths.map(|path| path.display().to_string()).into()
}

fn record(run: Run, interpreter: &Path, case: &str) -> Recording {
    let words = words(interpreter, case);
    let arguments: Vec<_> = words[1..].iter().map(String::as_str).collect();
    run.on(&sim(Cupti::V13_5)).record(interpreter, &arguments)
}

fn newest() -> PathBuf {
    python::interpreter(python::RELEASES[4]).unwrap()
}

/// The stack of each piece of work, by a key.
fn stored(recording: &Recording, key: &str) -> BTreeMap<String, Value> {
    let rows = recording.rows(&format!(
        "select {key}::text, to_json(frames)::text from activity a left join ({STACKS}) s on a.python_stack_id = s.stack_id"
    ));
    let pairs = rows.as_array().unwrap().iter().map(|row| {
        let frames = serde_json::from_str(row[1].as_str().unwrap_or("null")).unwrap();
        (row[0].as_str().unwrap().to_owned(), frames)
    });
    pairs.collect()
}

#[test]
fn they_are_right_on_every_release_with_threads_generated_code_and_the_collector() {
    for release in python::RELEASES {
        let recording = record(
            Run::new(),
            &python::interpreter(release).unwrap(),
            "threads",
        );
        recording.lost_nothing();
        let expected: BTreeMap<String, Vec<Value>> =
            serde_json::from_str(&recording.stdout).unwrap();
        let stored = stored(&recording, "grid_x");
        assert_eq!((stored.len(), expected.len()), (2808, 2808), "{release}");
        for (number, mut frames) in expected {
            if frames.len() > 256 {
                frames.splice(256.., [json!(["[too deep]", null, 0])]);
            }
            assert_eq!(stored[&number], json!(frames), "{release}, launch {number}");
        }
        let repeats = format!(
            "select (select count(*) - count(distinct frames) from ({STACKS})),
                    count(*) - count(distinct (stack_id, depth, date)) from stacks"
        );
        assert_eq!(recording.row(&repeats), json!([0, 0]), "{release}");
    }
}

#[test]
fn an_interpreter_shuts_down_while_its_daemon_threads_launch() {
    for release in python::RELEASES {
        let recording = record(
            Run::new(),
            &python::interpreter(release).unwrap(),
            "shutdown",
        );
        assert!(
            recording.count("select count(python_stack_id) from activity") > 0,
            "{release}"
        );
    }
}

#[test]
fn work_on_an_amd_gpu_has_them_too() {
    for (coverage, run) in at_each_coverage() {
        let mut words = words(Path::new("python3"), "hip");
        words[3] = rocm().hip_library().display().to_string();
        let recording = start_words(run.flags(&["--amd"]), &words).finish();
        assert!(recording.status.success(), "{}", recording.stderr);
        let expected: Value = serde_json::from_str(&recording.stdout).unwrap();
        assert_eq!(
            stored(&recording, "kind")["memset"],
            expected["1"],
            "{coverage}"
        );
    }
}

#[test]
fn the_flame_graph_and_perfetto_carry_them_unless_they_are_switched_off() {
    let exported = |recording: &Recording, format: &str, name: &str| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(name);
        let words = ["--format", format, "-o", file.to_str().unwrap()];
        ask("export", &recording.path(), &words).text();
        String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
    };
    let recording = record(Run::new(), &newest(), "threads");
    let line = line_of("python/frames.py", "library.launch_numbered(");
    let path = format!("launch (frames.py:{line});from_python ");
    says(
        &exported(&recording, "flamegraph", "a.folded"),
        &[&path, ";計算 (frames.py:"],
    );
    let frame = format!("frames.py:{line} in launch\n");
    says(
        &exported(&recording, "perfetto", "a.pftrace"),
        &["python_stack", &frame],
    );

    let without = record(Run::new().flags(&["--no-python"]), &newest(), "threads");
    let counts = "select count(*), count(python_stack_id), (select count(*) from python_samples) from activity";
    assert_eq!(without.row(counts), json!([2808, 0, 0]));
}

#[test]
fn dump_shows_each_thread_of_a_process_that_is_stuck_outside_cuda() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let waiting = format!(
        "frames.py:{} in wait_for_batch",
        line_of("python/frames.py", "sys.stdin.read()")
    );
    for release in python::RELEASES {
        let words = words(&python::interpreter(release).unwrap(), "stuck");
        let mut job = daemon.job(&sim(Cupti::V13_5), true, &words);
        assert_eq!(job.line(), "waiting");
        let process = daemon.process(release, |process| {
            process["python"]["text"] == format!("CPython {release}")
                && process["python"]["threads"][0]["frames"][0]["function"] == "wait_for_batch"
                && process["python"]["threads"][1]["frames"][0]["function"] == "wait"
        });
        let pid = process["pid"].to_string();
        let text = |command| String::from_utf8(daemon.monitor(&[command, &pid]).stdout).unwrap();
        says(
            &text("dump"),
            &[&format!("Python thread {pid},"), &waiting, "threading.py:"],
        );
        says(&text("doctor"), &["frames are read from CPython"]);
        job.finish();
    }
}

#[test]
fn a_free_threaded_build_is_left_alone_and_doctor_says_why() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let words = words(&python::free_threaded().unwrap(), "stuck");
    let job = daemon.job(&sim(Cupti::V13_5), true, &words);
    let process = daemon.process("its work", |it| {
        it["python"].is_object() && it["last_kernel"].is_object()
    });
    let answer = daemon.monitor(&["doctor", &process["pid"].to_string()]);
    says(
        &String::from_utf8(answer.stdout).unwrap(),
        &["has no Python lines", "free-threaded build"],
    );
    job.finish();
}

#[test]
fn the_verdict_on_a_hang_gives_the_line_and_the_stacks_of_the_absent_rank() {
    let sim = sim(Cupti::V13_5);
    let rank = monitor_rig::nccl::workload(&sim, "rank").unwrap();
    // Rank 0 waits in its eleventh collective until rank 1 has gone.
    let launcher = r#"RANK=0 "$0" absent by-name >/dev/null & RANK=1 "$@"; kill $!"#;
    let words = words(&newest(), "stuck");
    let mut arguments = vec!["-c", launcher, rank.to_str().unwrap()];
    arguments.extend(words.iter().map(String::as_str));
    let run = Run::new()
        .on(&sim)
        .env("WORLD_SIZE", "2")
        .flags(&["--flush-interval", "1s"]);
    let running = run.start("sh", &arguments);
    let line = line_of("python/frames.py", "sys.stdin.read()");
    let place = format!("on the host, at frames.py:{line} in wait_for_batch, for");
    let report = wait_for_verdict(&[&running.store.path()], &place);
    says(text_of(finding(&report, "hang")), &["Rank 1 never issued"]);
    let text = ask("report", &running.store.path(), &[]).text();
    says(
        &text,
        &[
            "Python stacks of the ranks at fault",
            " in stuck",
            "threading.py:",
        ],
    );
    running.finish();
}
