//! Every piece of work is joined to the call that made it, and to no other.

use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};

use crate::harness::{BOTH_PATHS, Recording, Run, privileged, sim};

/// Counts the kernels that are joined to their own launch. The workloads give a thread's nth launch
/// a `grid_x` of n.
fn rightly_joined(recording: &Recording) -> i64 {
    recording.count(
        "with launches as (
             select *, row_number() over (partition by process, tid order by start_ns, correlation_id) as nth
             from calls where category = 'launch')
         select count(*) from activity a join launches c using (process, correlation_id)
         where a.grid_x = c.nth and a.tid = c.tid and a.call_start_ns = c.start_ns and a.stream = c.stream",
    )
}

#[test]
fn a_million_launches_from_two_processes_with_equal_vendor_ids() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let stress = sim.workload("stress").unwrap();
    // Paced, because sixteen threads flat out leave the monitor a seventeenth of the machine.
    let script = r#""$0" 8 62500 2500 & unshare --pid --fork "$0" 8 62500 2500 && wait $!"#;
    let recording = Run::new()
        .on(&sim)
        .record("sh", &["-c", script, stress.to_str().unwrap()]);

    recording.lost_nothing();
    assert_eq!(recording.coverage(), json!(["full", "full"]));
    assert_eq!(recording.row("select count(distinct process) filter (ns_pid = 1), count(distinct process) filter (ns_pid = pid) from processes"), json!([1, 1]));
    let shape = recording.row(
        "select count(*), count(distinct (process, correlation_id)), count(distinct (process, tid, grid_y)),
                count(distinct vendor_correlation_id) < 600000, (select count(*) from calls where category = 'launch' and source = 'probe')
         from activity",
    );
    assert_eq!(shape, json!([1_000_000, 1_000_000, 16, true, 1_000_000]));
    assert_eq!(rightly_joined(&recording), 1_000_000);

    let stored = recording.rows("select distinct a.grid_y - 1, c.stream_handle from activity a join calls c using (process, correlation_id)");
    for thread in recording.printed() {
        assert!(
            stored
                .as_array()
                .unwrap()
                .contains(&json!([thread["thread"], thread["stream_handle"]])),
            "{thread}"
        );
    }
}

#[test]
fn a_graph_of_n_nodes_replayed_m_times_gives_n_times_m_joined_rows() {
    if !privileged() {
        return;
    }
    for version in BOTH_PATHS {
        for (arguments, api) in [
            (&["50", "40"][..], "cuGraphLaunch"),
            (&["50", "40", "runtime"], "cudaGraphLaunch"),
        ] {
            let recording = Run::new().workload(&sim(version), "graph", arguments);
            let replays = recording.rows(
                "select api, nodes, rows, count(*) from (
                     select c.api, count(distinct graph_node_id) nodes, count(graph_id) as rows
                     from activity left join calls c using (process, correlation_id) group by correlation_id, c.api)
                 group by all",
            );
            assert_eq!(replays, json!([[api, 50, 50, 40]]));
            let launches = recording.rows("select api, captured, count(*) from calls where category = 'launch' group by all order by captured");
            assert_eq!(
                launches,
                json!([[api, false, 40], ["cuLaunchKernel", true, 50]])
            );
            recording.lost_nothing();
        }
    }
}

/// Compares `calls` and `activity` with what the workload says that it did.
fn check_variants(recording: &Recording, source: &str, rename: impl Fn(&str) -> String) {
    let stored = recording.rows(
        "select c.api, c.source, c.stream_handle, c.bytes, c.address, c.result, count(a.kind),
                any_value([grid_x, grid_y, grid_z]) filter (a.api not like '%Graph%' and grid_x is not null),
                any_value([block_x, block_y, block_z]) filter (a.api not like '%Graph%' and grid_x is not null)
         from calls c left join activity a using (process, correlation_id)
         where c.api not like '%GraphInstantiate%' group by 1, 2, 3, 4, 5, 6, c.start_ns order by c.start_ns",
    );
    let printed = recording.printed();
    let names =
        |rows: &[Value], key: &dyn Fn(&Value) -> String| rows.iter().map(key).collect::<Vec<_>>();
    assert_eq!(
        names(stored.as_array().unwrap(), &|row| row[0]
            .as_str()
            .unwrap()
            .to_owned()),
        names(&printed, &|call| rename(call["api"].as_str().unwrap()))
    );
    for (row, call) in stored.as_array().unwrap().iter().zip(&printed) {
        let api = row[0].as_str().unwrap();
        // The workload gives the target of 1D transfers only, and the geometry of captured launches
        // too.
        let address = if call["address"].is_null() && api.contains("2D") {
            &row[4]
        } else {
            &call["address"]
        };
        let geometry = |key| {
            if call["records"] == 0 {
                &Value::Null
            } else {
                &call[key]
            }
        };
        let expected = json!([
            api,
            source,
            call["stream_handle"],
            call["bytes"],
            address,
            call["result"],
            call["records"],
            geometry("grid"),
            geometry("block")
        ]);
        assert_eq!(*row, expected);
    }
    assert_eq!(
        recording.count("select count(*) from activity where api is null"),
        0
    );
    recording.lost_nothing();
}

