//! Steps, Python frames, and the causes of slow steps.

mod frames;
mod loops;
mod training;

use serde_json::Value;

use crate::harness::Recording;
use crate::offline::ask;

fn report(recording: &Recording) -> Value {
    ask("report", &recording.path(), &["--json", "--top", "50"]).json()
}

/// The number of the line that has a text, in a file under `tests/workloads`.
fn line_of(file: &str, text: &str) -> usize {
    let path = monitor_rig::workspace().join("tests/workloads").join(file);
    let source = std::fs::read_to_string(path).unwrap();
    source.lines().position(|it| it.contains(text)).unwrap() + 1
}

/// The slow steps that have a cause.
#[track_caller]
fn spike<'a>(report: &'a Value, cause: &str) -> &'a Value {
    let spikes = report["spikes"].as_array().unwrap().iter();
    let alike = spikes.filter(|spike| spike["cause"] == cause);
    let most = alike.max_by_key(|it| {
        it["count"]
            .as_i64()
            .zip(it["added_ns"].as_i64())
            .map(|(a, b)| a * b)
    });
    most.unwrap_or_else(|| panic!("no {cause} in {}", report["spikes"]))
}
