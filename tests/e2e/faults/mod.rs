//! Jobs, vendor libraries and peers that misbehave, and a daemon that comes and goes.

mod connection;
mod cupti;
mod daemon;
mod flood;
mod forger;
mod job;
mod limits;
mod lost_socket;
mod lost_store;
mod mistaken;
mod stuck_files;
mod threads;

use std::path::Path;

use monitor_rig::sim::Sim;
use serde_json::json;

use crate::harness::{Recording, Store, at_each_coverage, source};

/// Builds a workload as a shared library.
pub fn library(sim: &Sim, name: &str) -> String {
    let built = sim.compile(
        &[source(name)],
        &["-shared", "-fPIC"],
        &format!("{name}.so"),
    );
    built.unwrap().to_str().unwrap().to_owned()
}

/// Deletes a folder in one step, so that a monitor cannot refill it half way.
fn remove_folder(folder: &Path) {
    let aside = folder.with_extension("removed");
    std::fs::rename(folder, &aside).unwrap();
    std::fs::remove_dir_all(aside).unwrap();
}

/// How many kernels of the processes that meet `condition` are joined to their own launch, where
/// the nth launch has grid n.
#[track_caller]
fn rightly_joined(store: &Store, condition: &str) -> i64 {
    store.count(&format!(
        "select count(*) from activity join (
             select process, correlation_id, row_number() over (partition by process order by start_ns) nth
             from calls where category = 'launch' and {condition}
         ) using (process, correlation_id) where grid_x = nth"
    ))
}

/// Asserts that the job printed `launches` last, and that each launch is stored once with its
/// kernel.
#[track_caller]
fn is_whole(recording: &Recording, launches: i64) {
    assert_eq!(recording.printed().last(), Some(&json!(launches)));
    assert_eq!(recording.count("select count(*) from activity"), launches);
    assert_eq!(rightly_joined(recording, "true"), launches);
    recording.lost_nothing();
}
