//! Flushes at awkward moments, and what the hook assumes of small buffers.
//!
//! Under the CUPTI client, the workload asks for a flush at exactly that moment. Under the monitor,
//! it stays in that state until the hook has flushed.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::bench::{Bench, Records, Watched};
use crate::cupti::expect_kernels;
use crate::process::{Lines, int};
use crate::report::{Outcome, Skip};
use crate::torch;

/// The client flushes only when the workload asks.
const ON_REQUEST: &str = "FLUSH_PERIOD_US=0";
/// A flush that takes longer would keep finished records from the monitor for over a second.
const MAX_FLUSH_NS: i64 = 1_000_000_000;
/// The hung kernel runs for 30 s, so an end within this time did not wait for it.
const MAX_SECONDS_TO_END: f64 = 15.0;

/// The client's line on the flush at `moment`.
fn flush_at(lines: &Lines, moment: &str) -> Result<Value> {
    let found = lines
        .all("flush")
        .into_iter()
        .find(|flush| flush["moment"] == moment);
    found.with_context(|| format!("no flush returned at the moment {moment:?}"))
}

fn expect_prompt(flush: &Value) -> Result<()> {
    ensure!(
        int(flush, "took_ns")? < MAX_FLUSH_NS,
        "a flush blocked: {flush}"
    );
    Ok(())
}

/// Fails unless the client got each kernel of the workload, with its times.
fn expect_all_timed(lines: &Lines) -> Result<()> {
    let totals = lines.last("totals")?;
    expect_kernels(lines, &totals)?;
    ensure!(totals["untimed"] == 0, "records have no times: {totals}");
    Ok(())
}

fn watch_all_kernels(bench: &Bench, records: Records, mode: &str) -> Result<i64> {
    let watched = bench.watch(records, &[], &bench.flushes(mode))?;
    let kernels = int(&watched.lines.last("done")?, "kernels")?;
    watched.expect_rows(kernels)?;
    Ok(kernels)
}

fn expect_finished_kernels(watched: &Watched, finished: i64) -> Result<()> {
    let seen = int(watched.spin()?, "count")?;
    ensure!(
        seen >= finished,
        "{finished} kernels had finished, but the monitor saw {seen}"
    );
    Ok(())
}

/// With one record to a buffer, a plain flush delivers the finished kernels while a later one still
/// runs.
pub fn running(bench: &Bench, records: Records) -> Result<Outcome> {
    let lines = bench.trace(
        records,
        &[ON_REQUEST, "MAX_RECORDS=1"],
        bench.flushes("running"),
    )?;
    let flush = flush_at(&lines, "running")?;
    ensure!(
        lines.last("stream")?["busy"] == true,
        "the long kernel ended before the flush did: {flush}"
    );
    let finished = int(&lines.last("done")?, "kernels")? - 1;
    ensure!(
        flush["kernels"] == finished && flush["untimed"] == 0,
        "{finished} kernels had finished, but the flush gave {flush}"
    );
    ensure!(
        int(&flush, "held")? <= 1,
        "one record was unfinished, but CUPTI held more buffers: {flush}"
    );
    expect_all_timed(&lines)?;
    Ok(Outcome::Passed(
        json!({"buffers_held": flush["held"], "flush_ns": flush["took_ns"]}),
    ))
}

/// After a plain flush of an idle device, CUPTI holds no buffer. None gets more records than it
/// may.
pub fn idle(bench: &Bench, records: Records) -> Result<Outcome> {
    let mut fullest = Vec::new();
    for limit in [1, 32] {
        let switches = [ON_REQUEST, &format!("MAX_RECORDS={limit}")];
        let lines = bench.trace(records, &switches, bench.flushes("idle"))?;
        for flush in lines.all("flush") {
            ensure!(
                flush["held"] == 0,
                "with a limit of {limit} records, CUPTI kept a buffer: {flush}"
            );
        }
        expect_kernels(&lines, &flush_at(&lines, "nothing")?)?;
        expect_all_timed(&lines)?;
        let most = int(&lines.last("totals")?, "most_records")?;
        ensure!(
            most <= limit,
            "a buffer for {limit} records came back with {most}"
        );
        fullest.push(most);
    }
    Ok(Outcome::Passed(json!({"fullest_buffers": fullest})))
}

/// A flush from another thread must not spoil a capture in global mode, which is PyTorch's default.
pub fn capture(bench: &Bench, records: Records) -> Result<Outcome> {
    let lines = bench.trace(records, &[ON_REQUEST], bench.flushes("capture"))?;
    let flush = flush_at(&lines, "capturing")?;
    expect_prompt(&flush)?;
    expect_all_timed(&lines)?;
    let rows = watch_all_kernels(bench, records, "capture")?;
    Ok(Outcome::Passed(
        json!({"delivered_in_capture": flush["kernels"], "rows": rows}),
    ))
}

/// The workload that starts NCCL: the one in `CHECK_NCCL`, or PyTorch's, or else the system's.
fn nccl_workload(bench: &Bench) -> Result<Command> {
    let mut workload = bench.flushes("nccl");
    if env::var_os("CHECK_NCCL").is_none() {
        if bench.is_simulated() {
            bail!(Skip("NCCL cannot run on the simulated driver".to_owned()));
        }
        if let Some(library) = torch::nccl_library(bench) {
            workload.env("CHECK_NCCL", library);
        }
    }
    // The ranks are threads of one process, and need no network.
    workload.envs([
        ("NCCL_SOCKET_IFNAME", "lo"),
        ("NCCL_NET", "Socket"),
        ("NCCL_RAS_ENABLE", "0"),
    ]);
    Ok(workload)
}

