//! Two clients of NVIDIA's Multi-Process Service, under a daemon of the check's own.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::bench::{Bench, Program, Records, wrap};
use crate::process::{Process, int};
use crate::report::{Outcome, Skip};

const CONTROL: &str = "nvidia-cuda-mps-control";
/// The time limit of a request to the daemon. It is separate from the check's, so that `quit` is
/// sent even after a timeout.
const REQUEST_LIMIT: Duration = Duration::from_secs(10);

/// A control daemon that only commands given to [`Daemon::direct`] can find. It is stopped on drop.
struct Daemon<'a> {
    bench: &'a Bench,
    folder: PathBuf,
    process: Option<Process<'a>>,
}

impl<'a> Daemon<'a> {
    fn start(bench: &'a Bench, folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(folder.join("pipes"))?;
        fs::create_dir_all(folder.join("logs"))?;
        let mut daemon = Self {
            bench,
            folder,
            process: None,
        };
        let mut foreground = Command::new(CONTROL);
        foreground.arg("-f");
        let socket = daemon.folder.join("pipes/control");
        let process = bench.start(daemon.direct(foreground))?;
        daemon
            .process
            .insert(process)
            .run_until(|_| socket.exists())?;
        Ok(daemon)
    }

    fn direct(&self, mut command: Command) -> Command {
        command.env("CUDA_MPS_PIPE_DIRECTORY", self.folder.join("pipes"));
        command.env("CUDA_MPS_LOG_DIRECTORY", self.folder.join("logs"));
        command
    }

    /// The workload as a client. The daemon has renumbered the devices that are visible to it.
    fn client(&self, workload: &Command) -> Command {
        let mut env = Command::new("env");
        wrap(env.args(["-u", "CUDA_VISIBLE_DEVICES"]), workload);
        self.direct(env)
    }

    fn request(&self, request: &str) -> Result<String> {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo "$1" | "$2""#, "sh", request, CONTROL]);
        Ok(self
            .bench
            .start_for(self.direct(shell), REQUEST_LIMIT)?
            .finish()?
            .text)
    }

    /// A program that cannot reach the daemon runs without it. A server starts only for one that
    /// does.
    fn expect_server(&self) -> Result<()> {
        self.bench
            .run(self.client(&self.bench.workload(Program::Driver, "mixed", 1)))?;
        let servers = self.request("get_server_list")?;
        ensure!(
            servers.trim().parse::<u32>().is_ok(),
            "the daemon started no server"
        );
        Ok(())
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        // This ends the server too. Dropping the process then kills what is left.
        let _ = self.request("quit");
    }
}

/// Two clients that share the GPU at once each keep all their records.
pub fn two_clients(bench: &Bench, records: Records) -> Result<Outcome> {
    if bench.is_simulated() {
        bail!(Skip("MPS cannot run on the simulated driver".to_owned()));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    if !env::split_paths(&path).any(|folder| folder.join(CONTROL).exists()) {
        bail!(Skip(format!("no {CONTROL} here")));
    }
    let unusable = |error: anyhow::Error| {
        anyhow::Error::msg(Skip(format!("MPS does not work here: {error:#}")))
    };
    let daemon = Daemon::start(bench, bench.scratch(&format!("mps-{}", records.name())))
        .map_err(unusable)?;
    daemon.expect_server().map_err(unusable)?;

    let mut both = Command::new("sh");
    both.args(["-c", r#""$@" & first=$!; "$@" && wait $first"#, "sh"]);
    wrap(
        &mut both,
        &daemon.client(&bench.workload(Program::Driver, "paced", bench.size(20, 3))),
    );
    let watched = bench.watch(records, &[], &both)?;
    let done = watched.lines.all("done");
    ensure!(
        done.len() == 2,
        "{} of the two clients finished",
        done.len()
    );
    let kernels = int(&done[0], "kernels")? + int(&done[1], "kernels")?;
    watched.expect_rows(kernels)?;
    Ok(Outcome::Passed(json!({"rows": kernels})))
}
