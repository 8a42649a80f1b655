//! Checks what the monitor assumes of NVIDIA's libraries, with a CUPTI client in place of the
//! monitor.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::bench::{Bench, Program, Records};
use crate::process::{Lines, int, list};
use crate::report::{Outcome, Skip};

/// CUPTI's numbers for the kinds of records.
const COPY: i64 = 1;
const MEMSET: i64 = 2;

fn describe(bench: &Bench) -> Result<Value> {
    let mut machine = bench
        .run(bench.workload(Program::Driver, "describe", 1))?
        .last("device")?;
    for (key, path) in [
        ("driver", "/proc/driver/nvidia/version"),
        ("linux", "/proc/sys/kernel/osrelease"),
    ] {
        machine[key] = fs::read_to_string(path)
            .unwrap_or_default()
            .lines()
            .next()
            .into();
    }
    Ok(machine)
}

pub fn machine(bench: &Bench) -> Result<Outcome> {
    describe(bench)
        .map(Outcome::Measured)
        .context("no NVIDIA GPU is usable")
}

/// Probes sit on exported symbols, so the pointers that runtimes call must be those.
pub fn entry_points(bench: &Bench) -> Result<Outcome> {
    let entries = bench
        .run(bench.workload(Program::Driver, "entry-points", 1))?
        .all("entry");
    let hidden: Value = entries
        .iter()
        .filter(|entry| entry["exported"] != true)
        .cloned()
        .collect();
    ensure!(
        hidden == json!([]),
        "cuGetProcAddress gave pointers that are not exported: {hidden}"
    );
    let bytes = |entry: &Value| Some((entry["name"].as_str()?.to_owned(), entry["hex"].clone()));
    Ok(Outcome::Passed(
        json!({"first_bytes": entries.iter().filter_map(bytes).collect::<Map<_, _>>()}),
    ))
}

pub fn library(bench: &Bench, records: Records) -> Result<Outcome> {
    let totals = bench
        .trace(records, &[], bench.workload(Program::Driver, "mixed", 1))?
        .last("totals")?;
    ensure!(
        int(&totals, "kernels")? > 0,
        "CUPTI started but gave no kernel: {totals}"
    );
    Ok(Outcome::Passed(json!({"cupti": totals["cupti"]})))
}

/// Whether CUPTI allows several subscribers. That needs driver 610, so a refusal is recorded and is
/// not a failure.
pub fn allow_multiple(bench: &Bench, records: Records) -> Result<Outcome> {
    let lines = bench.try_trace(
        records,
        &["MULTIPLE"],
        bench.workload(Program::Driver, "mixed", 1),
    )?;
    let works = lines
        .last("totals")
        .ok()
        .is_some_and(|totals| expect_kernels(&lines, &totals).is_ok());
    Ok(Outcome::Measured(
        json!({"works": works, "refusals": lines.all("refusal")}),
    ))
}

/// Fails unless the client counted every kernel of the workload.
pub fn expect_kernels(lines: &Lines, totals: &Value) -> Result<()> {
    let launched = int(&lines.last("done")?, "kernels")?;
    ensure!(
        int(totals, "kernels")? == launched,
        "{launched} kernels ran, but CUPTI gave {totals}"
    );
    Ok(())
}

fn records_of(lines: &Lines) -> Vec<Value> {
    lines
        .all("buffer")
        .iter()
        .flat_map(|buffer| list(buffer, "records").to_vec())
        .collect()
}

/// Fails unless the records are those of the work that the workload says it did.
fn expect_work(lines: &Lines) -> Result<Vec<Value>> {
    let records = records_of(lines);
    let work = lines.all("work");
    ensure!(
        records.len() == work.len(),
        "{} records for {} pieces of work",
        records.len(),
        work.len()
    );
    let mut unclaimed = records.clone();
    for piece in &work {
        let fits = |record: &Value| {
            piece
                .as_object()
                .into_iter()
                .flatten()
                .all(|(key, it)| record[key] == *it)
        };
        let found = unclaimed
            .iter()
            .position(fits)
            .with_context(|| format!("no record for {piece}"))?;
        let record = unclaimed.swap_remove(found);
        ensure!(
            (1..=int(&record, "end")?).contains(&int(&record, "start")?),
            "bad times in {record}"
        );
    }
    Ok(records)
}