/// Flushes during `ncclCommInitRank` neither block it nor lose records. NCCL adds work of its own.
pub fn nccl(bench: &Bench, records: Records) -> Result<Outcome> {
    let bare = bench.run(nccl_workload(bench)?);
    match bare {
        Ok(lines) if lines.last("no-nccl").is_ok() => {
            bail!(Skip("no libnccl.so.2 here".to_owned()))
        }
        Err(error) => bail!(Skip(format!(
            "NCCL fails here even without CUPTI: {error:#}"
        ))),
        Ok(_) => {}
    }

    let lines = bench.trace(records, &[ON_REQUEST], nccl_workload(bench)?)?;
    flush_at(&lines, "initializing")?;
    let totals = lines.last("totals")?;
    let launched = int(&lines.last("done")?, "kernels")?;
    ensure!(
        int(&totals, "kernels")? >= launched && totals["untimed"] == 0 && totals["dropped"] == 0,
        "{launched} kernels ran, but CUPTI gave {totals}"
    );

    let watched = bench.watch(records, &[], &nccl_workload(bench)?)?;
    expect_finished_kernels(&watched, int(&watched.lines.last("done")?, "kernels")?)?;
    watched.expect_complete()?;
    let flushes = lines.all("flush");
    Ok(Outcome::Passed(json!({
        "ranks": lines.last("nccl")?["ranks"],
        "flushes": flushes.len(),
        "longest_flush_ns": flushes.iter().filter_map(|flush| flush["took_ns"].as_i64()).max(),
    })))
}

/// Work in an exit handler is recorded, and flushes that race the runtime's own handlers do no
/// harm.
pub fn exit(bench: &Bench, records: Records) -> Result<Outcome> {
    let runs = bench.size(5, 1);
    for _ in 0..runs {
        let lines = bench.trace(records, &["FLUSH_PERIOD_US=200"], bench.flushes("exiting"))?;
        expect_prompt(&flush_at(&lines, "exiting")?)?;
        expect_all_timed(&lines)?;
    }
    Ok(Outcome::Passed(
        json!({"runs": runs, "rows": watch_all_kernels(bench, records, "exiting")?}),
    ))
}

/// On a hung GPU a plain flush returns, so does the forced one at exit, and the monitor can be
/// stopped.
pub fn hung(bench: &Bench, records: Records) -> Result<Outcome> {
    let is_hung = |lines: &Lines| lines.last("hung").is_ok();

    let traced = bench.start(bench.with_client(records, &[ON_REQUEST], bench.flushes("hung")))?;
    let lines = traced.run_until(is_hung)?;
    drop(traced);
    let flush = flush_at(&lines, "hung")?;
    expect_prompt(&flush)?;
    let finished = int(&lines.last("hung")?, "finished")?;
    ensure!(
        flush["kernels"] == finished && flush["code"] == 0,
        "{finished} kernels had finished: {flush}"
    );

    let lines = bench.trace(records, &[ON_REQUEST], bench.flushes("abandon"))?;
    ensure!(
        lines.last("stream")?["busy"] == true,
        "the long kernel ended before the program did"
    );
    let forced = flush_at(&lines, "forced")?;
    expect_prompt(&forced)?;

    let monitor = bench.start(bench.monitor(records, &[], &bench.flushes("hung")))?;
    monitor.run_until(is_hung)?;
    let asked = Instant::now();
    let lines = monitor.terminate()?;
    let seconds = asked.elapsed().as_secs_f64();
    ensure!(
        seconds < MAX_SECONDS_TO_END,
        "the monitor took {seconds:.0} s to end after SIGTERM"
    );
    expect_finished_kernels(&bench.watched(lines)?, finished)?;
    Ok(Outcome::Passed(
        json!({"flush_ns": flush["took_ns"], "forced_flush_ns": forced["took_ns"]}),
    ))
}

/// After a kernel has faulted, a flush returns and the program can exit. CUPTI may refuse the
/// flush.
pub fn fault(bench: &Bench, records: Records) -> Result<Outcome> {
    let lines = bench.try_trace(records, &[ON_REQUEST], bench.flushes("fault"))?;
    let fault = lines.last("fault")?;
    let flush = flush_at(&lines, "faulted")?;
    expect_prompt(&flush)?;
    expect_prompt(&flush_at(&lines, "forced")?)?;

    let watched = bench.watch(records, &[], &bench.flushes("fault"))?;
    expect_finished_kernels(&watched, int(&fault, "flushed_before")?)?;
    if bench.is_simulated() {
        bail!(Skip(
            "a kernel cannot fault on the simulated driver".to_owned()
        ));
    }
    ensure!(fault["error"] != 0, "the kernel did not fault");
    Ok(Outcome::Passed(json!({
        "error": fault["error"],
        "flush_code": flush["code"],
        "finished_kernels": lines.last("done")?["kernels"],
        "delivered_kernels": lines.last("totals")?["kernels"],
        "monitor_rows": watched.summary["activity_rows"],
        "losses": watched.summary["losses"],
    })))
}
