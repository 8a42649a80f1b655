//! What a job does to its own process must work as it does without the hook.

use std::os::unix::process::ExitStatusExt;

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{at_each_coverage, is_whole, library, rightly_joined, source};
use crate::harness::{BOTH_PATHS, Run, privileged, sim};

#[test]
fn sigterm_ends_the_job_and_what_it_held_is_an_unknown_loss() {
    let sim = sim(Cupti::V13_5);
    let recording = Run::new()
        .on(&sim)
        .start(sim.workload("unruly").unwrap(), &["terminate"])
        .finish();
    assert_eq!(
        (recording.status.signal(), recording.stdout.as_str()),
        (Some(libc::SIGTERM), "")
    );
    assert_eq!(
        recording.count("select count(*) from calls where category = 'launch'"),
        10
    );
    // A flush may have come just before the signal.
    if recording.count("select count(*) from activity") != 10 {
        assert_eq!(
            recording.rows("select reason, count from losses"),
            json!([["process ended with work unreported", null]])
        );
    }
}

#[test]
fn exit_from_a_constructor_during_dlopen_delivers_the_last_records() {
    for sim in BOTH_PATHS.map(sim) {
        let arguments = ["load", &library(&sim, "exit_on_load")];
        let recording = Run::new()
            .on(&sim)
            .start(sim.workload("unruly").unwrap(), &arguments)
            .finish();
        assert_eq!(recording.status.code(), Some(5), "{}", recording.stderr);
        assert_eq!(rightly_joined(&recording, "true"), 10);
        recording.lost_nothing();
    }
}

#[test]
fn a_job_is_followed_after_its_main_thread_has_left() {
    is_whole(
        &Run::new().workload(&sim(Cupti::V13_5), "unruly", &["main-leaves"]),
        110,
    );
}

#[test]
fn none_of_a_thousand_forked_children_holds_the_connection() {
    is_whole(
        &Run::new().workload(&sim(Cupti::V12_8), "unruly", &["fork", "1000"]),
        1010,
    );
}

#[test]
fn return_probes_do_not_kill_a_job_under_seccomp() {
    if !privileged() {
        return;
    }
    let recording = Run::new().workload(&sim(Cupti::V13_5), "unruly", &["confined"]);
    is_whole(&recording, 100);
    let syncs = "select count(end_ns) from calls where category = 'sync' and source = 'probe'";
    assert_eq!(recording.count(syncs), 10);
}

#[test]
fn ids_stay_right_after_siglongjmp_and_pthread_cancel_out_of_a_sync() {
    for (coverage, run) in at_each_coverage() {
        let recording = run.workload(&sim(Cupti::V13_5), "unruly", &["abandon-syncs"]);
        assert_eq!(recording.coverage(), json!([coverage]));
        is_whole(&recording, 61);
        let returned = "select count(end_ns) from calls where category = 'sync'";
        assert_eq!(recording.count(returned), 6, "{coverage}");
    }
}

#[test]
fn threads_beyond_the_mailboxs_slots_keep_their_work_and_take_no_others_id() {
    if !privileged() {
        return;
    }
    let recording = Run::new().workload(&sim(Cupti::V13_5), "unruly", &["crowd", "1100"]);
    assert_eq!(recording.stdout, "1100\n");
    assert_eq!(
        recording.count("select count(*) from calls where category = 'launch'"),
        1100
    );
    let work = "select count(api), count(distinct a.tid), count(c.tid), count(*) filter (a.tid != c.tid)
                from activity a left join (select correlation_id, tid from calls) c using (correlation_id)";
    // Of the 1,024 slots, the monitor has one and the main thread another.
    assert_eq!(recording.row(work), json!([1100, 1100, 1022, 0]));
    recording.lost_nothing();
}

#[test]
fn a_launch_makes_the_hook_neither_allocate_nor_lock_nor_call_the_kernel() {
    let sim = sim(Cupti::V13_5);
    let program = sim
        .compile(&[source("launch_audit")], &["-rdynamic"], "launch_audit")
        .unwrap();
    for (coverage, run) in at_each_coverage() {
        let recording = run.on(&sim).record(&program, &["5000"]);
        assert_eq!(recording.coverage(), json!([coverage]));
        assert_eq!(recording.count("select count(api) from activity"), 5000);
        let [allocations, locks, system_calls]: [u32; 3] =
            serde_json::from_str(&recording.stdout).unwrap();
        // CUPTI asks for its buffers inside launches, which also shows that the audit sees the
        // hook.
        assert!(
            (1..200).contains(&allocations),
            "{coverage}: {allocations} allocations"
        );
        assert!(
            system_calls <= 2 * allocations,
            "{coverage}: {system_calls} system calls"
        );
        assert_eq!(locks, 0, "{coverage}");
    }
}
