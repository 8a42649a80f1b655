//! Benchmarks. Each compares variants within one run, in interleaved rounds, so that drift hits all alike.

mod calls;
mod jobs;
mod load;
mod report;
mod stats;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use self::stats::Estimate;
use crate::tools;

#[derive(clap::Args)]
pub struct Bench {
    /// Run only the benchmarks whose name contains one of these
    names: Vec<String>,
    /// Rounds of each variant
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(2..))]
    rounds: u32,
}

/// What every benchmark needs.
struct Setup<'a> {
    monitor: &'a Path,
    rounds: u32,
}

type Benchmark = fn(&Setup<'_>) -> Result<Verdict>;
/// Whether the benchmark's targets were met.
type Verdict = bool;

const BENCHMARKS: [(&str, Benchmark); 13] = [
    ("start-up", start_up),
    ("launch", calls::launch),
    ("libcuda", calls::real_libcuda),
    ("neighbours", calls::neighbours),
    ("amd", calls::amd),
    ("throughput", load::throughput),
    ("idle", load::idle),
    ("size", load::size),
    ("latency", load::latency),
    ("sustained", load::sustained),
    ("report", report::report),
    ("aie", report::aie),
    ("export", report::export),
];

impl Bench {
    pub fn run(self) -> Result<()> {
        let chosen: Vec<_> = BENCHMARKS
            .iter()
            .filter(|(name, _)| {
                self.names.is_empty() || self.names.iter().any(|part| name.contains(part))
            })
            .collect();
        ensure!(
            !chosen.is_empty(),
            "the benchmarks are {}",
            BENCHMARKS.map(|(name, _)| name).join(", ")
        );
        let setup = Setup {
            monitor: &tools::monitor(true)?,
            rounds: self.rounds,
        };
        let mut missed = Vec::new();
        for (name, benchmark) in chosen {
            println!("\n## {name}");
            missed.extend((!benchmark(&setup)?).then_some(*name));
        }
        ensure!(
            missed.is_empty(),
            "targets were missed in: {}",
            missed.join(", ")
        );
        Ok(())
    }
}

fn at_most(what: &str, measured: Estimate, target: f64) -> Verdict {
    judge(
        what,
        measured,
        &format!("at most {target}"),
        measured.mean <= target,
    )
}

fn at_least(what: &str, measured: Estimate, target: f64) -> Verdict {
    judge(
        what,
        measured,
        &format!("at least {target}"),
        measured.mean >= target,
    )
}

fn judge(what: &str, measured: Estimate, target: &str, met: Verdict) -> Verdict {
    println!(
        "{what}: {measured} (target {target}: {})",
        if met { "met" } else { "MISSED" }
    );
    met
}

fn start_up(setup: &Setup<'_>) -> Result<Verdict> {
    let seconds = |_| {
        let (store, start) = (tempfile::tempdir()?, Instant::now());
        tools::run(
            Command::new(setup.monitor)
                .args(["run", "--quiet", "-o"])
                .arg(store.path())
                .args(["--", "true"]),
        )?;
        Ok(start.elapsed().as_secs_f64())
    };
    let samples = (0..setup.rounds).map(seconds).collect::<Result<Vec<_>>>()?;
    Ok(at_most(
        "seconds for `monitor run -o DIR -- true`",
        Estimate::of(&samples),
        1.0,
    ))
}
