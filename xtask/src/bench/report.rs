//! The commands that read, over large stores.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use monitor_rig::duckdb;
use serde_json::{Value, json};

use super::stats::Estimate;
use super::{Setup, Verdict, at_least, at_most};
use crate::tools::{self, Tool};

const TIME: Tool = Tool {
    probe: &["/usr/bin/time", "--version"],
    packages: &["time"],
};
const ROUNDS: u32 = 3;
/// Busy time and the top kernel. It leaves out overlaps, gaps, ranges, delays and all of `calls`.
const SQL: &str = "
    select * from (
        select sum(greatest(0, end_ns - greatest(start_ns, coalesce(reached, 0))))
        from (select start_ns, end_ns, max(end_ns) over (partition by device order by start_ns rows between unbounded preceding and 1 preceding) reached from activity)
    ), (
        select short_name, sum(duration_ns) total, quantile_disc(duration_ns, [0.5, 0.99]) from activity group by all order by total desc limit 1
    )";

/// The JSON that a command prints, its seconds and its peak megabytes.
fn measure(command: &Command) -> Result<(Value, f64, f64)> {
    let figures = tempfile::NamedTempFile::new()?;
    let mut timed = Command::new(TIME.probe[0]);
    timed
        .args(["-f", "[%e, %M]", "-o"])
        .arg(figures.path())
        .arg(command.get_program())
        .args(command.get_args());
    let printed = tools::output(
        timed.envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        ),
    )?;
    let [seconds, kibibytes]: [f64; 2] = serde_json::from_reader(figures)?;
    Ok((
        if printed.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&printed)?
        },
        seconds,
        kibibytes * 1024.0 / 1e6,
    ))
}

/// The seconds of each round, and the peak megabytes.
fn compare(setup: &Setup<'_>, store: &Path, rows: u64) -> Result<(Vec<f64>, f64)> {
    let (mut seconds, mut peaks) = ([const { Vec::new() }; 2], [0.0_f64; 2]);
    for _ in 0..ROUNDS.min(setup.rounds) {
        let ours = measure(
            Command::new(setup.monitor)
                .args(["report", "--json"])
                .arg(store),
        )?;
        let peer = measure(&duckdb::command(store, SQL)?)?;
        let (report, top) = (&ours.0, &ours.0["kernels"][0]);
        let busy: i64 = report["devices"]
            .as_array()
            .context("no devices")?
            .iter()
            .filter_map(|device| device["busy_ns"].as_i64())
            .sum();
        let agreed = json!([rows, rows, peer.0[0][0], peer.0[0][1], peer.0[0][2]]);
        ensure!(
            json!([
                report["rows"]["activity"],
                report["rows"]["calls"],
                busy,
                top["name"],
                top["total_ns"]
            ]) == agreed,
            "the report does not say {agreed}"
        );
        for (which, (_, time, peak)) in [ours, peer].into_iter().enumerate() {
            seconds[which].push(time);
            peaks[which] = peaks[which].max(peak);
        }
    }
    let [ours, peer] = seconds;
    println!(
        "{rows} rows: the report {} s and {:.0} MB, DuckDB {} s and {:.0} MB",
        Estimate::of(&ours),
        peaks[0],
        Estimate::of(&peer),
        peaks[1]
    );
    println!(
        "  the report's time over DuckDB's: {}",
        Estimate::ratio(&ours, &peer)
    );
    Ok((ours, peaks[0]))
}

/// A store with this many calls, and as much work.
fn synthetic(setup: &Setup<'_>, rows: u64) -> Result<tempfile::TempDir> {
    tools::need(&[TIME])?;
    let store = tempfile::tempdir()?;
    tools::run(
        Command::new(setup.example("synthetic_store")?)
            .arg(store.path())
            .arg(rows.to_string()),
    )?;
    Ok(store)
}

pub(super) fn export(setup: &Setup<'_>) -> Result<Verdict> {
    let (stores, folder, mut verdict) = (
        [synthetic(setup, 2_500_000)?, synthetic(setup, 10_000_000)?],
        tempfile::tempdir()?,
        true,
    );
    for format in ["perfetto", "rocpd"] {
        let (path, mut peaks) = (folder.path().join("out"), Vec::new());
        for store in &stores {
            let (_, seconds, peak) = measure(
                Command::new(setup.monitor)
                    .args(["export", "--force", "--format", format, "-o"])
                    .args([&path, store.path()]),
            )?;
            println!(
                "{format}: {seconds:.0} s, {peak:.0} MB of memory, a file of {} MB",
                path.metadata()?.len() / 1_000_000
            );
            peaks.push(peak);
        }
        verdict &= at_most(
            "peak memory at 10 million launches over that at 2.5",
            Estimate::of(&[peaks[1] / peaks[0]]),
            1.5,
        );
    }
    Ok(verdict)
}

/// Beside DuckDB working out a part of the same.
pub(super) fn report(setup: &Setup<'_>) -> Result<Verdict> {
    let [small, large] =
        [10_000_000, 100_000_000].map(|rows| compare(setup, synthetic(setup, rows)?.path(), rows));
    let (small, large) = (small?, large?);
    Ok(at_most(
        "time at 100 million rows over that at 10",
        Estimate::ratio(&large.0, &small.0),
        11.0,
    ) & at_most(
        "peak MB at 100 million rows",
        Estimate::of(&[large.1]),
        1000.0,
    ))
}

/// Reading and decoding the matmul capture, and 100 copies of it.
pub(super) fn aie(setup: &Setup<'_>) -> Result<Verdict> {
    /// mlir-aie's parser on the same capture, on one core of a machine like this one.
    const REFERENCE_WORDS_PER_SECOND: f64 = 91_000.0;
    let trace = monitor_rig::test_data()
        .context("the recorded data is not there")?
        .join("aie/matmul_single_core/trace.txt");
    let (decoder, mut speeds) = (setup.example("aie_speed")?, [Vec::new(), Vec::new()]);
    for _ in 0..setup.rounds {
        for (copies, speeds) in ["1", "100"].into_iter().zip(&mut speeds) {
            speeds.push(
                tools::output(Command::new(&decoder).arg(&trace).arg(copies))?
                    .trim()
                    .parse::<f64>()?
                    / REFERENCE_WORDS_PER_SECOND,
            );
        }
    }
    Ok(at_least(
        "words a second, over the reference's",
        Estimate::of(&speeds[0]),
        100.0,
    ) & at_most(
        "time for each word at 100 times the size, over that at 1",
        Estimate::ratio(&speeds[0], &speeds[1]),
        2.0,
    ))
}
