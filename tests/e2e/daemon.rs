//! The daemon finds jobs, tells a hung one, and answers only what each user may know.

use std::fs;
use std::process::{Command, Output};

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon_rig::{Daemon, Job};
use crate::harness::{MONITOR, eventually, privileged, sim, wait_until};

/// Runs a program as another user, who can still read the test's files.
const AS_NOBODY: [&str; 6] = [
    "setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
];

pub fn scenario(daemon: &Daemon, sim: &Sim, hooked: bool, arguments: &[&str]) -> Job {
    let program = sim.workload("scenario").unwrap();
    let mut job = daemon.job(
        sim,
        hooked,
        &[&[program.to_str().unwrap()], arguments].concat(),
    );
    assert_eq!(job.line(), "ready");
    job
}

pub fn is_launching(process: &Value, coverage: &str) -> bool {
    process["coverage"] == coverage
        && process["launches_per_second"].as_f64() > Some(0.0)
        && (coverage == "probes" || !process["last_kernel"].is_null())
}

#[track_caller]
pub fn refusal(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn jobs_from_before_the_daemon_are_found_and_follow_it_through_a_restart() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let jobs = [true, false].map(|hooked| scenario(&daemon, &sim, hooked, &["forever"]));
    let mut keys = Vec::new();
    for _ in 0..2 {
        // With so long an interval, only the flush on SIGTERM writes anything.
        daemon.launch(&["--flush-interval", "1h"]);
        keys.push(["full", "probes"].map(|coverage| {
            daemon.process(coverage, |process| is_launching(process, coverage))["process"].clone()
        }));
        assert!(daemon.stop(Signal::TERM), "{}", daemon.log());
    }
    assert_eq!(keys[0], keys[1]);
    let [hooked, _] = jobs.map(|job| job.finish().trim().parse::<i64>().unwrap());

    let store = &daemon.store;
    assert_eq!(
        store.row(
            "select count(*) = count(distinct (process, correlation_id)), count(distinct process) from calls"
        ),
        json!([true, 2])
    );
    // The nth launch has grid n, so the distance from one to the next must be the same in both
    // tables.
    let steps = "select count(distinct grid_x - nth) <= 2, count(*) > 100, count(*) = count(distinct grid_x)
                 from activity join (select *, row_number() over (partition by process order by start_ns) nth from calls where category = 'launch') using (process, correlation_id)";
    assert_eq!(store.row(steps), json!([true, true, true]));
    assert!(store.count("select max(grid_x) from activity") <= hooked);
    assert!(
        store
            .count("select sum(count) from losses where reason = 'no monitor connected: activity'")
            > 0
    );
    assert!(!daemon.socket().exists());
}

#[test]
fn a_hung_gpu_shows_in_top_dump_and_waits_with_the_hook_and_without() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::start(&["--flush-interval", "1h"]);
    let mut jobs = [true, false].map(|hooked| scenario(&daemon, &sim, hooked, &["hang", "600000"]));
    wait_until("both jobs", || {
        daemon.snapshot()["processes"].as_array().unwrap().len() == 2
    });
    for job in &mut jobs {
        job.close_stdin();
    }

    for coverage in ["full", "probes"] {
        let process = daemon.process("a stall", |process| {
            process["coverage"] == coverage && process["state"] == "stalled"
        });
        assert_eq!(process["open_calls"][0]["api"], "cuStreamSynchronize");
        assert!(
            process["waited_ns"].as_i64() >= Some(2_000_000_000)
                && process["in_sync"]["share"].as_f64() > Some(0.0),
            "{process}"
        );
        let dump = String::from_utf8(
            daemon
                .monitor(&["dump", &process["pid"].to_string()])
                .stdout,
        )
        .unwrap();
        assert!(
            dump.contains("STALLED for") && dump.contains("cuStreamSynchronize"),
            "{dump}"
        );
        if coverage == "full" {
            let stream = &process["streams"][0];
            assert_eq!(
                json!([
                    stream["outstanding"],
                    stream["last_kernel"]["name"],
                    process["allocated_bytes"]
                ]),
                json!([1, "scenario", 1 << 20])
            );
            assert_eq!(process["open_calls"][0]["stream"], stream["stream"]);
        }
    }
    assert_eq!(daemon.snapshot()["devices"][0]["stalled"], true);
    let listed = || {
        monitor_rig::duckdb::query(
            daemon.store.path(),
            "select api from waits join processes using (process) group by api, process",
        )
        .ok()
    };
    assert_eq!(
        json!(eventually("the waits", || listed().filter(|rows| rows.len() == 2))),
        json!([["cuStreamSynchronize"], ["cuStreamSynchronize"]])
    );
    assert!(refusal(&daemon.monitor(&["dump", "1"])).contains("process 1 is not watched"));
}

