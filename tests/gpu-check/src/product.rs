//! Checks `monitor run` in the cases in which other tracers have gone wrong.

use std::process::Command;

use anyhow::{Result, bail, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::bench::{Bench, Program, Records, Watched, wrap};
use crate::process::{Lines, int, list};
use crate::report::{Outcome, Skip};
use crate::sharing::{expect_hook_holds_cupti, with_refused_profiler};

/// `CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED`.
/// Of 100 kernels each. CUPTI has been seen to stop timing kernels after 25 million.
const SOAK_REPLAYS: u32 = 320_000;
/// The hook's ring of 16 MiB becomes resident as it fills, and CUPTI may hold 8 MiB of its buffers.
const MAX_GROWTH_BYTES: i64 = 48 << 20;
const TIME_TOLERANCE: f64 = 0.02;

/// Skips the check if the hook worked but the probes could not.
pub fn need_probes(watched: &Watched) -> Result<()> {
    match watched.coverage() {
        ("full", _) => Ok(()),
        ("hook", reason) => bail!(Skip(format!("no probes here: {reason}"))),
        (coverage, reason) => bail!("coverage is {coverage}: {reason}"),
    }
}

/// The counts must not depend on how the runtime was linked or loaded.
pub fn counts(bench: &Bench, records: Records, program: Program) -> Result<Outcome> {
    let watched = bench.watch(records, &[], &bench.workload(program, "mixed", 1))?;
    let rows = watched.expect_everything()?;
    let library = &watched.summary["processes"][0]["library_version"];
    Ok(Outcome::Passed(
        json!({"rows": rows, "coverage": watched.coverage().0, "library": library}),
    ))
}

/// A probe that fired after CUPTI's callback would leave the hook to report the call as well.
pub fn probe_order(bench: &Bench, records: Records) -> Result<Outcome> {
    let watched = bench.watch(
        records,
        &[],
        &bench.workload(Program::Static, "cost", bench.size(100, 3)),
    )?;
    need_probes(&watched)?;
    Ok(Outcome::Passed(
        json!({"joined_rows": watched.expect_everything()?}),
    ))
}

fn expect_close(what: &str, measured: i64, reference: i64) -> Result<()> {
    let error = (measured - reference).abs() as f64 / reference as f64;
    ensure!(
        error <= TIME_TOLERANCE,
        "{what} took {measured} ns by the monitor, but {reference} ns in truth"
    );
    Ok(())
}

pub fn event_times(bench: &Bench, records: Records) -> Result<Outcome> {
    let watched = bench.watch(records, &[], &bench.demo(&["--event-times"]))?;
    let events = watched
        .lines
        .all("")
        .iter()
        .map(|line| int(line, "event_ns"))
        .collect::<Result<Vec<_>>>()?;
    watched.expect_rows(events.len() as i64)?;
    let spin = watched.spin()?;
    let first_event = events[0];
    let other_events = events[1..].iter().sum();
    let first = int(spin, "max_ns")?;
    let others = int(spin, "total_ns")? - first;
    // The first kernel's events also enclose the host's delay in launching it, so they only bound
    // it.
    expect_close("the first kernel", first, first.min(first_event))?;
    expect_close("the queued kernels", others, other_events)?;
    Ok(Outcome::Passed(json!({
        "first_ns": first, "first_by_events_ns": first_event,
        "queued_ns": others, "queued_by_events_ns": other_events,
    })))
}

/// N nodes replayed M times are N x M rows and M calls through either API. The capture is no work.
pub fn graph(bench: &Bench, records: Records) -> Result<Outcome> {
    let driver = bench.watch(records, &[], &bench.demo(&["--graph", "37", "11"]))?;
    driver.expect_rows(37 * 11)?;
    ensure!(
        driver.calls("GraphLaunch") == 11,
        "11 replays gave {} calls",
        driver.calls("GraphLaunch")
    );
    let runtime = bench.watch(records, &[], &bench.workload(Program::Shared, "graph", 13))?;
    Ok(Outcome::Passed(
        json!({"driver_rows": 37 * 11, "runtime_rows": runtime.expect_everything()?}),
    ))
}

/// A kernel that outlasts many flushes keeps its end, and those beside it are not lost.
pub fn long_kernel(bench: &Bench, records: Records) -> Result<Outcome> {
    let milliseconds = bench.size(5000, 300);
    let watched = bench.watch(
        records,
        &[],
        &bench.demo(&["--long-kernel", &milliseconds.to_string()]),
    )?;
    let beside = int(&watched.lines.last("")?, "short_kernels")?;
    watched.expect_rows(beside + 1)?;
    let longest = int(watched.spin()?, "max_ns")?;
    expect_close(
        "the long kernel",
        longest,
        i64::from(milliseconds) * 1_000_000,
    )?;
    Ok(Outcome::Passed(
        json!({"long_ns": longest, "kernels_beside_it": beside}),
    ))
}

/// Under load, the monitor is stopped and later killed. The program runs on in flat memory.
pub fn monitor_killed(bench: &Bench, records: Records) -> Result<Outcome> {
    let phase = bench.size(20, 2);
    let workload = bench.workload(Program::Driver, "load", 3 * phase);
    let workload = with_refused_profiler(bench, workload, records);
    // Without the monitor, only a shell can tell how the program ended.
    let mut shell = Command::new("sh");
    wrap(
        shell.args([
            "-c",
            r#""$@"; echo "{\"is\":\"exit\",\"status\":$?}""#,
            "sh",
        ]),
        &workload,
    );
    let monitor = bench.start(bench.monitor(records, &[], &shell))?;
    let has_ended = |lines: &Lines| lines.last("exit").is_ok();
    for (ticks, signal) in [(phase / 2, Signal::STOP), (2 * phase, Signal::KILL)] {
        monitor
            .wait_for(|lines| has_ended(lines) || lines.all("memory").len() >= ticks as usize)?;
        monitor.signal(signal)?;
    }
    let lines = monitor.wait_for(has_ended)?;
    let status = int(&lines.last("exit")?, "status")?;
    ensure!(status == 0, "the program ended with status {status}");
    expect_hook_holds_cupti(&lines)?;
    let growth = lines.growth("resident_bytes")?;
    ensure!(
        growth <= MAX_GROWTH_BYTES,
        "the program grew by {growth} bytes"
    );
    Ok(Outcome::Passed(
        json!({"kernels": lines.last("done")?["kernels"], "resident_growth_bytes": growth}),
    ))
}

/// 32 million graph kernels keep their times in flat memory. A loss is allowed only if it is
/// counted.
pub fn graph_soak(bench: &Bench, records: Records) -> Result<Outcome> {
    let workload = bench.workload(
        Program::Driver,
        "graph-with-transfers",
        bench.size(SOAK_REPLAYS, 20),
    );
    let watched = bench.watch(records, &[], &workload)?;
    let ran = int(&watched.lines.last("done")?, "kernels")?;
    let seen = int(watched.spin()?, "count")?;
    let lost: i64 = list(&watched.summary, "losses")
        .iter()
        .filter_map(|loss| loss["count"].as_i64())
        .sum();
    ensure!(
        (seen..=seen + lost).contains(&ran),
        "{ran} kernels ran, {seen} were seen and {lost} lost"
    );
    let untimed = int(&watched.summary, "untimed_rows")?;
    ensure!(untimed == 0, "{untimed} rows have no valid times");
    let device = watched.lines.growth("device_bytes")?;
    let resident = watched.lines.growth("resident_bytes")?;
    ensure!(
        device.max(resident) <= MAX_GROWTH_BYTES,
        "memory grew by {device} bytes on the device and {resident} on the host"
    );
    Ok(Outcome::Passed(json!({
        "kernels": ran, "lost": lost, "device_growth_bytes": device, "resident_growth_bytes": resident,
    })))
}
