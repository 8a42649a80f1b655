//! The commands of docs/recipes.md, as they stand there, each on a job with the fault that it is
//! about.

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;

use crate::daemon::scenario;
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{blocks_of, eventually, path_with_monitor, privileged, sim};
use crate::offline::answer_of;

fn now() -> String {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap()
        .as_nanos()
        .to_string()
}

fn start_trainer(daemon: &Daemon, sim: &Sim, job: &str, fault: &str, rank: Option<u32>) -> Job {
    let mut command = daemon.enter_job(true);
    command
        .arg(sim.workload("trainer").unwrap())
        .arg(fault)
        .env("LD_LIBRARY_PATH", sim.library_path())
        .env("MONITOR_JOB", job);
    if let Some(rank) = rank {
        command.env("RANK", rank.to_string());
    }
    Job::spawn(&mut command)
}

#[test]
fn each_recipe_answers_its_question() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::start(&["--flush-interval", "300ms"]);
    let train = |job, fault, rank| start_trainer(&daemon, &sim, job, fault, rank);
    let mut jobs: Vec<_> = (0..4)
        .map(|rank| train("uneven", "slow-rank", Some(rank)))
        .collect();
    for (job, fault) in [
        ("idle", "gaps"),
        ("loader", "pageable"),
        ("broken", "error"),
        ("served", ""),
    ] {
        jobs.push(train(job, fault, None));
    }
    for job in jobs {
        job.finish();
    }
    let deployed = now();
    train("served", "changed", None).finish();
    train("spiky", "outlier", None).finish();
    let ended = now();
    let mut hung = scenario(&daemon, &sim, true, &["hang", "600000"]);
    hung.close_stdin();
    let pid =
        daemon.process("the hang", |process| process["state"] == "stalled")["pid"].to_string();
    eventually("the last rows", || {
        let sql = "select count(distinct process) from processes where end_ns is not null";
        (monitor_rig::duckdb::query(daemon.store.path(), sql).ok()?[0][0] == 10).then_some(())
    });

    let answers: [(&str, &[&str]); 10] = [
        ("", &["STALLED", "cuStreamSynchronize"]),
        ("uneven", &["Straggler: rank 2 of job uneven"]),
        ("", &[&pid, "uneven", "loader"]),
        (
            "idle",
            &["nothing submitted", "blocked in sync", "module load"],
        ),
        (
            "uneven",
            &["ncclDevKernel_AllReduce", "collective", "backward"],
        ),
        ("served", &["fused_adam", "slower"]),
        ("", &["backward", "2000"]),
        ("loader", &["Pageable copies", "HtoD"]),
        ("broken", &["CUDA_ERROR_INVALID_VALUE", "cuMemFree", "adam"]),
        (
            "",
            &[
                "full: calls, waits and device times",
                "lost nothing",
                "paused",
                "watching",
            ],
        ),
    ];
    let recipes = blocks_of("recipes.md", "sh");
    assert_eq!(recipes.len(), answers.len());
    for (recipe, (job, expected)) in recipes.iter().zip(answers) {
        let mut shell = daemon.enter();
        shell
            .args(["sh", "-euc", &format!("cd \"$0\"\n{recipe}")])
            .arg(daemon.folder());
        shell
            .env("PATH", path_with_monitor())
            .env("STORE", daemon.store.path())
            .env("MONITOR_SOCKET", daemon.socket());
        shell.envs([
            ("JOB", job),
            ("PID", &pid),
            ("DEPLOYED", &deployed),
            ("FROM", &deployed),
            ("TO", &ended),
        ]);
        let printed = answer_of(&mut shell).text();
        for text in expected {
            assert!(
                printed.contains(text),
                "no {text:?} after:\n{recipe}\n{printed}"
            );
        }
    }
    for file in ["report.html", "spike.pftrace"] {
        assert!(daemon.folder().join(file).metadata().unwrap().len() > 1000);
    }
}
