//! Each operation is one row with its own kernel, whichever way the hook hears of it.

use monitor_rig::nccl;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::program;
use crate::daemon_rig::Daemon;
use crate::harness::{Recording, Run, at_each_coverage, privileged, signal, wait_until};
use crate::offline::{Export, ask};

type Variables = &'static [(&'static str, &'static str)];

const NO_NVTX: (&str, &str) = ("NCCL_NVTX_DISABLE", "1");
const NO_PLUGIN: (&str, &str) = ("NCCL_PROFILER_PLUGIN", "none");
const VERSION_4: (&str, &str) = ("SIM_NCCL_VERSION", "4");
const SOURCES: [Variables; 6] = [
    &[],
    &[VERSION_4],
    &[NO_PLUGIN],
    &[NO_NVTX],
    &[NO_NVTX, VERSION_4],
    &[NO_NVTX, ("SIM_NCCL_VERSION", "6")],
];
const WORLD: &str = "0000000000000abc";

fn record(mut run: Run, variables: Variables, case: &str) -> Recording {
    let (sim, program) = program("nccl_calls");
    run.command.envs(variables.iter().copied());
    let recording = run.on(&sim).record(program, &[case]);
    recording.lost_nothing();
    recording
}

/// Each row's number, operation, bytes and peer, and the microseconds of the kernel that has its id.
fn operations(recording: &Recording) -> Value {
    recording.rows(
        "select sequence, operation, c.bytes, peer, a.duration_ns // 1000
         from collectives c left join activity a
           on a.correlation_id = c.correlation_id and a.graph_node_id is not distinct from c.graph_node_id
           and a.start_ns = c.start_ns and a.end_ns = c.end_ns and a.call_start_ns >= c.call_start_ns
         order by a.start_ns, c.bytes",
    )
}

#[test]
fn single_calls_give_the_same_rows_from_every_source() {
    let mut runs: Vec<_> = SOURCES.map(|variables| (variables, Run::new())).into();
    runs.extend(
        at_each_coverage()
            .into_iter()
            .take(1)
            .map(|(_, run)| (SOURCES[0], run)),
    );
    for (variables, run) in runs {
        let recording = record(run, variables, "plain");
        assert_eq!(
            operations(&recording),
            json!([
                [1, "all_reduce", 400, null, 100],
                [2, "all_gather", 400, null, 200],
                [3, "broadcast", 300, 3, 300]
            ]),
            "{variables:?}"
        );
        assert_eq!(
            recording.rows("select distinct communicator, communicator_rank, communicator_size, finished, device from collectives"),
            json!([[WORLD, 1, 4, true, 0]]),
            "{variables:?}"
        );
    }
}

fn grouped_operations() -> Value {
    json!([
        [1, "all_reduce", 40, null, 10],
        [2, "all_reduce", 44, null, 10],
        [1, "send", 80, 2, 20],
        [1, "recv", 84, 0, 20],
        [2, "send", 120, 2, 30],
        [2, "recv", 124, 0, 30],
        [3, "all_reduce", 160, null, 40],
        [1, "all_gather", 164, null, 40]
    ])
}

#[test]
fn the_operations_of_a_group_share_the_kernel_of_their_communicator() {
    let other_threads: [Variables; 4] = [
        &[("SIM_NCCL_LAUNCH", "helper")],
        &[("SIM_NCCL_LAUNCH", "helper"), VERSION_4],
        &[("SIM_NCCL_LAUNCH", "helper"), NO_NVTX],
        &[("SIM_NCCL_LAUNCH", "callback")],
    ];
    for variables in SOURCES.into_iter().chain(other_threads) {
        let recording = record(Run::new(), variables, "groups");
        assert_eq!(
            operations(&recording),
            grouped_operations(),
            "{variables:?}"
        );
        assert_eq!(
            recording.rows("select communicator, label, count(distinct correlation_id) from collectives group by all order by all"),
            json!([
                [WORLD, "ncclDevKernel_AllReduce_RING_LL", 2],
                [WORLD, "ncclDevKernel_SendRecv", 2],
                ["ffffffffffffffff", "ncclDevKernel_AllGather_RING_LL", 1]
            ]),
            "{variables:?}"
        );
    }
}

#[test]
fn the_operations_of_nested_groups_wait_for_the_outermost_one() {
    for variables in SOURCES {
        assert_eq!(
            operations(&record(Run::new(), variables, "nested")),
            json!([
                [1, "all_reduce", 40, null, 10],
                [2, "all_reduce", 44, null, 10],
                [3, "all_reduce", 48, null, 10],
                [4, "all_reduce", 80, null, 20]
            ]),
            "{variables:?}"
        );
    }
}

#[test]
fn an_estimate_is_no_operation() {
    assert_eq!(
        operations(&record(Run::new(), &[], "estimate")),
        json!([[1, "all_reduce", 80, null, 20]])
    );
}

#[test]
fn kernels_go_by_name_once_version_4_describes_them_from_a_host_function() {
    let variables = &[("SIM_NCCL_LAUNCH", "callback"), NO_NVTX, VERSION_4];
    assert_eq!(
        record(Run::new(), variables, "plain")
            .row("select count(*), count(communicator), count(end_ns) from collectives"),
        json!([3, 0, 3])
    );
}

