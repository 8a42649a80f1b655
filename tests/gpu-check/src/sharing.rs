//! Whether other profilers work beside the hook.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::bench::{Bench, Program, Records};
use crate::cupti::expect_kernels;
use crate::process::{Lines, int};
use crate::report::Outcome;
use crate::torch;

/// `CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED`.
const TAKEN: i64 = 39;

/// Turns sharing off, and makes the workload start a profiler after CUDA.
pub fn with_refused_profiler(bench: &Bench, workload: Command, records: Records) -> Command {
    let mut workload = bench.with_profiler(workload, records, "SECOND");
    workload.env("MONITOR_CUPTI_SHARING", "off");
    workload
}

/// Fails unless a profiler that started second was turned away, which proves that the hook holds
/// CUPTI.
pub fn expect_hook_holds_cupti(lines: &Lines) -> Result<()> {
    let refusal = lines
        .last("refusal")
        .context("a second subscriber was let in")?;
    ensure!(
        refusal["code"] == TAKEN,
        "a second subscriber got {refusal}, not error {TAKEN}"
    );
    Ok(())
}

/// The program's own profiler gets its kernels, and the monitor says that it gave way. `order` says
/// whether the profiler starts before CUDA or after.
pub fn gives_way(bench: &Bench, records: Records, order: &str) -> Result<Outcome> {
    let workload = bench.with_profiler(bench.workload(Program::Driver, "mixed", 1), records, order);
    let watched = bench.watch(records, &[], &workload)?;
    expect_kernels(
        &watched.lines,
        &watched
            .lines
            .last("totals")
            .context("the profiler was locked out")?,
    )?;
    let (coverage, reason) = watched.coverage();
    ensure!(
        reason.contains("another profiler"),
        "coverage is {coverage} for the reason {reason:?}"
    );
    Ok(Outcome::Passed(json!({"coverage": coverage})))
}

/// Without sharing, a late profiler gets a clear error, and costs the monitor nothing.
pub fn refused(bench: &Bench, records: Records) -> Result<Outcome> {
    let workload =
        with_refused_profiler(bench, bench.workload(Program::Driver, "mixed", 1), records);
    let watched = bench.watch(records, &[], &workload)?;
    expect_hook_holds_cupti(&watched.lines)?;
    Ok(Outcome::Passed(
        json!({"rows": watched.expect_everything()?}),
    ))
}

/// A profiler comes and goes. It gets the kernels of its visit, and the monitor all others.
pub fn visit(bench: &Bench, records: Records) -> Result<Outcome> {
    let workload = bench.workload(Program::Driver, "visit", 1);
    let watched = bench.watch(
        records,
        &[],
        &bench.with_profiler(workload, records, "VISITOR"),
    )?;
    let batch = int(&watched.lines.last("done")?, "kernels")? / 3;
    let totals = watched
        .lines
        .last("totals")
        .context("the profiler was locked out")?;
    ensure!(
        int(&totals, "kernels")? == batch,
        "{batch} kernels ran during the visit, but CUPTI gave {totals}"
    );
    watched.expect_rows(2 * batch)?;
    Ok(Outcome::Passed(json!({"coverage": watched.coverage().0})))
}

/// Classic buffer callbacks can be replaced without subscribing. Shows who then gets the records.
pub fn buffers_taken(bench: &Bench, records: Records) -> Result<Outcome> {
    let mut workload = bench.with_profiler(
        bench.workload(Program::Driver, "mixed", 1),
        records,
        "SECOND",
    );
    let watched = bench.watch(records, &[], workload.env("CHECK_TAKE_BUFFERS", "1"))?;
    Ok(Outcome::Measured(json!({
        "kernels": watched.lines.last("done")?["kernels"],
        "to_program": watched.lines.last("totals").map_or(Ok(0), |totals| int(&totals, "kernels"))?,
        "to_monitor": watched.spin().map_or(Ok(0), |spin| int(spin, "count"))?,
        "refusals": watched.lines.all("refusal"),
        "coverage": watched.coverage(),
        "losses": watched.summary["losses"],
    })))
}

/// Three profiles of eager steps and graph replays hold the same GPU events with the hook as
/// without, and the monitor gets a whole record of the run. `variable` is set to 1.
pub fn torch_profiler(bench: &Bench, variable: Option<&str>) -> Result<Outcome> {
    let mut job = torch::job(bench, "profile", 2)?;
    job.envs(variable.map(|name| (name, "1")));
    // Kineto looks for its daemon here, and so finds none of the machine's.
    job.env("KINETO_IPC_SOCKET_DIR", bench.scratch(""));
    let alone = bench.run(torch::job(bench, "profile", 2)?)?.all("profile");
    let watched = bench.watch(Records::Classic, &[], &job)?;
    let shared = watched.lines.all("profile");
    ensure!(
        alone.len() == 3 && shared.len() == 3,
        "the job did not print its three profiles"
    );
    for (period, (alone, shared)) in alone.iter().zip(&shared).enumerate() {
        ensure!(
            count(alone) > 0,
            "profile {period} has no GPU events even without the hook"
        );
        ensure!(
            alone["events"] == shared["events"],
            "profile {period} has {} GPU events without the hook, and {} others with it",
            count(alone),
            count(shared)
        );
        // A kernel cannot start before its launch, but CUPTI's times are good only to microseconds.
        let delay_ns = int(shared, "least_delay_ns")?;
        ensure!(
            (-100_000..50_000_000).contains(&delay_ns),
            "in profile {period}, a kernel starts {delay_ns} ns after its launch"
        );
    }
    // The same work runs five times, and two are profiled. Less means that graphs went silent.
    let profiled: i64 = shared.iter().map(count).sum();
    let rows = watched.expect_complete()?;
    ensure!(
        2 * rows >= 5 * profiled,
        "the profiles have {profiled} events, but the monitor has only {rows} rows"
    );
    Ok(Outcome::Passed(
        json!({"profiled_events": profiled, "monitor_rows": rows}),
    ))
}

fn count(profile: &Value) -> i64 {
    let events = profile["events"].as_object();
    events.map_or(0, |events| events.values().filter_map(Value::as_i64).sum())
}