#[test]
fn a_job_that_hung_before_the_daemon_started_is_not_called_idle() {
    if privileged() {
        let sim = sim(Cupti::V13_5);
        let mut daemon = Daemon::not_yet_started();
        let mut job = scenario(&daemon, &sim, false, &["hang", "600000"]);
        job.close_stdin();
        std::thread::sleep(std::time::Duration::from_secs(2));
        daemon.launch(&[]);
        assert_eq!(daemon.process("the job", |_| true)["state"], "unknown");
    }
}

#[test]
fn a_hung_amd_gpu_shows_too() {
    if privileged() {
        let daemon = Daemon::start(&[]);
        let _job = Job::spawn(
            daemon
                .enter_job(true)
                .args(crate::amd::words("hip hang 600000"))
                .envs(crate::amd::rocm().environment()),
        );
        let process = daemon.process("a stall", |process| {
            process["state"] == "stalled"
                && process["open_calls"][0]["api"] == "hipStreamSynchronize"
        });
        assert_eq!(
            json!([
                process["coverage"],
                process["streams"][0]["outstanding"],
                process["last_kernel"].is_object()
            ]),
            json!(["full", 1, true])
        );
    }
}

#[test]
fn two_containers_on_one_overlay_are_told_apart_and_counted_once() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&[]);
    let image = daemon.folder().join("image");
    fs::create_dir(&image).unwrap();
    for library in [sim.libcuda(), sim.libcupti()] {
        fs::copy(&library, image.join(library.file_name().unwrap())).unwrap();
    }
    let start = |(rank, launches): (u32, &str)| {
        let own = daemon.folder().join(rank.to_string());
        for name in ["upper", "work", "root"] {
            fs::create_dir_all(own.join(name)).unwrap();
        }
        let script = r#"cd "$0" && mount -t overlay -o "lowerdir=../image,upperdir=upper,workdir=work" overlay root && LD_LIBRARY_PATH="$0/root" exec "$@""#;
        let mut command = daemon.enter_job(true);
        command
            .args(["unshare", "--pid", "--fork", "--mount", "sh", "-c", script])
            .arg(own)
            .arg(sim.workload("stress").unwrap())
            .args(["1", launches, "2000"]);
        Job::spawn(
            command
                .env("RANK", rank.to_string())
                .env("KUBERNETES_SERVICE_HOST", "none")
                .env("POD_NAME", format!("worker-{rank}")),
        )
    };
    for job in [(0, "3000"), (1, "4000")].map(start) {
        job.finish();
    }
    assert!(daemon.stop(Signal::TERM));
    let containers = daemon.store.rows(
        "select rank, pod, ns_pid, coverage, (select count(*) from calls c where c.process = p.process and category = 'launch' and source = 'probe'),
                (select count(distinct correlation_id) from activity a where a.process = p.process)
         from processes p where exit_code = 0 or end_ns is not null order by rank",
    );
    assert_eq!(
        containers,
        json!([
            [0, "worker-0", 1, "full", 3000, 3000],
            [1, "worker-1", 1, "full", 4000, 4000]
        ])
    );
}

/// How many descriptors a process has open, and how many hook rings it has mapped.
fn descriptors_and_rings(pid: u32) -> (usize, usize) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    (descriptors, maps.matches("monitor-ring").count())
}

