//! What the monitor itself costs: CPU, memory and disk.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use monitor_rig::duckdb;
use monitor_rig::kineto::Trace;
use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;

use super::jobs::{Daemon, Job, Recording, files};
use super::stats::Estimate;
use super::{Setup, Verdict, at_least, at_most};
use crate::tools;

const RATE: u64 = 200_000;

fn number(store: &std::path::Path, sql: &str) -> Result<f64> {
    duckdb::query(store, sql)?[0][0]
        .as_f64()
        .with_context(|| format!("no answer to {sql}"))
}

/// From the rings to Parquet, beside Polars's own writer on the rows that came out.
pub(super) fn throughput(setup: &Setup<'_>) -> Result<Verdict> {
    const LAUNCHES: u64 = 1_000_000;
    let polars_alone = setup.example("polars_alone")?;
    let sim = Sim::build(Cupti::V13_5)?;
    let (mut ours, mut polars) = (Vec::new(), Vec::new());
    for _ in 0..setup.rounds {
        let mut daemon = Daemon::start(setup, &["--overhead-budget", "off"])?;
        let cpu = |daemon: &Daemon<'_>| {
            daemon.snapshot()?["health"]["cpu_ns"]
                .as_f64()
                .context("no CPU time")
        };
        let before = cpu(&daemon)? / 1e9;
        tools::output(
            daemon
                .hooked()
                .arg(sim.workload("stress")?)
                .args([1, LAUNCHES, RATE].map(|n| n.to_string()))
                .env("LD_LIBRARY_PATH", sim.library_path()),
        )?;
        // Until the last batch has been written.
        sleep(Duration::from_secs(1));
        ours.push(LAUNCHES as f64 / (cpu(&daemon)? / 1e9 - before));
        daemon.stop()?;
        ensure!(
            number(&daemon.store(), "select count(api) from activity")? as u64 == LAUNCHES,
            "not all was recorded"
        );
        let mut alone = Command::new(&polars_alone);
        alone
            .args(files(&daemon.store(), "activity"))
            .args(files(&daemon.store(), "calls"))
            .env("POLARS_MAX_THREADS", "1");
        polars.push(LAUNCHES as f64 / tools::output(&mut alone)?.trim().parse::<f64>()?);
    }
    println!(
        "launches per CPU second: the daemon {}, Polars alone {}",
        Estimate::of(&ours),
        Estimate::of(&polars)
    );
    Ok(at_least(
        "the daemon over Polars alone",
        Estimate::ratio(&ours, &polars),
        0.6,
    ))
}

/// 50 million launches at 200,000 a second. After the first 5 million, the disk stalls for 5 s.
pub(super) fn sustained(setup: &Setup<'_>) -> Result<Verdict> {
    const LAUNCHES: u64 = 50_000_000;
    let sim = Sim::build(Cupti::V13_0)?;
    let stress = |command: &mut Command| {
        Job::start(
            command
                .arg(sim.workload("stress")?)
                .args([1, LAUNCHES, RATE].map(|n| n.to_string()))
                .env("LD_LIBRARY_PATH", sim.library_path()),
        )
    };
    let without_hook = {
        let job = stress(
            Command::new("env").env("CUDA_INJECTION64_PATH", super::calls::null_client(&sim)?),
        )?;
        sleep(Duration::from_secs(2));
        job.megabytes("VmRSS")?
    };
    let source = monitor_rig::workspace().join("tests/workloads/stalling_disk.c");
    let (disk, folder) = (
        sim.compile(&[source], &["-shared", "-fPIC"], "stalling_disk.so")?,
        tempfile::tempdir()?,
    );
    let stall = folder.path().join("stall");
    let mut daemon = Daemon::start_with(
        setup,
        &["--overhead-budget", "off"],
        &[("LD_PRELOAD", &disk), ("DISK_STALL", &stall)],
    )?;
    let (mut job, started) = (stress(&mut daemon.hooked())?, Instant::now());
    let mut peaks = Vec::new();
    for launches in [5_000_000, LAUNCHES - RATE] {
        sleep(Duration::from_secs(launches / RATE).saturating_sub(started.elapsed()));
        peaks.push([
            daemon.job.megabytes("VmHWM")?,
            job.megabytes("VmHWM")? - without_hook,
        ]);
        if peaks.len() == 1 {
            std::fs::write(&stall, "")?;
            sleep(Duration::from_secs(5));
            std::fs::remove_file(&stall)?;
        }
    }
    ensure!(job.child.wait()?.success(), "the workload failed");
    let rate = LAUNCHES as f64 / started.elapsed().as_secs_f64();
    daemon.stop()?;
    println!(
        "{rate:.0} launches a second for {:.0} s",
        LAUNCHES as f64 / rate
    );
    println!(
        "peak MB at 5 million launches: the daemon {:.0}, the hook {:.1}",
        peaks[0][0], peaks[0][1]
    );
    for loss in duckdb::query(
        daemon.store(),
        "select stage, reason, sum(count) from losses group by all",
    )? {
        println!("lost: {loss:?}");
    }
    let missing = LAUNCHES as f64 - number(&daemon.store(), "select count(api) from activity")?;
    Ok(at_most(
        "launches not stored and joined",
        Estimate::of(&[missing]),
        0.0,
    ) & at_least(
        "the rate held, of the rate asked for",
        Estimate::of(&[rate / RATE as f64]),
        0.99,
    ) & at_most("peak MB of the daemon", Estimate::of(&[peaks[1][0]]), 200.0)
        & at_most("peak MB of the hook", Estimate::of(&[peaks[1][1]]), 32.0))
}

