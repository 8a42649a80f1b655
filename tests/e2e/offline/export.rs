//! `monitor export` to Parquet and to flame graphs. The timeline formats are in `timelines`.

use std::fs;

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{ask, files_of, fixture};
use crate::context::stacks_program;
use crate::harness::{Run, Store, privileged, query, sim};

#[test]
fn a_window_becomes_a_store_of_few_sorted_files() {
    let recording = Run::new().flags(&["--flush-interval", "100ms"]).workload(
        &sim(Cupti::V13_5),
        "stress",
        &["2", "3000", "2000"],
    );
    let times = recording
        .row("select quantile_disc(start_ns, 0.1), quantile_disc(start_ns, 0.9) from activity");
    let since = times[0].to_string();
    let until = times[1].to_string();
    let out = Store::new();
    let export = || {
        ask(
            "export",
            &recording.path(),
            &[
                "--format",
                "parquet",
                "--since",
                &since,
                "--until",
                &until,
                "--force",
                "-o",
                out.path().to_str().unwrap(),
            ],
        )
    };
    export().text();
    for table in ["activity", "calls"] {
        let window = recording.rows(&format!(
            "from {table} where start_ns >= {since} and start_ns < {until} order by start_ns, correlation_id"
        ));
        assert_eq!(
            out.rows(&format!("from {table} order by start_ns, correlation_id")),
            window
        );
        assert_eq!(
            out.count(&format!(
                "select count(*) from (select start_ns < lag(start_ns) over () back from {table}) where back"
            )),
            0
        );
        assert_eq!(
            files_of(&out.path(), table).len() as i64,
            out.count(&format!("select count(distinct date) from {table}"))
        );
    }
    assert!(files_of(&recording.path(), "activity").len() > 1);
    assert_eq!(
        out.row("select count(distinct process), (select count(*) from losses) from processes"),
        json!([1, 0])
    );
    assert_eq!(
        ask("report", &out.path(), &["--json"]).json()["rows"]["activity"],
        out.count("select count(*) from activity")
    );
    export().fails_with("exists and is not an empty folder");
}

#[test]
fn device_time_is_folded_by_stack_and_kernel() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let recording = Run::new()
        .flags(&["--stacks"])
        .on(&sim)
        .record(stacks_program(&sim), &[]);
    let path = recording.path().with_file_name("out.folded");
    let answer = ask(
        "export",
        &recording.path(),
        &["--format", "flamegraph", "-o", path.to_str().unwrap()],
    );
    assert!(
        answer
            .stderr
            .contains("100% of it with a host stack; for 28.6% that is cut short"),
        "{}",
        answer.stderr
    );
    let stacks = fs::read_to_string(path).unwrap();
    for line in [
        ";main;forward;model::matmul;matmul 3000\n",
        ";main;backward;model::matmul;matmul 1000\n",
        "stacks;[no frame pointer];frameless;beneath;beneath 1000\n",
    ] {
        assert!(stacks.contains(line), "{stacks}");
    }
}

#[test]
fn a_flame_graph_has_all_device_time_and_replaces_no_file_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.txt");
    let export = |flags: &[&str]| {
        ask(
            "export",
            &fixture(),
            &[
                &["--format", "flamegraph", "-o", path.to_str().unwrap()],
                flags,
            ]
            .concat(),
        )
    };
    fs::write(&path, "mine").unwrap();
    export(&[]).fails_with("exists; --force replaces it");
    assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
    export(&["--force"]).text();
    let stacks = fs::read_to_string(&path).unwrap();
    let total: i64 = stacks
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<i64>().unwrap())
        .sum();
    assert_eq!(
        json!([[total]]),
        query(&fixture(), "select sum(duration_ns) from activity")
    );
    assert!(stacks.contains(";range: softmax;softmax "), "{stacks}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
