//! The real PyTorch, in a loop with no annotation.

use monitor_rig::torch::{Torch, job};
use serde_json::{Value, json};

use super::{line_of, report, spike};
use crate::collectives::{finding, text_of};
use crate::harness::{Recording, Run};
use crate::offline::{ask, pick, says};

fn record(arguments: &[&str]) -> Recording {
    let mut run = Run::new();
    run.command.envs(Torch::build().unwrap().environment());
    let script = job().with_file_name("train.py");
    let recording = run.record(
        "python",
        &[&["-B", script.to_str().unwrap()], arguments].concat(),
    );
    recording.lost_nothing();
    recording
}

fn at(comment: &str, function: &str) -> String {
    format!(
        "at train.py:{} in {function}",
        line_of("torch/train.py", comment)
    )
}

#[test]
fn accumulated_passes_are_one_step_and_backward_work_has_its_forward_line() {
    let recording = record(&["none", "--steps", "12", "--accumulate", "3"]);
    let report = report(&recording);
    assert_eq!(
        pick(&report["steps"], &["method", "count"]),
        json!([["backward", 12]])
    );
    assert_eq!(finding(&report, "spikes"), &Value::Null);

    let device_ns = recording.count("select sum(duration_ns) from activity");
    assert!(report["line_device_ns"].as_i64().unwrap() >= device_ns / 100 * 99);
    let innermost = |label: &str| {
        recording.rows(&format!(
            "select distinct function from activity a join stacks s on a.python_stack_id = s.stack_id
             where depth = 0 and a.name ilike '%{label}%'"
        ))
    };
    assert_eq!(innermost("GeluBackward"), json!([["_ff_block"]]));
    assert_eq!(innermost("layer_norm_grad_input"), json!([["layer_norm"]]));
    assert_eq!(innermost("nll_loss_backward"), json!([["cross_entropy"]]));
    assert_eq!(
        report["lines"][0]["line"],
        line_of("torch/train.py", "# the forward pass")
    );
}

#[test]
fn a_sleep_in_the_data_loader_is_named_by_its_line() {
    let report = report(&record(&["sleep"]));
    let place = format!("on the host, {}", at("# a cold shard", "__getitem__"));
    says(text_of(finding(&report, "spikes")), &[&place]);
}

#[test]
fn an_item_in_the_loop_is_named_by_its_line() {
    let report = report(&record(&["item"]));
    let place = at("# one sync for each token", "log_losses");
    says(
        text_of(finding(&report, "spikes")),
        &["in synchronisation", &place],
    );
    says(text_of(finding(&report, "frequent_syncs")), &[&place]);
}

#[test]
fn a_long_garbage_collection_is_named() {
    let report = report(&record(&["collect"]));
    assert_eq!(spike(&report, "garbage_collection")["step"], 20);
    says(
        text_of(finding(&report, "spikes")),
        &["in garbage collection"],
    );
}

#[test]
fn diff_leads_from_a_slower_job_to_its_line() {
    let [before, after] = ["none", "slower"].map(|fault| record(&[fault]));
    let answer = ask(
        "diff",
        &before.path(),
        &[after.path().to_str().unwrap(), "--fail-over", "5%"],
    );
    assert_eq!(answer.status, 1, "{}", answer.stderr);
    says(
        &answer.stdout,
        &[&format!(
            "on the host, {}",
            at("# a slow disk", "__getitem__")
        )],
    );
}