fn heap_kb(pid: u32) -> i64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_thousand_short_lived_processes_leave_nothing_behind() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::start(&["--flush-interval", "500ms", "--ring-size", "64KiB"]);
    let pid = daemon.pid();
    let held = || descriptors_and_rings(pid);
    let at_rest = eventually("the daemon to settle", || {
        Some(held()).filter(|before| daemon.snapshot().is_object() && held() == *before)
    });
    let run = |count: u32| {
        let script = format!(
            r#"seq {count} | MONITOR_RING_BYTES=65536 xargs -P 6 -I X "$0" 1 3 > /dev/null"#
        );
        daemon
            .job(
                &sim,
                true,
                &[
                    "sh",
                    "-c",
                    &script,
                    sim.workload("stress").unwrap().to_str().unwrap(),
                ],
            )
            .finish();
        wait_until("descriptors, links and rings to go", || {
            held() <= at_rest && held().1 == 0
        });
        assert_eq!(daemon.snapshot()["processes"], json!([]));
        heap_kb(pid)
    };
    let warm = run(300);
    let after = run(1000);
    // A leak of one page for each process would be 4,000 kB.
    assert!(after - warm < 4000, "{warm} kB grew to {after} kB");
    assert!(daemon.stop(Signal::TERM));
    assert_eq!(
        daemon
            .store
            .row("select count(distinct process), count(api) from activity"),
        json!([1300, 3900])
    );
}

/// How many `uprobe_multi` links the daemon holds.
fn probe_links(daemon: &Daemon) -> usize {
    fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid()))
        .unwrap()
        .flatten()
        .filter(|entry| {
            fs::read_to_string(entry.path()).is_ok_and(|info| info.contains("probe_multi"))
        })
        .count()
}

#[test]
fn pause_takes_every_probe_off_and_resume_brings_all_back() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V12_8);
    let mut daemon = Daemon::start(&[]);
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let links = || probe_links(&daemon);
    for _ in 0..2 {
        daemon.process("full coverage", |process| is_launching(process, "full"));
        assert!(links() > 0);
        assert!(daemon.monitor(&["pause"]).status.success());
        let snapshot = daemon.snapshot();
        assert_eq!(
            json!([snapshot["paused"], snapshot["processes"]]),
            json!([true, []])
        );
        wait_until("the links to close", || links() == 0);
        assert_eq!(daemon.get("/health").1, "paused\n");
        assert!(daemon.monitor(&["resume"]).status.success());
    }
    daemon.process("full coverage", |process| is_launching(process, "full"));
    job.finish();
    assert!(daemon.stop(Signal::INT));
    assert_eq!(
        daemon
            .store
            .count("select count(*) from losses where reason = 'paused'"),
        2
    );
}

#[test]
fn a_user_sees_only_their_own_processes_and_cannot_pause() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::start(&[]);
    let _roots = scenario(&daemon, &sim, true, &["forever"]);
    let program = sim.workload("scenario").unwrap();
    let _theirs = daemon.job(
        &sim,
        true,
        &[&AS_NOBODY[..], &[program.to_str().unwrap(), "forever"]].concat(),
    );
    let as_nobody = |words: &[&str]| {
        daemon
            .enter()
            .args(AS_NOBODY)
            .arg(MONITOR)
            .args(words)
            .arg("--socket")
            .arg(daemon.socket())
            .output()
            .unwrap()
    };

    let roots = daemon.process("root's job", |process| process["uid"] == 0)["pid"].to_string();
    daemon.process("the other's job", |process| {
        process["uid"] == 65534 && is_launching(process, "full")
    });
    let seen: Value =
        serde_json::from_slice(&as_nobody(&["top", "--once", "--json"]).stdout).unwrap();
    assert_eq!(
        json!([
            seen["processes"].as_array().unwrap().len(),
            seen["processes"][0]["uid"],
            seen["hidden_processes"]
        ]),
        json!([1, 65534, 1])
    );
    assert!(refusal(&as_nobody(&["dump", &roots])).contains("is not watched"));
    assert!(refusal(&as_nobody(&["pause"])).contains("only root may pause"));
    assert_eq!(daemon.snapshot()["paused"], false);
}

