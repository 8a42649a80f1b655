//! A job under a resource limit ends as it does without the monitor.

use std::process::Command;

use monitor_rig::vendor::Cupti;
use serde_json::json;

use crate::harness::{Recording, Run, at_each_coverage, privileged, sim, skip};

const MIB: u64 = 1 << 20;
/// What the workload `limited` launches.
const LAUNCHES: i64 = 100;

/// Runs a workload after the words of `wrapper`, alone and under `run`, and compares the two.
#[track_caller]
fn as_without_us(run: Run, wrapper: &[&str], workload: &str, arguments: &[&str]) -> Recording {
    let sim = sim(Cupti::V12_8);
    let program = sim.workload(workload).unwrap();
    let words = [wrapper, &[program.to_str().unwrap()], arguments].concat();
    let alone = Command::new(words[0])
        .args(&words[1..])
        .env("LD_LIBRARY_PATH", sim.library_path())
        .output()
        .unwrap();
    assert!(alone.status.success(), "{words:?}: {alone:?}");
    let recording = run.on(&sim).start(words[0], &words[1..]).finish();
    assert_eq!(
        (recording.status, recording.stdout.as_str()),
        (alone.status, str::from_utf8(&alone.stdout).unwrap()),
        "{words:?}: {}",
        recording.stderr
    );
    recording
}

#[track_caller]
fn limited(run: Run, case: &str, amount: u64, when: &str) -> Recording {
    as_without_us(run, &[], "limited", &[case, &amount.to_string(), when])
}

/// Like [`limited`], with a limit that `prlimit` sets before the program starts.
#[track_caller]
fn under_prlimit(run: Run, limits: &[&str]) -> Recording {
    let wrapper = [&["prlimit"], limits].concat();
    as_without_us(run, &wrapper, "limited", &["fsize", "0", "after"])
}

#[track_caller]
fn has_every_kernel(recording: &Recording) {
    assert_eq!(recording.count("select count(api) from activity"), LAUNCHES);
    recording.lost_nothing();
}

/// Asserts that the probes saw every launch, and that the user is told which limit kept the hook
/// out.
#[track_caller]
fn stayed_out(recording: &Recording, limit: &str) {
    recording.says(limit);
    assert_eq!(recording.coverage(), json!(["probes"]));
    let told = format!("select count(*) > 0 from processes where coverage_reason like '%{limit}%'");
    assert_eq!(recording.row(&told), json!([true]));
    assert_eq!(
        recording.count("select count(*) from calls where category = 'launch'"),
        LAUNCHES
    );
}

#[test]
fn a_limit_on_file_size_costs_nothing() {
    for limit in ["--fsize=1000000", "--fsize=0"] {
        for (coverage, run) in at_each_coverage() {
            let recording = under_prlimit(run, &[limit]);
            assert_eq!(recording.coverage(), json!([coverage]));
            has_every_kernel(&recording);
        }
    }
}

#[test]
fn a_limit_on_file_size_that_the_monitor_shares_shrinks_the_ring_or_keeps_the_hook_out() {
    let recording = under_prlimit(Run::under(&["prlimit", "--fsize=10000000"]), &[]);
    recording.says("8192 KiB instead of 16384 KiB");
    has_every_kernel(&recording);
    under_prlimit(Run::under(&["prlimit", "--fsize=100000"]), &[]).says("ulimit -f");
}

#[test]
fn the_job_keeps_every_descriptor_that_its_limit_allows() {
    // With 4, the only free descriptor is the one through which libraries are loaded.
    for (amount, when) in [(4, "before"), (16, "before"), (4, "after")] {
        for (coverage, run) in at_each_coverage() {
            let recording = limited(run, "nofile", amount, when);
            assert_eq!(recording.stdout.lines().count() as u64, amount - 3);
            assert_eq!(recording.coverage(), json!([coverage]));
            has_every_kernel(&recording);
        }
    }
}

#[test]
fn the_job_keeps_every_thread_that_a_tight_limit_allows() {
    if !privileged() {
        return;
    }
    for amount in [1, 5] {
        let recording = limited(Run::new(), "nproc", amount, "before");
        assert_eq!(recording.stdout, format!("{} threads\n", amount - 1));
        stayed_out(&recording, "ulimit -u");
    }
    has_every_kernel(&limited(Run::new(), "nproc", 100, "before"));
    has_every_kernel(&limited(Run::new(), "nproc", 1, "after"));
}

#[test]
fn the_job_keeps_every_thread_that_its_cgroup_allows() {
    if !privileged() {
        return;
    }
    let Some(group) = ["/sys/fs/cgroup/pids", "/sys/fs/cgroup"]
        .into_iter()
        .find_map(|parent| {
            let group = tempfile::tempdir_in(parent).ok()?.keep();
            let is_limited = group.join("pids.max").exists();
            if !is_limited {
                std::fs::remove_dir(&group).unwrap();
            }
            is_limited.then_some(group)
        })
    else {
        return skip("it needs to make a cgroup with pids.max");
    };
    std::fs::write(group.join("pids.max"), "5").unwrap();
    let join = r#"echo $$ > "$0/cgroup.procs" && exec "$@""#;
    let wrapper = ["sh", "-c", join, group.to_str().unwrap()];
    let recording = as_without_us(
        Run::new(),
        &wrapper,
        "limited",
        &["nproc", "1000", "before"],
    );
    std::fs::remove_dir(group).unwrap();
    assert_eq!(recording.stdout, "4 threads\n");
    stayed_out(&recording, "pids.max");
}

#[test]
fn the_hook_stays_out_under_a_tight_limit_on_memory() {
    if !privileged() {
        return;
    }
    for (case, amount, limit) in [
        ("as", 32 * MIB, "ulimit -v"),
        ("as", 300 * MIB, "ulimit -v"),
        ("data", 8 * MIB, "ulimit -d"),
        ("memlock", 8 * MIB, "ulimit -l"),
    ] {
        stayed_out(&limited(Run::new(), case, amount, "before"), limit);
    }
}

#[test]
fn a_roomy_limit_on_memory_costs_at_most_a_smaller_ring() {
    for (case, amount) in [("as", 1100 * MIB), ("data", 160 * MIB)] {
        for when in ["before", "after"] {
            has_every_kernel(&limited(Run::new(), case, amount, when));
        }
    }
    let recording = limited(Run::new(), "data", 160 * MIB, "before");
    recording.says("2048 KiB instead of 16384 KiB");
    has_every_kernel(&under_prlimit(Run::new(), &["--memlock=0"]));
}

#[test]
fn a_job_that_lowers_its_address_space_below_what_the_hook_has_taken_launches_on() {
    has_every_kernel(&limited(Run::new(), "as-unused", 32 * MIB, "after"));
}

#[test]
fn a_job_that_uses_up_its_memory_for_a_while_goes_on() {
    has_every_kernel(&limited(Run::new(), "exhaust", 256 * MIB, "before"));
}

#[test]
fn the_hook_works_with_a_tiny_or_a_huge_limit_on_the_stack() {
    for limit in ["--stack=65536", "--stack=1073741824"] {
        has_every_kernel(&under_prlimit(Run::new(), &[limit]));
    }
}