#[test]
fn a_group_that_nccl_splits_gives_each_operation_its_own_kernel() {
    let recording = record(Run::new(), &[("SIM_NCCL_PER_KERNEL", "1")], "groups");
    assert_eq!(operations(&recording), grouped_operations());
    assert_eq!(
        recording.count("select count(distinct correlation_id) from collectives"),
        8
    );
}

#[test]
fn an_operation_whose_launch_cannot_be_told_gets_no_id_and_its_kernel_goes_by_name() {
    let recording = record(
        Run::new(),
        &[("SIM_NCCL_LAUNCH", "helper"), NO_PLUGIN],
        "plain",
    );
    assert_eq!(
        recording.rows("select communicator, count(*), count(correlation_id), count(finished) from collectives group by all order by all"),
        json!([[WORLD, 3, 0, 0], [null, 3, 3, 3]])
    );
}

#[test]
fn a_captured_operation_has_a_row_and_a_number_for_each_replay() {
    let from_host_function: Variables = &[("SIM_NCCL_LAUNCH", "callback"), NO_NVTX];
    let from_helper: Variables = &[("SIM_NCCL_LAUNCH", "helper")];
    for variables in SOURCES.into_iter().chain([from_host_function, from_helper]) {
        let recording = record(Run::new(), variables, "graph");
        let rows = recording.rows(
            "select sequence, c.bytes, a.duration_ns // 1000, a.api
             from collectives c left join activity a
               on a.correlation_id = c.correlation_id and a.graph_node_id is not distinct from c.graph_node_id
             order by sequence",
        );
        let mut expected = vec![json!([1, 4, 1, "cuLaunchKernelEx"])];
        for sequence in 2..8 {
            let count = 10 + sequence % 2 * 10;
            expected.push(json!([sequence, 4 * count, count, "cuGraphLaunch"]));
        }
        expected.push(json!([8, 8, 2, "cuLaunchKernelEx"]));
        assert_eq!(rows, json!(expected), "{variables:?}");
    }
}

#[test]
fn unfinished_operations_outlive_a_job_that_is_killed_and_are_drawn_without_an_end() {
    let (sim, program) = program("nccl_calls");
    for (coverage, run) in at_each_coverage() {
        let mut running = run.on(&sim).start(&program, &["stuck"]);
        let pid = running.line().parse().unwrap();
        wait_until("the stall", || {
            let answer = ask(
                "query",
                &running.store.path(),
                &["select label from stalls"],
            );
            answer.stdout.contains("ncclDevKernel")
        });
        signal(pid, Signal::KILL);
        let recording = running.finish();
        assert_eq!(
            recording.rows("select sequence, finished, end_ns is null, correlation_id is null from collectives order by 1"),
            json!([[1, true, false, false], [2, true, false, false], [3, false, true, false], [4, false, true, false], [5, false, true, false]]),
            "{coverage}"
        );
        let slices = Export::of(&recording.path(), "perfetto")
            .rows("select track, name, end - start from slices where category = 'operation' order by start");
        let track = format!("Communicator {WORLD}");
        assert_eq!(
            slices,
            json!([
                [track, "all_reduce 11.7 KiB", 3_000_000],
                [track, "all_reduce 11.7 KiB", 3_000_000],
                [track, "all_reduce 2.2 GiB", null],
                [track, "all_reduce 4 B", null],
                [track, "all_reduce 8 B", null]
            ])
        );
    }
}

#[test]
fn a_daemon_that_starts_late_gives_the_numbers_that_the_other_ranks_have() {
    if !privileged() {
        return;
    }
    let (sim, program) = program("nccl_calls");
    let mut daemon = Daemon::start(&[]);
    let job = daemon.job(&sim, true, &[program.to_str().unwrap(), "steady"]);
    for _ in 0..2 {
        daemon.stop(Signal::KILL);
        daemon.launch(&[]);
        daemon.process("work", |process| process["last_kernel"].is_object());
    }
    let issued: i64 = job.finish().trim().parse().unwrap();
    assert!(daemon.stop(Signal::TERM));
    // The workload's nth all-reduce has n elements.
    assert_eq!(
        daemon.store.row("select max(sequence), count(*) < max(sequence), bool_and(bytes = 4 * sequence) from collectives where communicator_size = 4"),
        json!([issued, true, true])
    );
}

#[test]
fn the_payloads_of_the_real_nccl_are_decoded() {
    let (sim, program) = program("nccl_calls");
    let library = nccl::real().unwrap();
    let recording = Run::new()
        .on(&sim)
        .record(program, &["real", library.to_str().unwrap()]);
    assert_eq!(
        recording.rows(
            "select sequence, operation, bytes, peer from collectives order by call_start_ns"
        ),
        json!([
            [1, "all_reduce", 64 << 20, null],
            [2, "all_gather", 4, null],
            [3, "reduce_scatter", 12, null],
            [4, "all_to_all", 16, null],
            [5, "broadcast", 5, 3],
            [6, "reduce", 6, 4],
            [7, "gather", 7, 5],
            [8, "scatter", 8, 6],
            [1, "send", 36, 7],
            [1, "recv", 40, 8]
        ])
    );
    // NCCL refused them all, so none is taken for unfinished.
    assert_eq!(
        recording.rows("select distinct communicator, correlation_id, finished from collectives"),
        json!([["1122334455667788", null, null]])
    );
}