pub fn fixture(bench: &Bench, records: Records) -> Result<Outcome> {
    save_fixture(bench, records, records.name(), &["DUMP", "CALLBACKS"])
}

pub fn fixture_of_all_fields(bench: &Bench, records: Records) -> Result<Outcome> {
    save_fixture(
        bench,
        records,
        "all-fields",
        &["DUMP", "CALLBACKS", "ALL_FIELDS"],
    )
}

/// Saves the fixture before checking it, because one that fails the check is the most useful.
fn save_fixture(bench: &Bench, records: Records, name: &str, switches: &[&str]) -> Result<Outcome> {
    let lines = bench.trace(
        records,
        switches,
        bench.workload(Program::Driver, "mixed", 1),
    )?;
    let buffers = lines.all("buffer");
    let fixture = json!({
        "simulated": bench.is_simulated(),
        "machine": describe(bench)?,
        "cupti": lines.last("totals")?["cupti"],
        "user_defined": records == Records::UserDefined,
        "buffers": buffers,
        "calls": lines.all("call"),
        "work": lines.all("work"),
    });
    bench.save_fixture(name, &fixture)?;
    let count = expect_work(&lines)?.len();

    let mut strides = BTreeMap::<String, BTreeSet<i64>>::new();
    for buffer in &buffers {
        let mut end = buffer["hex"].as_str().unwrap_or_default().len() as i64 / 2;
        for record in list(buffer, "records").iter().rev() {
            let kind = record["kind"].to_string();
            let offset = int(record, "offset")?;
            let stride = end - offset;
            let size = &buffer["layouts"][&kind]["record_size"];
            ensure!(
                records == Records::Classic || *size == stride,
                "a record of kind {kind} has a stride of {stride} but a recordSize of {size}"
            );
            strides.entry(kind).or_default().insert(stride);
            end = offset;
        }
    }
    Ok(Outcome::Passed(
        json!({"records": count, "strides_by_kind": strides}),
    ))
}

/// With driver callbacks and no API records, work must carry its call's id, and a capture must
/// show.
pub fn callback_ids(bench: &Bench, records: Records, program: Program) -> Result<Outcome> {
    let lines = bench.trace(
        records,
        &["DUMP", "CALLBACKS"],
        bench.workload(program, "mixed", 1),
    )?;
    let calls = lines.all("call");
    let done = lines.last("done")?;
    let mut ids = BTreeSet::new();
    for record in expect_work(&lines)? {
        let function = match int(&record, "kind")? {
            _ if record["graph_node"] != 0 => "cuGraphLaunch",
            COPY => "cuMemcpy",
            MEMSET => "cuMemset",
            _ => "cuLaunch",
        };
        let made_it = |call: &Value| {
            call["correlation"] == record["correlation"]
                && call["nodes_created"] == 0
                && call["name"]
                    .as_str()
                    .is_some_and(|name| name.starts_with(function))
        };
        ensure!(
            calls.iter().any(made_it),
            "no {function} callback had the id of {record}"
        );
        ids.insert(int(&record, "correlation")?);
    }
    let count = |key| int(&done, key);
    let captured = count("captured")?;
    let working = count("launches")? - captured + count("transfers")? + count("replays")?;
    ensure!(
        !ids.contains(&0) && ids.len() as i64 == working,
        "{working} calls gave the ids {ids:?}"
    );
    let marked = calls
        .iter()
        .filter(|call| call["nodes_created"] != 0)
        .count() as i64;
    ensure!(
        marked == captured,
        "GRAPHNODE_CREATED fired in {marked} calls, but {captured} were captured"
    );
    Ok(Outcome::Passed(
        json!({"ids": working, "captured": captured}),
    ))
}

/// The monitor takes a record's device for the ordinal that the process sees.
pub fn device_ordinal(bench: &Bench, records: Records) -> Result<Outcome> {
    if int(&describe(bench)?, "devices")? < 2 {
        bail!(Skip(
            "with one GPU, the visible and the physical ordinal cannot be told apart".to_owned()
        ));
    }
    let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let second = visible.split(',').nth(1).unwrap_or("1");
    let mut workload = bench.workload(Program::Driver, "mixed", 1);
    workload.env("CUDA_VISIBLE_DEVICES", second);
    for record in expect_work(&bench.trace(records, &["DUMP"], workload)?)? {
        ensure!(
            record["device"] == 0,
            "the only visible device, {second}, is not number 0 in {record}"
        );
    }
    Ok(Outcome::Passed(json!({"visible": second})))
}