pub(super) fn idle(setup: &Setup<'_>) -> Result<Verdict> {
    const WINDOW: Duration = Duration::from_secs(10);
    let daemon = Daemon::start(setup, &[])?;
    let cpu = || {
        daemon.snapshot()?["health"]["cpu_ns"]
            .as_f64()
            .context("no CPU time")
    };
    // Past the first flush, which makes the tables.
    sleep(WINDOW + WINDOW / 10);
    let percent = |_| {
        let before = cpu()?;
        sleep(WINDOW);
        Ok(100.0 * (cpu()? - before) / WINDOW.as_nanos() as f64)
    };
    Ok(at_most(
        "percent of a core",
        Estimate::of(&(0..3).map(percent).collect::<Result<Vec<_>>>()?),
        0.2,
    ))
}

pub(super) fn size(setup: &Setup<'_>) -> Result<Verdict> {
    let data =
        monitor_rig::test_data().context("the recordings are absent; set MONITOR_TEST_DATA")?;
    let (trace, script, sim) = (
        Trace::read(data.join("nvidia/kineto-a100-graphs.json.gz"))?,
        tempfile::NamedTempFile::new()?,
        Sim::build(Cupti::V13_5)?,
    );
    trace.write_script(script.path())?;
    let (recording, mut monitor) = Recording::prepare(setup, &[])?;
    tools::run(
        monitor
            .arg(sim.workload("replay")?)
            .arg(script.path())
            .env("LD_LIBRARY_PATH", sim.library_path()),
    )?;
    recording.check_rows((trace.records.len() - trace.unmatched().len()) as u64)?;
    let bytes_per_row = |table| {
        let bytes = files(&recording.store(), table)
            .iter()
            .map(|file| Ok(file.metadata()?.len()))
            .sum::<Result<u64>>()?;
        let rows = number(&recording.store(), &format!("select count(*) from {table}"))?;
        println!("{table}: {rows} rows of {:.1} bytes", bytes as f64 / rows);
        anyhow::Ok(bytes as f64 / rows)
    };
    ["calls", "kernel_stats"]
        .into_iter()
        .try_for_each(|table| bytes_per_row(table).map(drop))?;
    Ok(at_most(
        "bytes for each row of activity",
        Estimate::of(&[bytes_per_row("activity")?]),
        15.0,
    ))
}

/// How soon the daemon finds a process without the hook, and shows a hang.
pub(super) fn latency(setup: &Setup<'_>) -> Result<Verdict> {
    let (sim, mut found, mut shown) = (Sim::build(Cupti::V13_5)?, Vec::new(), Vec::new());
    let scenario = sim.workload("scenario")?;
    for hooked in [false, true, false, true] {
        let daemon = Daemon::start(setup, &[])?;
        // Until it has slowed to its idle pace.
        sleep(Duration::from_millis(1300));
        let seconds_until = |happened: &dyn Fn(&serde_json::Value) -> bool| {
            let start = Instant::now();
            while !happened(&daemon.snapshot()?["processes"][0]) {
                ensure!(start.elapsed().as_secs() < 30, "it never showed");
                sleep(Duration::from_millis(10));
            }
            Ok(start.elapsed().as_secs_f64())
        };
        let mut command = if hooked {
            daemon.hooked()
        } else {
            Command::new("env")
        };
        let mut job = Job::ready(
            command
                .arg(&scenario)
                .args(["hang", "60000"])
                .env("LD_LIBRARY_PATH", sim.library_path()),
        )?;
        let until_found = seconds_until(&|process| process.is_object())?;
        found.extend((!hooked).then_some(until_found));
        job.go()?;
        // The workload pauses for 0.3 s before it hangs.
        shown.push(
            seconds_until(&|process| {
                process["state"] == "stalled" && !files(&daemon.store(), "waits").is_empty()
            })? - 0.3,
        );
    }
    let worst = |samples: &[f64]| Estimate::of(&[samples.iter().copied().fold(0.0, f64::max)]);
    Ok(
        at_most("seconds to find a process, at worst", worst(&found), 1.0)
            & at_most(
                "seconds until a hang is in dump and waits, at worst",
                worst(&shown),
                3.0,
            ),
    )
}
