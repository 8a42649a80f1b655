//! Jobs whose files or memory do not answer. They hold up neither the daemon nor the job beside
//! them.

use std::path::{Path, PathBuf};

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::json;

use super::rightly_joined;
use crate::daemon_rig::{Daemon, Job};
use crate::harness::{plain_workload, privileged, sim, skip, wait_until};

/// A file system in the daemon's namespace, in which every name is a copy of libcuda.
struct FileServer {
    process: Job,
    folder: PathBuf,
}

impl FileServer {
    fn start(daemon: &Daemon, sim: &Sim) -> Self {
        let folder = daemon.folder().join("mount");
        std::fs::create_dir(&folder).unwrap();
        let words = [plain_workload("file_server"), folder.clone(), sim.libcuda()];
        let mut process = daemon.job(sim, false, &words);
        assert_eq!(process.line(), "ready");
        Self { process, folder }
    }

    fn go_down(&self) {
        self.process.stop();
    }

    fn come_back(&self) {
        self.process.signal(Signal::CONT);
    }
}

fn has_fuse() -> bool {
    let has_fuse = std::fs::File::open("/dev/fuse").is_ok();
    if !has_fuse {
        skip("it needs /dev/fuse");
    }
    has_fuse
}

/// Starts `prompted` with a name and with `preload` as a shell expands it. All of `libcuda` is read
/// first, so that the job itself need not wait for it later.
fn prompted(daemon: &Daemon, sim: &Sim, name: &str, preload: &str, libcuda: &Path) -> Job {
    let script =
        format!(r#"cat "$1" >/dev/null; MONITOR_JOB={name} LD_PRELOAD="{preload}" exec "$0""#);
    let program = sim.workload("prompted").unwrap();
    let words = [
        "sh".as_ref(),
        "-c".as_ref(),
        script.as_ref(),
        &*program,
        libcuda,
    ];
    let mut job = daemon.job(sim, true, &words);
    assert_eq!(job.line(), "loaded");
    job
}

/// Its libcuda is `libcuda`, and its hook is loaded from the start.
fn with_early_hook(daemon: &Daemon, sim: &Sim, name: &str, libcuda: &Path) -> Job {
    prompted(daemon, sim, name, "$LD_PRELOAD $1", libcuda)
}

fn ask(job: &mut Job, request: &str) {
    job.say(request);
    assert_eq!(job.line(), request);
}

fn await_coverage(daemon: &Daemon, name: &str, coverage: &str) -> String {
    let process = daemon.process(&format!("{name} to have coverage {coverage}"), |process| {
        process["job"] == name && process["coverage"] == coverage
    });
    process["coverage_reason"].to_string()
}

/// Asserts that each launch of a job is stored once with its kernel, and where the calls came from.
#[track_caller]
fn assert_exact(daemon: &Daemon, name: &str, printed: &str, sources: &[&str]) {
    let launches: i64 = printed.trim().parse().unwrap();
    let of_job = format!("process in (select process from processes where job = '{name}')");
    let counts = daemon.store.row(&format!(
        "select count(*), list(distinct source order by source), (select count(*) from activity where {of_job})
         from calls where category = 'launch' and {of_job}"
    ));
    assert_eq!(counts, json!([launches, sources, launches]), "{name}");
    assert_eq!(rightly_joined(&daemon.store, &of_job), launches, "{name}");
}

#[test]
fn jobs_on_a_file_server_that_is_down_are_recorded_by_their_hooks_and_probed_once_it_is_back() {
    if !privileged() || !has_fuse() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let server = FileServer::start(&daemon, &sim);
    let libcuda = server.folder.join("libcuda.so.1");
    // The first one's hook can be probed. The second loads its hook when its probing is stuck.
    let mut early = with_early_hook(&daemon, &sim, "early", &libcuda);
    let mut late = prompted(&daemon, &sim, "late", "$1", &libcuda);
    server.go_down();
    daemon.launch(&["--stacks"]);
    await_coverage(&daemon, "late", "none");
    early.say("keep");
    late.say("keep");

    let mut healthy = with_early_hook(&daemon, &sim, "healthy", &sim.libcuda());
    ask(&mut healthy, "launch");
    await_coverage(&daemon, "healthy", "full");
    for (name, job) in [("early", &mut early), ("late", &mut late)] {
        assert_eq!(job.line(), "keep");
        let reason = await_coverage(&daemon, name, "hook");
        assert!(reason.contains("its files have not answered"), "{reason}");
    }
    wait_until("a warning", || daemon.log().contains("do not answer"));
    let (head, metrics) = daemon.get("/metrics");
    assert!(
        head.contains("200") && metrics.contains("healthy"),
        "{metrics}"
    );

    server.come_back();
    for (name, job) in [("early", &mut early), ("late", &mut late)] {
        await_coverage(&daemon, name, "full");
        ask(job, "launch");
    }
    let [early, late, healthy] = [early, late, healthy].map(Job::finish);
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    assert_exact(&daemon, "early", &early, &["hook", "probe"]);
    assert_exact(&daemon, "late", &late, &["hook", "probe"]);
    assert_exact(&daemon, "healthy", &healthy, &["probe"]);
    daemon.store.lost_nothing();
}

#[test]
fn the_daemon_pauses_and_stops_while_a_file_server_is_down() {
    if !privileged() || !has_fuse() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let server = FileServer::start(&daemon, &sim);
    let libcuda = server.folder.join("libcuda.so.1");
    let mut probed = with_early_hook(&daemon, &sim, "probed", &libcuda);
    // It holds the library of a probed job when the server goes down, and then waits for it.
    daemon.launch(&["--stacks"]);
    await_coverage(&daemon, "probed", "probes");
    server.go_down();
    for command in ["pause", "resume"] {
        assert!(daemon.monitor(&[command]).status.success());
    }
    ask(&mut probed, "launch");
    await_coverage(&daemon, "probed", "hook");
    let launches = probed.finish();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    assert_exact(&daemon, "probed", &launches, &["hook"]);
}

#[test]
fn a_job_that_holds_the_lock_of_its_memory_holds_up_only_the_probes_of_its_own_libraries() {
    if !privileged() || !has_fuse() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let server = FileServer::start(&daemon, &sim);
    // A copy, so that no other test's monitor has to wait for the stuck process.
    let libcuda = daemon.folder().join("libcuda.so.1");
    std::fs::copy(sim.libcuda(), &libcuda).unwrap();
    let mut command = daemon.enter();
    command.args(["env", "MONITOR_JOB=stuck"]);
    command.arg(format!("LD_PRELOAD={}", libcuda.display()));
    command.arg(sim.workload("prompted").unwrap());
    let mut stuck = Job::spawn(command.arg(server.folder.join("unread")));
    assert_eq!(stuck.line(), "loaded");
    await_coverage(&daemon, "stuck", "probes");
    server.go_down();
    stuck.say("lock");
    wait_until("a warning", || daemon.log().contains("do not answer"));

    // The kernel could probe the shared library only by stopping every fork on the host.
    let mut sharing = with_early_hook(&daemon, &sim, "sharing", &libcuda);
    let mut healthy = with_early_hook(&daemon, &sim, "healthy", &sim.libcuda());
    ask(&mut sharing, "launch");
    ask(&mut healthy, "launch");
    await_coverage(&daemon, "sharing", "hook");
    let healthy = healthy.finish();
    assert!(daemon.get("/metrics").1.contains("sharing"));

    server.come_back();
    await_coverage(&daemon, "sharing", "full");
    ask(&mut sharing, "launch");
    let sharing = sharing.finish();
    stuck.finish();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    assert_exact(&daemon, "sharing", &sharing, &["hook", "probe"]);
    assert_exact(&daemon, "healthy", &healthy, &["probe"]);
    daemon.store.lost_nothing();
}

/// Sends a file with a message that is too short, twice with a hello, and after a hello.
const SEND_FILE: &str = "
import os, socket, sys
file = os.open(sys.argv[1], os.O_RDONLY)
print('opened', flush=True)
input()
hello = int(sys.argv[2]).to_bytes(4, 'little')
for messages in [[(b'x', [file])], [(hello, [file, file])], [(hello, []), (b'x', [file])]]:
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(os.environ['MONITOR_SOCKET'])
    for message, files in messages:
        try:
            socket.send_fds(link, [message], files)
        except BrokenPipeError:
            pass
print('sent', flush=True)
sys.stdin.read()
";

#[test]
fn a_descriptor_that_blocks_when_it_is_closed_holds_up_no_other_job() {
    if !privileged() || !has_fuse() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let server = FileServer::start(&daemon, &sim);
    let file = server.folder.join("any");
    let protocol = monitor_wire::handshake::PROTOCOL.to_string();
    let words = [
        "python3",
        "-c",
        SEND_FILE,
        file.to_str().unwrap(),
        &protocol,
    ];
    let mut sender = daemon.job(&sim, true, &words);
    assert_eq!(sender.line(), "opened");
    server.go_down();
    ask(&mut sender, "sent");

    let mut healthy = with_early_hook(&daemon, &sim, "healthy", &sim.libcuda());
    ask(&mut healthy, "launch");
    await_coverage(&daemon, "healthy", "full");
    let healthy = healthy.finish();
    server.come_back();
    sender.finish();
    assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    assert_exact(&daemon, "healthy", &healthy, &["probe"]);
}
