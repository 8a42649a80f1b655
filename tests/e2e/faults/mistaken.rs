//! A file or a process that could be taken for another.

use monitor_rig::vendor::Cupti;
use monitor_wire::handshake::OLDEST_PROTOCOL;
use rustix::process::Signal;
use serde_json::json;

use super::rightly_joined;
use crate::daemon_rig::Daemon;
use crate::harness::{plain_workload, privileged, sim, skip};

#[test]
fn libcuda_is_probed_though_it_was_first_mapped_under_another_name() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let libcuda = daemon.folder().join("libcuda.so.1");
    let alias = daemon.folder().join("libamdhip64.so");
    std::fs::copy(sim.libcuda(), &libcuda).unwrap();
    std::fs::hard_link(&libcuda, &alias).unwrap();
    let program = sim.workload("stress").unwrap();
    for library in [alias, libcuda] {
        let preload = format!("LD_PRELOAD={}", library.display());
        let words = ["env", &preload, program.to_str().unwrap(), "1", "100"];
        daemon.job(&sim, true, &words).finish();
    }
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    assert_eq!(daemon.store.coverage(), json!(["hook", "full"]));
    assert_eq!(rightly_joined(&daemon.store, "source = 'probe'"), 100);
}

#[test]
fn a_ring_is_not_given_to_the_process_that_has_its_senders_pid_now() {
    if !privileged() {
        return;
    }
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split('.').take(2).flat_map(str::parse).collect();
    if version < vec![6, 5] {
        skip("it needs Linux 6.5, for the pidfd of a socket's peer");
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let program = plain_workload("orphaned_hello");
    daemon.running().stop();
    let words = [program.to_str().unwrap(), &OLDEST_PROTOCOL.to_string()];
    let mut job = daemon.job(&sim, true, &words);
    assert_eq!(job.line(), "ready");
    daemon.running().signal(Signal::CONT);
    assert_eq!(job.finish(), "0\n", "it was welcomed");
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());

    assert_eq!(daemon.store.count("select count(*) from processes"), 0);
    let reasons = daemon.store.rows("select reason from losses");
    assert_eq!(reasons, json!([["process not found"]]));
}