#[test]
fn every_driver_function_gives_one_row_with_its_arguments() {
    if !privileged() {
        return;
    }
    for (version, links) in [(Cupti::V12_0, "multi"), (Cupti::V13_5, "perf")] {
        let recording =
            Run::new()
                .flags(&["--links", links])
                .workload(&sim(version), "variants", &[]);
        check_variants(&recording, "probe", str::to_owned);
        assert_eq!(
            recording.rows("select error from calls where result != 0"),
            json!([["CUDA_ERROR_OUT_OF_MEMORY"]])
        );
        recording.says("the first with CUDA_ERROR_OUT_OF_MEMORY from cuMemAlloc_v2");
    }
}

#[test]
fn every_runtime_function_gives_one_row_though_it_calls_the_driver() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_0);
    let recording =
        Run::new()
            .flags(&["--launch-layer", "runtime"])
            .workload(&sim, "variants", &["runtime"]);
    check_variants(&recording, "probe", str::to_owned);
    assert_eq!(
        recording.rows("select error from calls where result != 0"),
        json!([["cudaErrorMemoryAllocation"]])
    );

    let in_driver = |api: &str| api.replace("cudaLaunch", "cuLaunch").replace("ExC", "Ex");
    check_variants(
        &Run::new().workload(&sim, "variants", &["runtime"]),
        "probe",
        in_driver,
    );
}

#[test]
fn the_hook_reports_the_same_calls_without_probes() {
    for (version, arguments) in [(Cupti::V12_8, &[][..]), (Cupti::V13_3, &["runtime"])] {
        let layer = if arguments.is_empty() {
            "driver"
        } else {
            "runtime"
        };
        let recording = Run::new()
            .flags(&["--no-probes", "--launch-layer", layer])
            .workload(&sim(version), "variants", arguments);
        check_variants(&recording, "hook", str::to_owned);
        assert_eq!(
            recording.count("select count(*) from calls where correlation_id >> 62 != 1"),
            0
        );
    }
}

#[test]
fn a_static_stripped_runtime_gives_the_same_counts() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_0);
    let counts = |program| {
        let recording = Run::new().on(&sim).record(program, &["runtime"]);
        let work = recording.rows("select c.category, a.kind, count(*) from activity a left join calls c using (process, correlation_id) group by all order by all");
        (
            work,
            recording
                .rows("select category, source, count(*) from calls group by all order by all"),
        )
    };
    assert_eq!(
        counts(sim.workload_static_runtime("variants").unwrap()),
        counts(sim.workload("variants").unwrap())
    );
}

#[test]
fn ids_stay_right_where_the_vendors_wrap_around() {
    if !privileged() {
        return;
    }
    for version in BOTH_PATHS {
        let run = Run::new().env("SIM_FIRST_CORRELATION_ID", (u32::MAX - 1000).to_string());
        let recording = run.workload(&sim(version), "stress", &["1", "2000"]);
        let ids = recording
            .row("select min(vendor_correlation_id), max(vendor_correlation_id) from activity");
        assert_eq!(ids, json!([1, u32::MAX]));
        assert_eq!(rightly_joined(&recording), 2000);
    }
}

#[test]
fn the_slot_of_a_finished_thread_is_used_again() {
    if !privileged() {
        return;
    }
    let recording = Run::new().workload(&sim(Cupti::V13_5), "scenario", &["threads", "3000"]);
    let joined = recording.count(
        "with launches as (select *, row_number() over (order by start_ns) nth from calls where category = 'launch' and source = 'probe')
         select count(*) from activity a join launches c using (process, correlation_id) where a.grid_x = c.nth",
    );
    assert_eq!(joined, 3000);
}

#[test]
fn nothing_is_joined_across_exec() {
    if !privileged() {
        return;
    }
    let recording = Run::new().workload(&sim(Cupti::V13_5), "scenario", &["exec"]);
    let programs = recording.rows(
        "select name, count(distinct correlation_id), bool_and(launch_delay_ns >= 0), max(call_start_ns) < (select min(call_start_ns) from activity where name = 'after_exec')
         from activity group by name order by name",
    );
    assert_eq!(
        programs,
        json!([
            ["after_exec", 10, true, false],
            ["before_exec", 10, true, true]
        ])
    );
    assert_eq!(
        recording.row(
            "select count(distinct process), arg_max(command, time_ns) like '%exec again' from processes"
        ),
        json!([1, true])
    );
    recording.lost_nothing();
}
