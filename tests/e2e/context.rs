//! Ranges, with NVIDIA's NVTX and AMD's ROCTx, and stacks.

use std::path::{Path, PathBuf};

use monitor_rig::sim::Sim;
use monitor_rig::vendor::{self, Cupti};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::amd;
use crate::daemon::is_launching;
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{BOTH_PATHS, Run, Store, at_each_coverage, privileged, sim, source};

/// Builds a workload with NVTX 3.
pub fn with_nvtx(sim: &Sim, name: &str) -> PathBuf {
    sim.compile(
        &[source(name)],
        &[Path::new("-isystem"), &vendor::nvtx_headers().unwrap()],
        name,
    )
    .unwrap()
}

fn legacy_program(sim: &Sim) -> PathBuf {
    let nvtx = vendor::legacy_nvtx().unwrap().display().to_string();
    let flags = [
        "-DLEGACY".to_owned(),
        format!("-isystem{nvtx}/include"),
        format!("{nvtx}/lib/libnvToolsExt.so.1"),
        format!("-Wl,-rpath,{nvtx}/lib"),
    ];
    sim.compile(&[source("ranges")], &flags, "ranges").unwrap()
}

pub fn stacks_program(sim: &Sim) -> PathBuf {
    sim.compile(&[source("stacks")], &["-O0"], "stacks")
        .unwrap()
}

/// Counts all kernels, and those in the right range. The workload names each kernel after its
/// range.
fn rightly_ranged(store: &Store) -> Value {
    store.row("select count(*), count(*) filter (name = coalesce(range, 'none')) from activity where kind = 'kernel'")
}

#[test]
fn work_carries_its_innermost_range_however_that_was_opened() {
    let sim = sim(Cupti::V13_5);
    for program in [with_nvtx(&sim, "ranges"), legacy_program(&sim)] {
        for (coverage, run) in at_each_coverage() {
            let recording = run.on(&sim).record(&program, &["spellings"]);
            assert_eq!(recording.coverage(), json!([coverage]));
            assert_eq!(rightly_ranged(&recording), json!([9, 9]));
            assert_eq!(
                recording.row("select range from activity where kind = 'memset'"),
                json!(["_Z1fv"])
            );
            assert_eq!(
                recording.rows("select name, depth, tid = (select any_value(pid) from processes), duration_ns = end_ns - start_ns from ranges order by start_ns"),
                json!([
                    ["before the GPU", 0, true, true],
                    ["wide é", 1, true, true],
                    ["_Z1fv", 2, true, true],
                    ["NCCL:allreduce", 0, true, true],
                    ["started", null, true, true],
                    ["worker", 0, false, true],
                    ["", 0, true, true],
                    ["never closed", 0, true, null]
                ])
            );
            let outside = "select count(*) from activity a join ranges r on a.range = r.name where call_start_ns not between r.start_ns and r.end_ns";
            assert_eq!(recording.count(outside), 0);
            recording.lost_nothing();
        }
    }
}

#[test]
fn ranges_close_with_a_payload_and_many_by_id_leave_room_for_new_ones() {
    let sim = sim(Cupti::V13_5);
    let recording = Run::new()
        .on(&sim)
        .record(with_nvtx(&sim, "ranges"), &["server"]);
    assert_eq!(rightly_ranged(&recording), json!([4, 4]));
    recording.lost_nothing();
}

#[test]
fn a_thread_in_a_container_has_one_id_in_all_tables() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let program = with_nvtx(&sim, "ranges");
    let script = r#"sleep 1 | unshare --pid --fork "$0" replays"#;
    for flags in [&[][..], &["--no-probes"]] {
        let recording = Run::new()
            .flags(flags)
            .on(&sim)
            .record("sh", &["-c", script, program.to_str().unwrap()]);
        let strangers = "select count(*) filter (tid != pid), any_value(ns_pid)
                         from (select process, tid from calls union select process, tid from ranges) join processes using (process)";
        assert_eq!(recording.row(strangers), json!([0, 1]));
    }
}

#[test]
fn past_the_deepest_nesting_work_has_no_range_and_the_loss_is_counted() {
    let sim = sim(Cupti::V13_5);
    let recording = Run::new()
        .on(&sim)
        .record(with_nvtx(&sim, "ranges"), &["deep"]);
    assert_eq!(rightly_ranged(&recording), json!([3, 3]));
    assert_eq!(recording.count("select count(end_ns) from ranges"), 256);
    assert_eq!(
        recording.row("select reason, sum(count) from losses group by all"),
        json!(["too many open ranges", 44])
    );
}

#[test]
fn ranges_can_be_left_out_and_another_tool_keeps_nvtx() {
    let sim = sim(Cupti::V13_5);
    for run in [
        Run::new().flags(&["--no-ranges"]),
        Run::new().env("NVTX_INJECTION64_PATH", "/absent/tool.so"),
    ] {
        let recording = run
            .on(&sim)
            .record(with_nvtx(&sim, "ranges"), &["spellings"]);
        assert_eq!(
            recording
                .row("select count(*), count(range), (select count(*) from ranges) from activity"),
            json!([10, 0, 0])
        );
    }
}

