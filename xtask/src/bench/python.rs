//! Measures what the reading of Python frames adds to a launch.

use anyhow::Result;
use monitor_rig::python;
use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;

use super::jobs::{Job, Recording};
use super::stats::Estimate;
use super::{Setup, Verdict, at_most};
use crate::tools;

const MOST_ADDED_NS: f64 = 500.0;

/// The workload gives the time by which a launch under 30 frames outlasts one from a thread that has
/// none. The same with frames off is taken from that, since the two threads may differ by themselves.
pub(super) fn frames(setup: &Setup<'_>) -> Result<Verdict> {
    tools::need(&[tools::GCC, tools::PIP])?;
    let sim = Sim::build(Cupti::V13_0)?;
    let library = python::launcher(&sim)?;
    let mut met = true;
    for release in python::RELEASES {
        let interpreter = python::interpreter(release)?;
        let time = |flags: &[&str]| -> Result<f64> {
            let (recording, mut monitor) = Recording::prepare(setup, flags)?;
            monitor
                .arg(&interpreter)
                .arg(python::script())
                .arg("timed")
                .arg(&library);
            let ns =
                Job::start(monitor.env("LD_LIBRARY_PATH", sim.library_path()))?.ns_per_call()?;
            recording.check_rows(1)?;
            Ok(ns)
        };
        let mut samples = Vec::new();
        for _ in 0..setup.rounds {
            samples.push(time(&[])? - time(&["--no-python"])?);
        }
        let what = format!("ns added to a launch by 30 frames of Python {release}");
        met &= at_most(&what, Estimate::of(&samples), MOST_ADDED_NS);
    }
    Ok(met)
}