/// From a kernel's end to the delivery of its record, with a flush every 100 ms.
pub fn flush_delay(bench: &Bench, records: Records) -> Result<Outcome> {
    let workload = bench.workload(Program::Driver, "load", bench.size(30, 2));
    let lines = bench.trace(records, &["CALLBACKS"], workload)?;
    let totals = lines.last("totals")?;
    expect_kernels(&lines, &totals)?;
    Ok(Outcome::Measured(pick(
        &totals,
        &["kernels", "mean_delay_ns", "max_delay_ns"],
    )))
}

/// CUPTI 13.0 was seen to lose its times after 900,000 graph kernels when its pool held 8 buffers.
/// The monitor never limits the pool; this shows whether the fault is there, and what sets it off.
pub fn small_pool(bench: &Bench, records: Records) -> Result<Outcome> {
    let kernels_only = run_with_small_pool(bench, records, &["SMALL_POOL", "KERNELS_ONLY"])?;
    let all_kinds = run_with_small_pool(bench, records, &["SMALL_POOL"])?;
    Ok(Outcome::Measured(
        json!({"kernels_only": kernels_only, "all_kinds": all_kinds}),
    ))
}

fn run_with_small_pool(bench: &Bench, records: Records, switches: &[&str]) -> Result<Value> {
    let workload = bench.workload(
        Program::Driver,
        "graph-with-transfers",
        bench.size(15_000, 20),
    );
    let lines = bench.trace(records, switches, workload)?;
    let mut values = pick(
        &lines.last("totals")?,
        &["kernels", "dropped", "untimed", "first_untimed"],
    );
    values["launched"] = lines.last("done")?["kernels"].clone();
    values["device_growth_bytes"] = lines.growth("device_bytes")?.into();
    values["resident_growth_bytes"] = lines.growth("resident_bytes")?.into();
    Ok(values)
}

/// Compares CUPTI's times with readings of the host's clock on either side of each kernel.
pub fn clock_drift(bench: &Bench, records: Records) -> Result<Outcome> {
    let lines = bench.trace(
        records,
        &["DUMP"],
        bench.workload(Program::Driver, "paced", bench.size(200, 2)),
    )?;
    expect_kernels(&lines, &lines.last("totals")?)?;
    let mut kernels = records_of(&lines);
    let brackets = lines.all("bracket");
    kernels.sort_by_key(|kernel| kernel["start"].as_i64());
    let mut margins = Vec::new();
    for (kernel, host) in kernels.iter().zip(&brackets) {
        margins.push((
            int(kernel, "start")? - int(host, "before")?,
            int(host, "after")? - int(kernel, "end")?,
        ));
    }
    let offsets: Vec<_> = margins
        .chunks(margins.len().div_ceil(10).max(1))
        .map(clock_offset)
        .collect();
    let (first, last) = brackets
        .first()
        .zip(brackets.last())
        .context("the workload printed no times")?;
    Ok(Outcome::Measured(json!({
        "span_ns": int(last, "after")? - int(first, "before")?,
        "offsets_ns": offsets,
        "drift_ns": offsets.last().zip(offsets.first()).map(|(last, first)| last - first),
        "outside_their_calls": margins.iter().filter(|(lead, lag)| *lead < 0 || *lag < 0).count(),
    })))
}

/// How far CUPTI's clock is ahead of the host's, from the margins before and after some kernels.
///
/// The tightest margins are the least disturbed. A drifting clock widens one and narrows the other.
fn clock_offset(margins: &[(i64, i64)]) -> i64 {
    let lead = margins.iter().map(|(lead, _)| *lead).min();
    let lag = margins.iter().map(|(_, lag)| *lag).min();
    (lead.unwrap_or_default() - lag.unwrap_or_default()) / 2
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| (*key, object[key].clone())).collect()
}