#[test]
fn a_graphs_kernels_carry_the_range_of_their_capture() {
    for version in BOTH_PATHS {
        let sim = sim(version);
        let recording = Run::new()
            .on(&sim)
            .record(with_nvtx(&sim, "ranges"), &["replays"]);
        let replays = recording.printed()[0].as_i64().unwrap();
        assert_eq!(
            rightly_ranged(&recording),
            json!([4 * replays, 4 * replays])
        );
        assert_eq!(
            recording.count("select count(graph_node_id) from activity where range != 'replay'"),
            2 * replays
        );
    }
}

#[test]
fn a_daemon_that_starts_after_the_capture_learns_the_ranges_all_the_same() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let job = daemon.job(&sim, true, &[with_nvtx(&sim, "ranges"), "replays".into()]);
    daemon.process("the job", |process| is_launching(process, "full"));
    assert!(daemon.stop(Signal::TERM));
    std::fs::remove_dir_all(daemon.store.path()).unwrap();
    daemon.launch(&[]);
    daemon.process("the job", |process| is_launching(process, "full"));
    job.finish();
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(
        daemon
            .store
            .rows("select distinct name, range from activity where api is not null order by all"),
        json!([
            ["attention", "attention"],
            ["replay", "replay"],
            ["softmax", "softmax"]
        ])
    );
}

#[test]
fn hip_work_carries_its_roctx_range() {
    let rocm = amd::rocm();
    let words = amd::words("hip ranges");
    for (_, mut run) in at_each_coverage() {
        let mut environment = rocm.environment();
        let (_, preload) = environment
            .iter_mut()
            .find(|(name, _)| *name == "LD_PRELOAD")
            .unwrap();
        preload.extend([
            " ".as_ref(),
            monitor_rig::rocm::roctx().unwrap().as_os_str(),
        ]);
        run.command.envs(environment);
        let recording = run.record(
            &words[0],
            &words[1..].iter().map(String::as_str).collect::<Vec<_>>(),
        );
        assert_eq!(
            recording.row("select list(range order by grid_x) from activity where name = 'node'"),
            json!([[null, "step", "layer", "step", "started", null]])
        );
        assert_eq!(
            recording.count(
                "select count(*) from activity where category = 'memset' and range = 'layer'"
            ),
            1
        );
        assert_eq!(
            recording.rows("select name, depth, duration_ns > 0 from ranges order by start_ns"),
            json!([
                ["step", 0, true],
                ["layer", 1, true],
                ["started", null, true]
            ])
        );
    }
}

/// Checks the stacks of `tests/workloads/stacks.c`, whose program had this path.
fn has_the_programs_stacks(store: &Store, program: &str) {
    let chains = store.rows(&format!(
        "with chains as (
             select stack_id, count(*) as frames, list(function order by depth) filter (module = '{program}' or address is null) as names
             from (select distinct stack_id, depth, function, module, address from stacks) group by all)
         select short_name, count(*), names[:3], if(frames > 100, [frames::text, names[-1]], null)
         from activity left join chains using (stack_id) group by all order by min(start_ns)"
    ));
    assert_eq!(
        chains,
        json!([
            ["matmul", 3, ["model::matmul()", "forward", "main"], null],
            ["matmul", 1, ["model::matmul()", "backward", "main"], null],
            ["Memset", 1, ["clear", "main"], null],
            [
                "recursive",
                1,
                ["recursive", "recursive", "recursive"],
                ["126", "[too deep]"]
            ],
            [
                "beneath",
                1,
                ["beneath", "frameless", "[no frame pointer]"],
                null
            ]
        ])
    );
    assert_eq!(
        store.count("select count(*) from calls join activity using (correlation_id, stack_id)"),
        7
    );
    store.lost_nothing();
}

#[test]
fn stacks_are_symbolised_though_the_program_ends_at_once() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let program = stacks_program(&sim);
    for flags in [
        &["--stacks"][..],
        &["--stacks", "--call-times", "--links", "perf"],
    ] {
        has_the_programs_stacks(
            &Run::new().flags(flags).on(&sim).record(&program, &[]),
            program.to_str().unwrap(),
        );
    }
    let without = Run::new().on(&sim).record(&program, &[]);
    assert_eq!(
        without.row("select count(stack_id), (select count(*) from stacks) from activity"),
        json!([0, 0])
    );
}

#[test]
fn stacks_are_symbolised_from_a_file_that_only_a_container_has() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&["--stacks"]);
    let root = daemon.folder().join("root");
    std::fs::create_dir(&root).unwrap();
    let script = r#"mount -t tmpfs tmpfs "$0" && cp "$1" "$0/train" && exec "$0/train""#;
    let mut command = daemon.enter_job(true);
    command
        .args(["unshare", "--pid", "--fork", "--mount", "sh", "-c", script])
        .arg(&root)
        .arg(stacks_program(&sim));
    Job::spawn(command.env("LD_LIBRARY_PATH", sim.library_path())).finish();
    assert!(daemon.stop(Signal::TERM));
    has_the_programs_stacks(&daemon.store, root.join("train").to_str().unwrap());
}
