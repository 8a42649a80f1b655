//! The report finds late ranks collective by collective, and sums each communicator.

use serde_json::{Value, json};

use super::{ask_for_report, finding, report, start_ranks, text_of};
use crate::harness::{Recording, Run};
use crate::offline::{pick, says};

/// With a communicator, and without one.
fn both_ways(fault: &str) -> [Recording; 2] {
    [&[fault][..], &[fault, "by-name"]]
        .map(|words| start_ranks(Run::new(), "0 1 2 3", words).finish())
}

#[test]
fn a_rank_that_is_late_in_every_tenth_step_is_found_with_its_cost_and_cause() {
    for recording in both_ways("tenth") {
        let report = report(&[&recording.path()]);
        let late = finding(&report, "straggler");
        let parts = [
            "Straggler: rank 2 of job train",
            "was last in 6 of 60 all-reduces, by 80.0 ms, every tenth.",
            "cost the job 480 ms",
            "The device was late",
        ];
        says(text_of(late), &parts);
        assert_eq!(late["ranks"], json!([2]));
        assert_eq!(
            pick(&report["ranks"], &["straggler", "late_ns"]),
            json!([[false, 0], [false, 0], [true, 480_000_000], [false, 0]])
        );
        assert_eq!(finding(&report, "exposed_collectives"), &Value::Null);

        let page = recording.path().with_extension("html");
        ask_for_report(&[&recording.path()], &["--html", page.to_str().unwrap()]).text();
        let page = std::fs::read_to_string(page).unwrap();
        let map = page
            .split_once("<svg class=heat")
            .unwrap()
            .1
            .split_once("</svg>")
            .unwrap()
            .0;
        let cells = map.matches("<rect").count();
        assert!(cells >= 6 && cells == map.matches(" y=2 ").count(), "{map}");
    }
}

#[test]
fn ranks_that_take_turns_are_all_named_and_their_hosts_were_late() {
    for recording in both_ways("turns") {
        let report = report(&[&recording.path()]);
        let late = finding(&report, "straggler");
        says(
            text_of(late),
            &[
                "8 of 24 all-reduces waited 150 ms, each time for another rank",
                "The host was late",
            ],
        );
        assert_eq!(late["ranks"], json!([0, 1, 2, 3]));
        assert_eq!(
            pick(&report["ranks"], &["straggler"]),
            json!(vec![[true]; 4])
        );
    }
}

#[test]
fn stages_that_differ_by_design_are_no_stragglers() {
    for recording in both_ways("stages") {
        let report = report(&[&recording.path()]);
        assert_eq!(finding(&report, "straggler"), &Value::Null);
        assert_eq!(
            pick(&report["ranks"], &["straggler"]),
            json!(vec![[false]; 4])
        );
    }
}

#[test]
fn a_communicator_has_its_sums_and_its_exposed_time_is_a_finding() {
    let recording = start_ranks(Run::new(), "0 1 2 3", &["exposed"]).finish();
    let report = report(&[&recording.path()]);
    says(
        text_of(finding(&report, "exposed_collectives")),
        &["with no compute beside them", "all_reduce"],
    );
    assert_eq!(finding(&report, "straggler"), &Value::Null);
    assert_eq!(
        pick(
            &report["communicators"],
            &["job", "communicator", "size", "ranks"]
        ),
        json!([["train", "0000000000005eed", 4, [[0, 3]]]])
    );
    let operations = &report["communicators"][0]["operations"];
    assert_eq!(
        pick(
            operations,
            &["operation", "count", "bytes", "total_ns", "waiting_ns"]
        ),
        json!([["all_reduce", 24, 24_u64 << 26, 720_000_000, 0]])
    );
    // Each of four ranks moves one and a half times the message.
    assert_eq!(
        operations[0]["bus_bytes_per_second"]
            .as_f64()
            .map(f64::round),
        Some(3_355_443_200.0)
    );
    says(
        &ask_for_report(&[&recording.path()], &[]).text(),
        &["\nCommunicators\n", "3.36 GB/s"],
    );
}
