//! Measures what a collective costs its job, and how long the verdict on a large job takes.

use std::process::Command;

use anyhow::{Result, ensure};
use monitor_rig::nccl;
use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;

use super::calls::null_client;
use super::jobs::{Job, Recording, files};
use super::stats::Estimate;
use super::{Setup, Verdict, at_most};
use crate::tools;

const MOST_ADDED_NS: f64 = 1000.0;
const MOST_SECONDS: f64 = 1.0;

/// The ways in which the hook can hear of a collective, and the variables that choose each.
const SOURCES: [(&str, &[(&str, &str)]); 4] = [
    ("NVTX and the plugin", &[]),
    ("NVTX alone", &[("NCCL_PROFILER_PLUGIN", "none")]),
    ("plugin 5 alone", &[("NCCL_NVTX_DISABLE", "1")]),
    (
        "plugin 4 alone",
        &[("NCCL_NVTX_DISABLE", "1"), ("SIM_NCCL_VERSION", "4")],
    ),
];

/// The workload gives the time by which an all-reduce outlasts a plain launch. What the monitor adds
/// is the growth of that, and so includes NCCL's range and its calls of the plugin.
pub(super) fn collective(setup: &Setup<'_>) -> Result<Verdict> {
    tools::need(&[tools::GCC, tools::PIP])?;
    let sim = Sim::build(Cupti::V13_0)?;
    let program = nccl::workload(&sim, "nccl_calls")?;
    let client = null_client(&sim)?;
    let time = |command: &mut Command, variables: &[(&str, &str)]| {
        command
            .arg(&program)
            .arg("timed")
            .envs(variables.iter().copied());
        Job::start(command.env("LD_LIBRARY_PATH", sim.library_path()))?.ns_per_call()
    };
    let mut samples = SOURCES.map(|_| Vec::new());
    for _ in 0..setup.rounds {
        for ((_, variables), samples) in SOURCES.iter().zip(&mut samples) {
            let alone = time(
                Command::new("env").env("CUDA_INJECTION64_PATH", &client),
                variables,
            )?;
            let (recording, mut monitor) = Recording::prepare(setup, &[])?;
            samples.push(time(&mut monitor, variables)? - alone);
            recording.check_rows(1)?;
            ensure!(
                !files(&recording.store(), "collectives").is_empty(),
                "no collective was stored"
            );
        }
    }
    let mut met = true;
    for ((name, _), samples) in SOURCES.iter().zip(&samples) {
        let what = format!("ns added to a collective by {name}");
        met &= at_most(&what, Estimate::of(samples), MOST_ADDED_NS);
    }
    Ok(met)
}

pub(super) fn verdict(setup: &Setup<'_>) -> Result<Verdict> {
    let program = setup.example("verdict_speed")?;
    let mut met = true;
    for case in ["absent", "stuck", "by-name"] {
        let mut samples = Vec::new();
        for _ in 0..setup.rounds {
            samples.push(
                tools::output(Command::new(&program).arg(case))?
                    .trim()
                    .parse()?,
            );
        }
        let what = format!("seconds for the verdict on 10,240 ranks, {case}");
        met &= at_most(&what, Estimate::of(&samples), MOST_SECONDS);
    }
    Ok(met)
}
