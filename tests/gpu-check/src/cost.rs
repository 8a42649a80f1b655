//! Measures the monitor's overhead in three rounds: off, on and off. A figure counts only if all
//! the work was recorded.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::bench::{Bench, Program, Records, wrap};
use crate::cupti::expect_kernels;
use crate::process::{Lines, int};
use crate::product::need_probes;
use crate::report::Outcome;
use crate::sharing::{expect_hook_holds_cupti, with_refused_profiler};
use crate::torch;

/// The parts of the monitor that are switched on in the middle round.
#[derive(Clone, Copy)]
pub enum Layers {
    Cupti,
    /// CUPTI with buffers of 8 KiB for this many records each, or for any number if it is 0.
    SmallBuffers(u32),
    Callbacks,
    HookWithoutMonitor,
    Probes,
    Hook,
    Full,
}

fn run_watched(
    bench: &Bench,
    records: Records,
    layers: Layers,
    mut workload: Command,
) -> Result<Lines> {
    let trace = |switches: &[&str], workload| {
        let lines = bench.trace(records, switches, workload)?;
        expect_kernels(&lines, &lines.last("totals")?)?;
        Ok(lines)
    };
    let watch = |flags: &[&str], workload: &Command| {
        let watched = bench.watch(records, flags, workload)?;
        watched.expect_everything()?;
        Ok(watched.lines)
    };
    match layers {
        Layers::Cupti => trace(&[], workload),
        Layers::SmallBuffers(limit) => trace(&[&format!("MAX_RECORDS={limit}")], workload),
        Layers::Callbacks => trace(&["CALLBACKS"], workload),
        Layers::Hook => watch(&["--no-probes"], &workload),
        Layers::Full => watch(&[], &workload),
        Layers::Probes => {
            let watched =
                bench.watch(records, &["--no-hook"], workload.env("CHECK_SETTLE", "1"))?;
            watched.expect_calls()?;
            Ok(watched.lines)
        }
        Layers::HookWithoutMonitor => {
            // The monitor injects the hook, but the hook is given a socket on which nothing
            // listens.
            let mut env = Command::new("env");
            env.arg(format!(
                "MONITOR_SOCKET={}",
                bench.scratch("nobody").display()
            ));
            wrap(&mut env, &with_refused_profiler(bench, workload, records));
            let watched = bench.watch(records, &["--no-probes"], &env)?;
            ensure!(
                watched.summary["activity_rows"] == 0,
                "the hook reached the monitor after all"
            );
            expect_hook_holds_cupti(&watched.lines)?;
            Ok(watched.lines)
        }
    }
}

fn compare([before, on, after]: &[Value; 3], key: &str) -> Result<Value> {
    let before = int(before, key)?;
    let on = int(on, key)?;
    let after = int(after, key)?;
    let off = before.midpoint(after);
    let percent = (1000.0 * (on - off) as f64 / off as f64).round() / 10.0;
    Ok(json!({"off_on_off": [before, on, after], "added": on - off, "percent": percent}))
}

pub fn per_launch(bench: &Bench, records: Records, layers: Layers) -> Result<Outcome> {
    if matches!(layers, Layers::Probes | Layers::Full) {
        need_probes(&bench.watch(records, &[], &bench.workload(Program::Driver, "mixed", 1))?)?;
    }
    let workload = || bench.workload(Program::Driver, "cost", bench.size(200, 3));
    let rounds = [
        bench.run(workload())?.last("cost")?,
        run_watched(bench, records, layers, workload())?.last("cost")?,
        bench.run(workload())?.last("cost")?,
    ];
    let mut figures = json!({});
    for key in ["launch_call_ns", "eager_kernel_ns", "graph_node_ns"] {
        figures[key] = compare(&rounds, key)?;
    }
    Ok(Outcome::Measured(figures))
}

fn torch_loop(bench: &Bench, steps: u32) -> Result<Command> {
    let mut python = torch::python(bench)?;
    python
        .arg(bench.file("torch_loop.py"))
        .arg(steps.to_string());
    Ok(python)
}

/// What the monitor adds to a step of a launch-bound model.
pub fn torch_overhead(bench: &Bench) -> Result<Outcome> {
    let steps = bench.size(1500, 20);
    let before = bench.run(torch_loop(bench, steps)?)?.last("torch")?;
    let watched = bench.watch(Records::Classic, &[], &torch_loop(bench, steps)?)?;
    let after = bench.run(torch_loop(bench, steps)?)?.last("torch")?;
    let rows = int(&watched.summary, "activity_rows")?;
    ensure!(
        rows >= steps.into(),
        "{steps} steps gave {rows} rows; coverage is {:?}",
        watched.coverage()
    );
    Ok(Outcome::Measured(json!({
        "torch": before["version"].clone(),
        "step_ns": compare(&[before, watched.lines.last("torch")?, after], "step_ns")?,
        "coverage": watched.coverage().0,
        "library": watched.summary["processes"][0]["library_version"],
        "rows": rows,
        "joined_rows": watched.summary["joined_rows"],
        "losses": watched.summary["losses"],
    })))
}