#[test]
fn a_running_process_can_be_recorded_with_a_daemon_or_without() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    let job = scenario(&daemon, &sim, true, &["forever"]);
    let _bystander = scenario(&daemon, &sim, true, &["forever"]);
    let status = fs::read_to_string(format!("/proc/{}/status", job.pid())).unwrap();
    let pid = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().next_back())
        .unwrap();
    for coverage in ["full", "probes"] {
        let store = crate::harness::Store::new();
        let output = daemon.monitor(&[
            "record",
            "-p",
            pid,
            "-d",
            "4s",
            "-o",
            store.path().to_str().unwrap(),
        ]);
        assert!(
            String::from_utf8_lossy(&output.stderr)
                .contains(&format!("recorded process {pid} for")),
            "{output:?}"
        );
        assert_eq!(store.coverage(), json!([coverage]));
        assert_eq!(
            store.row("select count(*) > 0, (select count(*) > 0 from activity) from calls"),
            json!([true, coverage == "full"])
        );
        if coverage == "full" {
            daemon.launch(&[]);
        }
    }
    assert!(
        refusal(&daemon.monitor(&["record", "-p", "99999"])).contains("there is no process 99999")
    );
}

#[test]
fn without_a_daemon_top_collects_by_itself_or_says_what_to_do() {
    if !privileged() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let daemon = Daemon::not_yet_started();
    let _job = scenario(&daemon, &sim, false, &["forever"]);
    daemon.process("a process", |process| is_launching(process, "probes"));
    assert!(refusal(&daemon.monitor(&["dump"])).contains("start one with `sudo monitor daemon`"));
    let output = daemon
        .enter()
        .args(AS_NOBODY)
        .args([MONITOR, "top", "--once", "--socket"])
        .arg(daemon.socket())
        .output()
        .unwrap();
    let message = refusal(&output);
    assert!(
        message.contains("start one with `sudo monitor daemon`") && message.contains("CAP_BPF"),
        "{message}"
    );
}

#[test]
fn a_config_file_sets_flags_the_command_line_wins_and_an_unknown_key_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("monitor.toml");
    fs::write(&file, "retain = '1d'\nmax_dsk = '1GiB'\n").unwrap();
    let message = refusal(
        &Command::new(MONITOR)
            .args(["daemon", "--config"])
            .arg(&file)
            .output()
            .unwrap(),
    );
    assert!(
        message.contains("monitor.toml: unknown key \"max_dsk\"; the nearest is \"max-disk\""),
        "{message}"
    );
    if privileged() {
        fs::write(
            &file,
            "host = 'from-the-file'\nlisten = 'off'\nno_probes = true\n",
        )
        .unwrap();
        let daemon = Daemon::start(&["--config", file.to_str().unwrap()]);
        let snapshot = daemon.snapshot();
        assert_eq!(
            json!([snapshot["host"], snapshot["health"]["probe_failure"]]),
            json!(["from-the-file", "--no-probes was given"])
        );
        assert_eq!(daemon.get("/health").1, "ok\n");
    }
}

#[test]
fn env_keeps_what_the_user_has_set_and_can_be_run_twice() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"for twice in 1 2; do eval "$("$0" env --amd --socket "$1/it's a socket" --hook-dir "$1")"; done
                    printf '%s\n' "$MONITOR_SOCKET" "$HSA_TOOLS_LIB" "$CUDA_INJECTION64_PATH""#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, MONITOR])
        .arg(folder.path())
        .env("HSA_TOOLS_LIB", "theirs.so")
        .env_remove("CUDA_INJECTION64_PATH");
    let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    let hook = folder
        .path()
        .join("libmonitor_hook.so")
        .canonicalize()
        .unwrap();
    assert_eq!(
        printed,
        format!(
            "{0}/it's a socket\ntheirs.so {1}\n{1}\n",
            folder.path().display(),
            hook.display()
        )
    );
}
