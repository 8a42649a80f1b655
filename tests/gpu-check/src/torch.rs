//! The PyTorch jobs of the tests, under `monitor run`, with the machine's own PyTorch.
//!
//! PyTorch maps a libcupti of its own, which the hook prefers to the bundle's, so each check runs
//! once.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::bench::{Bench, Records, Watched};
use crate::process::list;
use crate::report::{Outcome, Skip};

/// In a simulated bundle, the variables that select the PyTorch that runs on the simulated driver.
const SIMULATED_ENVIRONMENT: &str = "simulated-torch.json";
/// A step launches well over this many kernels, however it is compiled.
const MIN_ROWS_PER_STEP: i64 = 40;
/// How long the hanging kernel runs on the simulated GPU. On a real one it may be a third shorter.
const HANG_SECONDS: &str = "12";

fn any_python(bench: &Bench) -> Result<Command> {
    let mut python = Command::new("python3");
    if bench.is_simulated() {
        let file =
            fs::read(bench.file(SIMULATED_ENVIRONMENT)).context("the simulated bundle has none")?;
        python.envs(serde_json::from_slice::<BTreeMap<String, String>>(&file)?);
    }
    Ok(python)
}

fn probe(bench: &Bench) -> Result<Value> {
    let mut python = any_python(bench)?;
    python.arg(bench.file("torch_probe.py"));
    bench.run(python)?.last("torch")
}

/// What `torch_probe.py` says of this machine's PyTorch. Skips the check if there is none.
fn describe(bench: &Bench) -> Result<&Value> {
    let ask = || probe(bench).unwrap_or_else(|error| json!({"missing": format!("{error:#}")}));
    let description = bench.torch.get_or_init(ask);
    if let Some(reason) = description["missing"].as_str() {
        bail!(Skip(format!("no PyTorch: {reason}")));
    }
    Ok(description)
}

/// A Python that has PyTorch and a GPU for it. Skips the check if there is none.
pub fn python(bench: &Bench) -> Result<Command> {
    describe(bench)?;
    any_python(bench)
}

/// The NCCL that came with PyTorch.
pub fn nccl_library(bench: &Bench) -> Option<&str> {
    describe(bench).ok()?["nccl"].as_str()
}

pub fn job(bench: &Bench, mode: &str, steps: u32) -> Result<Command> {
    let mut python = python(bench)?;
    python
        .arg(bench.file("job.py"))
        .args([mode, &steps.to_string()]);
    Ok(python)
}

/// A job that ended with status 0 and lost nothing, and the report on its store.
struct Recording {
    watched: Watched,
    report: Value,
    rows: i64,
}

impl Recording {
    /// `steps` counts those of all ranks.
    fn make(bench: &Bench, job: &Command, steps: u32) -> Result<Self> {
        let store = tempfile::tempdir_in(bench.scratch(""))?;
        let path = store
            .path()
            .to_str()
            .context("the temporary folder's name is not UTF-8")?;
        let watched = bench.watch(Records::Classic, &["-o", path], job)?;
        let rows = watched.expect_complete()?;
        ensure!(
            rows >= MIN_ROWS_PER_STEP * i64::from(steps),
            "{steps} steps gave only {rows} rows; coverage is {:?}",
            watched.coverage()
        );
        let mut report = Command::new(bench.file("monitor"));
        report.args(["report", "--json", path]);
        let report: Value =
            serde_json::from_str(&bench.run(report)?.text).context("the report is no JSON")?;
        ensure!(
            report["findings"].is_array(),
            "the report has no list of findings"
        );
        Ok(Self {
            watched,
            report,
            rows,
        })
    }

    fn findings(&self, kind: &str) -> Vec<&str> {
        let findings = list(&self.report, "findings")
            .iter()
            .filter(|finding| finding["kind"] == kind);
        findings
            .map(|finding| finding["text"].as_str().unwrap_or_default())
            .collect()
    }

    fn pass(&self, bench: &Bench) -> Result<Outcome> {
        Ok(Outcome::Passed(
            json!({"torch": describe(bench)?["version"], "rows": self.rows}),
        ))
    }

    fn pass_if_healthy(&self, bench: &Bench) -> Result<Outcome> {
        let alarms = [self.findings("hang"), self.findings("straggler")].concat();
        ensure!(
            alarms.is_empty(),
            "the job is healthy, but the report says {alarms:?}"
        );
        self.pass(bench)
    }
}

pub fn train(bench: &Bench) -> Result<Outcome> {
    let steps = bench.size(200, 5);
    Recording::make(bench, &job(bench, "train", steps)?, steps)?.pass_if_healthy(bench)
}

pub fn graph(bench: &Bench) -> Result<Outcome> {
    let steps = bench.size(200, 5);
    let recording = Recording::make(bench, &job(bench, "graph", steps)?, steps)?;
    let replays = recording.watched.calls("GraphLaunch");
    ensure!(
        replays == i64::from(steps),
        "{steps} replays gave {replays} calls"
    );
    recording.pass_if_healthy(bench)
}

pub fn compile(bench: &Bench) -> Result<Outcome> {
    if let Some(missing) = describe(bench)?["missing_for_compile"].as_str() {
        bail!(Skip(format!("torch.compile needs {missing}")));
    }
    let steps = bench.size(50, 5);
    let recording = Recording::make(bench, &job(bench, "compile", steps)?, steps)?;
    let is_triton = |kernel: &Value| {
        kernel["name"]
            .as_str()
            .is_some_and(|name| name.starts_with("triton_"))
    };
    ensure!(
        list(&recording.watched.summary, "kernels")
            .iter()
            .any(is_triton),
        "no kernel is Triton's"
    );
    recording.pass_if_healthy(bench)
}

/// With one GPU, the two ranks share it. They meet in files, because torchrun's store listens on
/// all addresses.
pub fn ddp(bench: &Bench) -> Result<Outcome> {
    let steps = bench.size(50, 5);
    let mut torchrun = python(bench)?;
    torchrun
        .args([
            "-m",
            "torch.distributed.run",
            "--nnodes=1",
            "--nproc-per-node=2",
            "--local-addr=127.0.0.1",
        ])
        .args([
            "--rdzv-backend=c10d",
            "--rdzv-conf=store_type=file",
            "--rdzv-endpoint",
        ])
        .arg(bench.scratch("rendezvous"))
        .arg(bench.file("job.py"))
        .args(["ddp", &steps.to_string(), "--store"])
        .arg(bench.scratch("ranks"))
        .envs([
            ("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1"),
            ("GLOO_SOCKET_IFNAME", "lo"),
        ]);
    let recording = Recording::make(bench, &torchrun, 2 * steps)?;
    let processes = list(&recording.report, "processes");
    let mut ranks: Vec<_> = processes
        .iter()
        .filter_map(|process| process["rank"].as_i64())
        .collect();
    ranks.sort_unstable();
    ensure!(ranks == [0, 1], "the report has the ranks {ranks:?}");
    recording.pass_if_healthy(bench)
}

/// The kernel ends by itself, and the report must still name it. `wait` is how the host waits for
/// it.
pub fn hang(bench: &Bench, wait: &str) -> Result<Outcome> {
    let steps = bench.size(20, 5);
    let mut job = job(bench, "hang", steps)?;
    job.args(["--seconds", HANG_SECONDS, "--wait", wait]);
    let recording = Recording::make(bench, &job, steps)?;
    let hangs = recording.findings("hang");
    ensure!(
        hangs.iter().any(|text| text.contains("spin_kernel")),
        "no hang names spin_kernel: {hangs:?}"
    );
    recording.pass(bench)
}
