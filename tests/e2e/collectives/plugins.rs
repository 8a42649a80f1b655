//! A profiler plugin of the user's keeps working, however NCCL would have found it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use monitor_rig::sim::compile;

use super::program;
use crate::harness::{Run, source};

const SAW_ALL: &str = "the user's plugin saw 3\n";

fn plugin(name: &str) -> PathBuf {
    compile(&[source("other_plugin")], &["-shared", "-fPIC"], name).unwrap()
}

fn with_folder_of(file: &Path, libraries: OsString) -> OsString {
    let mut path = libraries;
    path.push(":");
    path.push(file.parent().unwrap());
    path
}

/// The value of `NCCL_PROFILER_PLUGIN` that a job gets.
fn variable_under(run: Run) -> String {
    run.record("sh", &["-c", r#"printf %s "$NCCL_PROFILER_PLUGIN""#])
        .stdout
}

#[test]
fn the_user_s_plugin_gets_its_events_and_the_rows_come_from_the_payloads() {
    let (sim, program) = program("nccl_calls");
    let plugin = plugin("libnccl-profiler.so");
    let search_path = with_folder_of(&plugin, sim.library_path());
    let set_later = format!("LD_LIBRARY_PATH={}", search_path.display());
    for (run, variables) in [
        (
            Run::new().on(&sim).env("NCCL_PROFILER_PLUGIN", &plugin),
            vec![],
        ),
        (Run::new().env("LD_LIBRARY_PATH", &search_path), vec![]),
        (Run::new().on(&sim), vec![set_later.as_str()]),
    ] {
        let words = [&variables[..], &[program.to_str().unwrap(), "plain"]].concat();
        let recording = run.record("env", &words);
        assert_eq!(recording.stdout, SAW_ALL);
        let joined = "select count(end_ns) from collectives where communicator_rank = 1";
        assert_eq!(recording.count(joined), 3);
    }
}

#[test]
fn the_variable_is_left_unset_where_it_would_hide_a_plugin() {
    assert!(variable_under(Run::new()).ends_with("libmonitor_hook.so"));

    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("nccl.conf");
    fs::write(
        &settings,
        "NCCL_DEBUG=WARN\r\nNCCL_PROFILER_PLUGIN=inspector\r\n",
    )
    .unwrap();
    let in_network_plugin = plugin("libnccl-net-cloud.so");
    let search_path = with_folder_of(&in_network_plugin, OsString::new());
    for run in [
        Run::new().env("NCCL_CONF_FILE", &settings),
        Run::new().env("NCCL_NET_PLUGIN", &in_network_plugin),
        Run::new()
            .env("NCCL_NET_PLUGIN", "none,cloud")
            .env("LD_LIBRARY_PATH", &search_path),
    ] {
        assert_eq!(variable_under(run), "");
    }
}
