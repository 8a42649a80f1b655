//! Other clients of CUPTI work as they do without the monitor.

mod guests;
mod kineto;
mod real_libraries;
mod switched_off;
mod torch;

use std::path::{Path, PathBuf};
use std::process::Command;

use monitor_rig::sim::Sim;
use serde_json::Value;

use crate::harness::{Recording, Run, Store, source};

/// The workload `profiler`, with its code in a library of this name.
fn client_in(sim: &Sim, library: &str) -> PathBuf {
    let flags = ["-shared", "-fPIC"];
    let library = sim.compile(&[source("profiler")], &flags, library).unwrap();
    sim.compile(&[] as &[&Path], &[library], "client").unwrap()
}

/// Runs a client with the monitor, and checks that it prints what it prints without.
#[track_caller]
fn as_without_the_monitor(run: Run, sim: &Sim, client: &Path, steps: &str) -> Recording {
    let steps: Vec<_> = steps.split_whitespace().collect();
    let is_for_the_hook = |step: &&&str| ["await-hook", "pause"].contains(step);
    let alone = Command::new(client)
        .args(steps.iter().filter(|step| !is_for_the_hook(step)))
        .env("LD_LIBRARY_PATH", sim.library_path())
        .env("SIM_MAY_FINALIZE", "1")
        .output()
        .unwrap();
    assert!(alone.status.success(), "{alone:?}");
    let recording = run
        .on(sim)
        .env("SIM_MAY_FINALIZE", "1")
        .record(client, &steps);
    assert_eq!(
        recording.stdout.as_bytes(),
        alone.stdout,
        "{}",
        recording.stdout
    );
    recording
}

/// The launches, by their numbers, whose kernels are stored with times and joined to them.
#[track_caller]
fn stored(store: &Store) -> Vec<u64> {
    let sql = "select grid_x from activity where end_ns is not null and api is not null order by 1";
    let rows = store.rows(sql);
    let rows = rows.as_array().unwrap();
    rows.iter().map(|row| row[0].as_u64().unwrap()).collect()
}

/// For each change of the process's coverage, whether it has had device times since.
#[track_caller]
fn device_times(store: &Store) -> Vec<bool> {
    let rows = store.rows(
        "select coverage in ('full', 'hook') from processes where library_version is not null
         order by time_ns",
    );
    let rows = rows.as_array().unwrap();
    let mut changes: Vec<_> = rows.iter().map(|row| row[0] == true).collect();
    changes.dedup();
    changes
}

#[track_caller]
fn last_reason(store: &Store) -> Value {
    store.row("select arg_max(coverage_reason, time_ns) from processes")[0].take()
}
