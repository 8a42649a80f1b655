//! Development tasks. Each installs what it lacks, or prints the command that would.

mod bench;
mod codegen;
mod dist;
mod ebpf;
mod gpu_check;
mod play;
mod tools;
mod torch;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks of the monitor.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a small training loop under the monitor, on a simulated GPU if there is no real one
    Demo(play::Demo),
    /// Run all tests
    Test {
        /// The ROCm release that the AMD tests run on: 6.3 or 7.2
        #[arg(long, value_name = "VERSION", default_value = "6.3")]
        rocm: monitor_rig::rocm::Version,
        /// Also run the heavy tests, which are marked as ignored
        #[arg(long)]
        extended: bool,
        /// Passed on to the test binaries, such as a filter
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run a command with the real PyTorch on simulated GPUs, such as `-- python train.py`
    Torch(torch::Torch),
    /// Measure the optimised monitor against its targets; needs root
    Bench(bench::Bench),
    /// Play a Kineto trace through the simulated driver and the real monitor
    Replay(play::Replay),
    /// Build a bundle that checks the monitor on a machine with an NVIDIA GPU
    GpuCheck(gpu_check::GpuCheck),
    /// Build the tarball and the Debian package, and try both
    Dist,
    /// Rebuild the committed probe object
    Ebpf {
        /// Lint the programs, and fail if the object is stale, instead
        #[arg(long)]
        check: bool,
    },
    /// Regenerate the tables that come from the vendors' headers
    Codegen {
        /// Fail if they are stale, instead
        #[arg(long)]
        check: bool,
    },
}

fn test(rocm: monitor_rig::rocm::Version, extended: bool, arguments: &[String]) -> Result<()> {
    tools::need(&[
        tools::GCC,
        tools::PIP,
        tools::PYTHON_HEADERS,
        tools::MICROMAMBA,
        tools::UNSHARE,
        tools::TMUX,
        tools::PROMETHEUS,
        tools::DPKG,
        tools::JAVA,
        tools::rocm(),
        tools::debian(monitor_rig::xrt::PACKAGES),
    ])?;
    tools::run(
        tools::cargo()
            .args(["test", "--workspace", "--locked", "--"])
            .args(extended.then_some("--include-ignored"))
            .args(arguments)
            .env("MONITOR_TEST_ROCM", rocm.to_string()),
    )
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(demo) => demo.run(),
        Task::Test {
            rocm,
            extended,
            arguments,
        } => test(rocm, extended, &arguments),
        Task::Torch(torch) => torch.run(),
        Task::Bench(bench) => bench.run(),
        Task::Replay(replay) => replay.run(),
        Task::GpuCheck(check) => check.run(),
        Task::Dist => dist::run(),
        Task::Ebpf { check } => ebpf::run(check),
        Task::Codegen { check } => codegen::run(check),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}
