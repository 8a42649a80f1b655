//! Two ranks of the machine's own NCCL: their rows of `collectives`, and the verdict when one is late.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::bench::{Bench, Records};
use crate::process::list;
use crate::report::{Outcome, Skip};
use crate::torch;

/// For how many seconds rank 1 stays away.
const LATE_SECONDS: &str = "8";
const OPERATIONS: &str = "select communicator_rank as own, operation, bytes, count(*) as issued, \
    count(end_ns) as timed, max(sequence) as highest from collectives \
    where communicator_size = 2 group by 1, 2, 3 order by 1, 2, 3";

fn workload(bench: &Bench, seconds: &str, has_payloads: bool) -> Command {
    let mut command = Command::new(bench.file("collectives"));
    command
        .arg(seconds)
        .env("NCCL_SOCKET_IFNAME", "lo")
        .env("NCCL_IB_DISABLE", "1");
    if bench.is_simulated() {
        command.env("CHECK_NCCL", bench.file("simulated-nccl.so"));
    } else if let Some(library) = torch::nccl_library(bench) {
        command.env("CHECK_NCCL", library);
    }
    if !has_payloads {
        command.env("NCCL_NVTX_DISABLE", "1");
    }
    command
}

fn ask(bench: &Bench, words: &[&str]) -> Result<Value> {
    let mut monitor = Command::new(bench.file("monitor"));
    monitor.args(words);
    serde_json::from_str(&bench.run(monitor)?.text).context("the monitor gave no JSON")
}

fn expected_operations() -> Value {
    let mut rows = Vec::new();
    for rank in 0..2 {
        for (operation, bytes, count, highest) in [
            ("all_reduce", 4096, 11, 14),
            ("all_reduce", 8192, 3, 13),
            ("recv", 2048, 1, 1),
            ("send", 2048, 1, 1),
        ] {
            rows.push(json!({
                "own": rank, "operation": operation, "bytes": bytes,
                "issued": count, "timed": count, "highest": highest,
            }));
        }
    }
    rows.into()
}

/// Without NCCL's NVTX payloads, the profiler plugin must give the same.
pub fn two_ranks(bench: &Bench, has_payloads: bool) -> Result<Outcome> {
    match bench.run(workload(bench, "0", has_payloads)) {
        Ok(lines) if lines.last("no-nccl").is_ok() => {
            bail!(Skip("no libnccl.so.2 here".to_owned()))
        }
        Err(error) => bail!(Skip(format!(
            "NCCL fails here even without the monitor: {error:#}"
        ))),
        Ok(_) => {}
    }
    let folder = tempfile::tempdir_in(bench.scratch(""))?;
    let store = folder
        .path()
        .to_str()
        .context("the temporary folder's name is not UTF-8")?;
    bench.watch(
        Records::Classic,
        &["-o", store],
        &workload(bench, LATE_SECONDS, has_payloads),
    )?;

    let operations = ask(bench, &["query", store, OPERATIONS, "--format", "json"])?;
    ensure!(
        operations == expected_operations(),
        "the operations are {operations}"
    );
    let report = ask(bench, &["report", store, "--json"])?;
    let hang = list(&report, "hangs")
        .first()
        .context("rank 1 was late, and no hang was found")?;
    ensure!(
        hang["ranks"] == json!([1]) && hang["has_ended"] == true,
        "rank 1 was late, but the verdict is {hang}"
    );
    Ok(Outcome::Passed(json!({"verdict": hang["text"]})))
}
