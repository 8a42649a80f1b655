//! The tasks that run a workload under the monitor: `demo` and `replay`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use monitor_rig::kineto::Trace;
use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;

use crate::tools;

#[derive(clap::Args)]
pub struct Demo {
    /// Where the tables go [default: target/demo]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// How long to train
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// Use the simulated GPU even if there is a real one
    #[arg(long)]
    simulate: bool,
}

#[derive(clap::Args)]
pub struct Replay {
    /// A trace of PyTorch's profiler, as .json or .json.gz
    trace: PathBuf,
    /// Where the tables go
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The CUPTI release to simulate; before 13.3 its records are classic
    #[arg(long, default_value = "13.5", value_name = "VERSION")]
    cupti: Cupti,
    /// Do not wait for the recorded times. Device times keep their spacing, but delays lose their
    /// meaning
    #[arg(long)]
    fast: bool,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        let monitor = tools::monitor(false)?;
        let workload = monitor_rig::demo()?;
        let output = self.output.unwrap_or_else(|| {
            let own = tools::target().join("demo");
            let _ = std::fs::remove_dir_all(&own);
            own
        });
        let libraries = if self.simulate || !tools::has_nvidia_gpu() {
            Some(("LD_LIBRARY_PATH", simulation(Cupti::V13_5)?.library_path()))
        } else {
            None
        };

        let mut run = Command::new(&monitor);
        run.arg("run")
            .arg("-o")
            .arg(output)
            .arg("--")
            .arg(&workload)
            .arg("--seconds")
            .arg(self.seconds.to_string());
        tools::run(run.envs(libraries.clone()))?;
        if libraries.is_some() {
            eprintln!(
                "\nThe GPU was SIMULATED, so its times are made up. The program, probes, hook, join and store were real."
            );
        }
        if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
            return Ok(());
        }
        show_top(&monitor, &workload, libraries)
    }
}

/// Runs the workload again, and shows it in `monitor top` until the user leaves.
fn show_top(monitor: &Path, workload: &Path, libraries: Option<(&str, OsString)>) -> Result<()> {
    eprintln!("\nNow the same program in `monitor top`; q leaves it.");
    std::thread::sleep(std::time::Duration::from_secs(2));
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("socket");
    let mut job = Command::new("sh");
    job.args(["-c", r#"eval "$("$0" env)"; exec "$1" --seconds 3600"#])
        .arg(monitor)
        .arg(workload)
        .env("MONITOR_SOCKET", &socket);
    let mut job = job
        .envs(libraries)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .spawn()?;
    let shown = tools::run(Command::new(monitor).arg("top").arg("--socket").arg(socket));
    job.kill()?;
    job.wait()?;
    shown
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let script = tempfile::NamedTempFile::new()?;
        Trace::read(&self.trace)?.write_script(script.path())?;
        let sim = simulation(self.cupti)?;
        let mut monitor = Command::new(tools::monitor(false)?);
        monitor
            .arg("run")
            .arg("-o")
            .arg(&self.output)
            .arg("--")
            .arg(sim.workload("replay")?)
            .arg(script.path());
        if self.fast {
            monitor.arg("--fast");
        }
        tools::run(monitor.env("LD_LIBRARY_PATH", sim.library_path()))
    }
}

fn simulation(version: Cupti) -> Result<Sim> {
    tools::need(&[tools::GCC, tools::PIP])?;
    Sim::build(version)
}
