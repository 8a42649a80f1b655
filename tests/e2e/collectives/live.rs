//! `top`, `dump` and the metrics give the verdict while the job hangs.

use serde_json::{Value, json};

use super::{JOB, program};
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{eventually, privileged};
use crate::offline::{pick, says};

pub fn start(daemon: &Daemon, ranks: &[&str], fault: &str) -> Vec<Job> {
    let (sim, program) = program("rank");
    let start_rank = |rank: &&str| {
        let mut command = daemon.enter_job(true);
        command.arg(&program).arg(fault).envs(JOB).env("RANK", rank);
        Job::spawn(command.env("LD_LIBRARY_PATH", sim.library_path()))
    };
    ranks.iter().map(start_rank).collect()
}

/// The job, once its verdict has all these parts.
fn hung_job(daemon: &Daemon, parts: &[&str]) -> Value {
    eventually(parts[0], || {
        let job = daemon.snapshot()["jobs"][0].clone();
        let text = job["hang"]["text"].as_str()?;
        parts.iter().all(|part| text.contains(part)).then_some(job)
    })
}

fn text(daemon: &Daemon, words: &[&str]) -> String {
    String::from_utf8(daemon.monitor(words).stdout).unwrap()
}

#[test]
fn every_live_view_names_the_absent_rank() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let _ranks = start(&daemon, &["0", "1", "2", "3"], "absent");
    let first = "Rank 2 never issued all-reduce 11 (64 MiB, 4 ranks). It has been on the host, in `dataloader.next`";
    hung_job(&daemon, &[first, "Ranks 0, 1 and 3 wait for it."]);
    let job = eventually("all to have stalled", || {
        let job = daemon.snapshot()["jobs"][0].clone();
        (pick(&job["ranks"], &["is_waiting"]) == json!([[true], [true], [false], [true]]))
            .then_some(job)
    });
    assert_eq!(job["hang"]["ranks"], json!([2]));

    assert!(text(&daemon, &["dump"]).starts_with(first));
    says(&text(&daemon, &["top", "--once"]), &[first]);
    let view = text(&daemon, &["top", "--once", "--ranks"]);
    says(&view, &["Job train, 4 ranks", "AT FAULT, on host"]);
    assert_eq!(view.matches("all-reduce 11, 64 MiB").count(), 3, "{view}");

    let (_, page) = daemon.get("/metrics");
    for (index, rank) in job["ranks"].as_array().unwrap().iter().enumerate() {
        let labels = format!(r#"pid="{}",workload="train",rank="{index}""#, rank["pid"]);
        let is_absent = u8::from(index == 2);
        let of_world = format!(r#"{{{labels},communicator="0000000000005eed"}}"#);
        says(
            &page,
            &[
                &format!("monitor_rank_at_fault{{{labels}}} {is_absent}\n"),
                &format!("monitor_rank_waiting{{{labels}}} {}\n", 1 - is_absent),
                &format!(
                    "monitor_rank_collectives_issued{of_world} {}\n",
                    11 - is_absent
                ),
                &format!("monitor_rank_collectives_finished{of_world} 10\n"),
            ],
        );
    }
}

#[test]
fn a_rank_that_has_died_is_remembered_and_one_on_another_host_is_not_accused() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let ranks = start(&daemon, &["0", "1", "2", "3"], "killed");
    let job = hung_job(
        &daemon,
        &[
            "Rank 2 never issued all-reduce 11",
            "It ended",
            "Ranks 0, 1 and 3 wait",
        ],
    );
    assert_eq!(job["hang"]["ranks"], json!([2]));
    drop(ranks);
    eventually("the job to go", || {
        (daemon.snapshot()["jobs"] == json!([])).then_some(())
    });

    let _ranks = start(&daemon, &["0", "1"], "absent");
    let job = hung_job(
        &daemon,
        &["Ranks 2 and 3 are not in the data", "Ranks 0 and 1 wait"],
    );
    assert_eq!(
        pick(&json!([job["hang"]]), &["cause", "ranks"]),
        json!([["unseen", []]])
    );
}
