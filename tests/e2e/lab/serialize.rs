//! `monitor run --serialize` runs one kernel at a time on each GPU, and marks the recording.

use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};

use crate::amd::{alone, record};
use crate::harness::{BOTH_PATHS, MONITOR, Run, Store, sim};
use crate::offline::ask;

/// The widths of the grids of the kernels that overlap. AMD's times are interpolated, so up to 1 ms
/// is no overlap.
fn overlaps(store: &Store) -> Value {
    store.rows(
        "select distinct a.grid_x, b.grid_x from activity a join activity b using (device, name)
         where name = 'spin' and a.start_ns < b.start_ns and b.start_ns < a.end_ns - 1000000 order by all",
    )
}

/// The modes that the recording is marked with, in order.
fn marks(store: &Store) -> Value {
    store.row(
        "select list(value::int order by time_ns) filter (is_new)
         from (select *, value is distinct from lag(value) over (order by time_ns) is_new from metrics where metric = 'serialized')",
    )[0].take()
}

fn serialized() -> Run {
    Run::new().flags(&["--serialize"])
}

#[test]
fn four_hip_streams_overlap_without_the_flag_and_not_with_it() {
    let [usual, serial] = [Run::new(), serialized()].map(|run| record(run, "hip streams 1"));
    assert_eq!(
        [overlaps(&usual), overlaps(&serial)],
        [json!([[1, 1]]), json!([])]
    );
    assert_eq!([&usual.stdout, &serial.stdout], ["12\n"; 2]);
    let whole = "select count(duration_ns), count(correlation_id), min(duration_ns) > 29e6 from activity where name = 'spin'";
    assert_eq!(serial.row(whole), usual.row(whole));
    serial.lost_nothing();

    assert_eq!([marks(&usual), marks(&serial)], [json!(null), json!([1])]);
    serial.says("Serialised");
    assert_eq!(
        ask("report", &serial.path(), &["--json"]).json()["findings"][0]["kind"],
        "serialized"
    );
}

#[test]
fn work_finishes_in_the_mode_that_it_was_submitted_in() {
    let recording = record(
        serialized().env("BETWEEN", format!("{MONITOR} serialize")),
        "hip streams 4",
    );
    assert_eq!(
        (&*recording.stdout, overlaps(&recording)),
        ("120\n", json!([[2, 2], [4, 4]]))
    );
    let late = "select count(*) from activity a join activity b using (name) where name = 'spin' and a.grid_x < b.grid_x and b.start_ns < a.start_ns";
    assert_eq!(recording.count(late), 0);
    assert_eq!(
        recording.row("select arg_max(value, time_ns) from metrics where metric = 'serialized'"),
        json!([0.0])
    );
}

#[test]
fn kernels_that_wait_for_each_other_trip_the_timeout_unless_their_gpus_differ() {
    let [same, apart] = ["hip meet 0", "hip meet 1"]
        .map(|line| record(serialized().flags(&["--serialize-timeout", "500ms"]), line));
    assert_eq!([&same.stdout, &apart.stdout], ["2\n"; 2]);
    same.says("held back for 500 ms while nothing finished");
    assert_eq!([marks(&same), marks(&apart)], [json!([1, 0]), json!([1])]);
}

#[test]
fn queues_that_hold_or_await_the_turn_can_be_destroyed() {
    let recording = record(
        serialized().flags(&["--serialize-timeout", "10m"]),
        "hsa abandon-turn",
    );
    assert_eq!(
        recording.rows("select name, grid_x from activity where duration_ns is not null"),
        json!([["plain", 4]])
    );
}

#[test]
fn events_graphs_copies_and_deep_backlogs_give_the_same_results_when_serialised() {
    for line in [
        "hip events",
        "hip graph 100 5",
        "hip peer 1048576 3",
        "hip queued 20000",
        "hsa index-calls",
    ] {
        let recording = record(serialized(), line);
        recording.lost_nothing();
        assert_eq!(marks(&recording), json!([1]), "{line}");
        // Each program checks its own results, and some print their times.
        assert_eq!(
            recording.stdout.lines().count(),
            alone(line).lines().count(),
            "{line}"
        );
    }
}

#[test]
fn cupti_serialises_with_its_own_kind_of_record() {
    for version in BOTH_PATHS {
        let recording = serialized().env("SIM_MAY_SERIALIZE", "1").workload(
            &sim(version),
            "lab",
            &["streams", "8"],
        );
        assert_eq!(
            (overlaps(&recording), marks(&recording)),
            (json!([]), json!([1]))
        );
        assert_eq!(
            recording.row("select count(correlation_id), sum(duration_ns) from activity"),
            json!([8, 160_000_000])
        );
    }
    assert_eq!(
        overlaps(&Run::new().workload(&sim(Cupti::V13_5), "lab", &["streams", "8"])),
        json!([[1, 1]])
    );
}
