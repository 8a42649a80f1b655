//! The real PyTorch, on the simulated driver.

use std::collections::BTreeSet;

use monitor_rig::sim::submitted;
use monitor_rig::torch::{Torch, job};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon_rig::{Daemon, Job};
use crate::harness::{Recording, Run, privileged, wait_until};
use crate::identity::identities;
use crate::offline::{ask, findings, pick, says};

/// Records a healthy job, checks what holds for all of them, and gives its report.
fn record(launcher: &[&str], arguments: &[&str]) -> (Recording, Value) {
    let counts = tempfile::tempdir().unwrap();
    let mut run = Run::new()
        .env("SIM_COUNTS", counts.path())
        .env("SIM_DEVICES", "2");
    run.command.envs(Torch::build().unwrap().environment());
    let script = job();
    let recording = run.record(
        launcher[0],
        &[&launcher[1..], &[script.to_str().unwrap()], arguments].concat(),
    );

    let mut by_driver = Vec::new();
    for (pid, work) in submitted(counts.path()).unwrap() {
        if work.kernels + work.copies + work.memsets > 0 {
            by_driver.push(json!([pid, work.kernels, work.copies, work.memsets, 0]));
        }
    }
    let stored = recording.rows(
        "select pid, count(*) filter (kind = 'kernel'), count(*) filter (kind = 'memcpy'),
                count(*) filter (kind = 'memset'), count(*) filter (api is null)
         from activity group by pid order by pid",
    );
    assert!(!by_driver.is_empty());
    assert_eq!(stored, json!(by_driver));
    recording.lost_nothing();

    // `top` shows a stall exactly while the table has one.
    assert_eq!(recording.count("select count(*) from stalls"), 0);
    let report = ask("report", &recording.path(), &["--json", "--top", "20"]).json();
    // The simulated GPU is done with each kernel at once, so it does wait for Python.
    let is_true = |kind: &&str| ["idle", "frequent_syncs"].contains(kind);
    assert!(
        findings(&report).iter().all(is_true),
        "{}",
        report["findings"]
    );
    (recording, report)
}

fn steps(report: &Value) -> Value {
    pick(&report["steps"], &["method", "count"])
}

#[test]
fn the_top_kernels_of_training_have_labels_that_say_what_they_do() {
    let (recording, report) = record(&["python"], &["train"]);
    let kernels = report["kernels"].as_array().unwrap();
    let labels: BTreeSet<_> = kernels
        .iter()
        .map(|kernel| kernel["name"].as_str().unwrap())
        .collect();
    assert_eq!(labels.len(), 20);
    for kernel in kernels {
        let label = kernel["name"].as_str().unwrap();
        let is_wrapper = ["elementwise_kernel", "multi_tensor_apply", "lambda"]
            .iter()
            .any(|word| label.contains(word));
        assert!(!is_wrapper && kernel["class"] != "other", "{kernel}");
    }
    let classes = recording.rows("select distinct class from activity");
    for class in [
        "matmul",
        "attention",
        "normalization",
        "softmax",
        "elementwise",
        "reduction",
        "copy",
    ] {
        assert!(
            classes.as_array().unwrap().contains(&json!([class])),
            "no {class} in {classes}"
        );
    }
    assert_eq!(steps(&report), json!([["range", 20]]));
    let ranges = "select distinct range from activity where name ilike '%backward%'";
    assert_eq!(recording.rows(ranges), json!([["backward"]]));
    // The data loader's workers are forked from it, and do no work.
    assert_eq!(report["start_up"].as_array().unwrap().len(), 1);
}

#[test]
fn a_cuda_graph() {
    let (recording, _) = record(&["python"], &["graph"]);
    assert_eq!(
        recording.rows("select method, count(*) from steps group by 1 order by 1"),
        json!([["backward", 3], ["graph", 20]])
    );
    let captured_by = "select distinct function, range from activity a join stacks s on a.python_stack_id = s.stack_id
                       where depth = 0 and graph_id is not null and a.name like '%GeluBackward%'";
    assert_eq!(
        recording.rows(captured_by),
        json!([["_ff_block", "backward"]])
    );
    assert_eq!(
        recording.count(
            "select count(distinct correlation_id) from activity where graph_id is not null"
        ),
        20
    );
}

