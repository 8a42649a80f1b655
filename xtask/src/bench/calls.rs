//! The time that watching adds to a call.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use monitor_rig::sim;
use monitor_rig::vendor::Driver;
use serde_json::Value;

use super::stats::Estimate;
use super::{Setup, Verdict, at_most};
use crate::tools::{self, Tool};

const BPFTRACE: Tool = Tool { probe: &["bpftrace", "--version"], packages: &["bpftrace"] };
const CALLS: u64 = 100_000;

/// `call_loop`, started and waiting for the word to go.
struct Loop {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Loop {
    /// `command` must end with the program.
    fn start(command: &mut Command, library: &Path) -> Result<Self> {
        let mut child = command
            .arg(library)
            .arg(CALLS.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        lines.next().context("the workload did not start")??;
        Ok(Self { child, lines })
    }

    fn ns_per_call(mut self) -> Result<f64> {
        self.child.stdin.take().context("no stdin")?.write_all(b"\n")?;
        let result: Value =
            serde_json::from_str(&self.lines.next().context("the workload gave no result")??)?;
        ensure!(self.child.wait()?.success(), "the workload failed");
        result["ns_per_call"].as_f64().context("the workload gave no time")
    }
}

fn monitored(setup: &Setup<'_>, program: &Path, library: &Path, flags: &[&str]) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let summary = folder.path().join("summary.json");
    let mut monitor = Command::new(setup.monitor);
    monitor
        .args(["run", "--quiet", "--summary-json"])
        .arg(&summary)
        .arg("-o")
        .arg(folder.path())
        .args(flags)
        .arg("--")
        .arg(program);
    let time = Loop::start(monitor.stderr(Stdio::null()), library)?.ns_per_call()?;
    let summary: Value = serde_json::from_slice(&std::fs::read(summary)?)?;
    ensure!(
        summary["calls"][0]["count"] == CALLS,
        "the monitor did not record every call (is this root?): {summary}"
    );
    Ok(time)
}

/// The usual way to time a call with bpftrace: an entry probe, a return probe and a histogram.
fn under_bpftrace(program: &Path, library: &Path) -> Result<f64> {
    let workload = Loop::start(&mut Command::new(program), library)?;
    let function = format!("{}:cuLaunchKernel", library.display());
    let script = format!(
        "uprobe:{function} {{ @start[tid] = nsecs; }}
         uretprobe:{function} /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); @calls = count(); delete(@start[tid]); }}
         interval:ms:200 {{ printf(\"attached\\n\"); }}"
    );
    let mut bpftrace = Command::new("bpftrace")
        .args(["-B", "line", "-p", &workload.child.id().to_string(), "-e", &script])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut lines =
        BufReader::new(bpftrace.stdout.take().context("no stdout")?).lines().map_while(Result::ok);
    // The second tick, since the timer may be attached before the probes.
    lines.by_ref().filter(|line| line == "attached").nth(1).context("bpftrace did not start")?;
    let time = workload.ns_per_call()?;
    let counted = lines.filter(|line| *line == format!("@calls: {CALLS}")).count();
    ensure!(bpftrace.wait()?.success() && counted == 1, "bpftrace did not see every call");
    Ok(time)
}

/// `cuLaunchKernel` in NVIDIA's driver 595, which without a GPU returns an error at once.
pub(super) fn real_libcuda(setup: &Setup<'_>) -> Result<Verdict> {
    tools::need(&[tools::GCC, tools::MICROMAMBA, BPFTRACE])?;
    let (program, library) =
        (&sim::call_loop()?, &Driver::R595.library_dir()?.join("libcuda.so.1").canonicalize()?);
    let alone = || Loop::start(&mut Command::new(program), library)?.ns_per_call();
    let variants: [(&str, &dyn Fn() -> Result<f64>); 3] = [
        ("monitor run", &|| monitored(setup, program, library, &[])),
        ("monitor run --call-times", &|| monitored(setup, program, library, &["--call-times"])),
        ("bpftrace, entry and return", &|| under_bpftrace(program, library)),
    ];
    let mut added = [const { Vec::new() }; 3];
    for _ in 0..setup.rounds {
        for ((_, variant), samples) in variants.iter().zip(&mut added) {
            let (before, on, after) = (alone()?, variant()?, alone()?);
            samples.push(on - before.midpoint(after));
        }
    }
    for ((name, _), samples) in variants.iter().zip(&added) {
        println!("ns added to a call by {name}: {}", Estimate::of(samples));
    }
    Ok(at_most("monitor over bpftrace", Estimate::ratio(&added[0], &added[2]), 0.1))
}