#[test]
fn a_compiled_model() {
    let (recording, report) = record(&["env", "MONITOR_RANGES=off", "python"], &["compile"]);
    assert_eq!(steps(&report), json!([["backward", 20]]));
    let device_ns = recording.count("select sum(duration_ns) from activity");
    let lines = report["lines"].as_array().unwrap().iter();
    let own = lines.filter(|line| line["file"] == job().to_str().unwrap());
    let own_ns: i64 = own.map(|line| line["device_ns"].as_i64().unwrap()).sum();
    assert!(own_ns >= device_ns / 100 * 99, "{}", report["lines"]);
    assert!(
        recording.count("select count(distinct label) from activity where name like 'triton%'") > 5
    );
}

fn workers(recording: &Recording) -> Vec<Value> {
    let mut all = identities(recording).as_array().unwrap().clone();
    assert!(
        all.iter()
            .all(|process| process[1].is_null() != (process[3] == true)),
        "{all:?}"
    );
    all.retain(|process| process[3] == true);
    all
}

#[test]
fn two_ranks_under_torchrun() {
    // The ranks meet in files, because torchrun's own store listens on all addresses.
    let folder = tempfile::tempdir().unwrap();
    let [rendezvous, store] =
        ["rendezvous", "store"].map(|name| folder.path().join(name).display().to_string());
    let torchrun = [
        "env",
        "MONITOR_RANGES=off",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1",
        "torchrun",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
        "--rdzv-id=pretrain",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        "--rdzv-endpoint",
        &rendezvous,
    ];
    let (recording, report) = record(&torchrun, &["ddp", "--store", &store]);
    assert_eq!(steps(&report), json!([["backward", 20], ["backward", 20]]));
    assert_eq!(
        workers(&recording),
        [
            json!(["pretrain", 0, 2, true]),
            json!(["pretrain", 1, 2, true])
        ]
    );
}

#[test]
fn spawned_ranks_that_set_their_own_rank_and_title() {
    let (recording, _) = record(&["python"], &["spawn", "5"]);
    assert_eq!(
        workers(&recording),
        [json!([null, 0, 2, true]), json!([null, 1, 2, true])]
    );
}

#[test]
fn each_kernel_of_libtorch_gets_a_short_label() {
    let (recording, _) = record(&["python"], &["names"]);
    assert!(recording.count("select count(distinct name) from activity") > 20_000);
    let unfit = "select name, label from activity where coalesce(length(label), 0) not between 1 and 60 or class is null";
    assert_eq!(recording.rows(unfit), json!([]));
}

#[test]
fn a_hang_names_the_spinning_kernel_live_and_afterwards() {
    if !privileged() {
        return;
    }
    for wait in ["synchronize", "poll"] {
        let mut daemon = Daemon::start(&[]);
        let mut command = daemon.enter_job(true);
        command.envs(Torch::build().unwrap().environment());
        let mut python = Job::spawn(
            command
                .arg("python")
                .arg(job())
                .args(["hang", "3", "--wait", wait]),
        );
        while !python.line().starts_with("hanging") {}
        let stalled = daemon.process("the stall", |process| process["state"] == "stalled");
        says(stalled["stuck"]["name"].as_str().unwrap(), &["spin_kernel"]);
        for words in [&["top", "--once"][..], &["dump"]] {
            says(
                &String::from_utf8(daemon.monitor(words).stdout).unwrap(),
                &["STALLED", "stuck in spin_kernel"],
            );
        }
        python.signal(Signal::KILL);
        wait_until("its end to be seen", || {
            daemon.snapshot()["processes"] == json!([])
        });
        assert!(daemon.stop(Signal::TERM));

        let report = ask("report", &daemon.store.path(), &["--json"]).json();
        assert_eq!(pick(&report["findings"], &["kind"])[0], json!(["hang"]));
        says(
            report["findings"][0]["text"].as_str().unwrap(),
            &["stuck in spin_kernel"],
        );
    }
}
