//! An ordinary CUDA program for the monitor to watch. It knows nothing of the monitor or of the
//! simulated driver, and runs unchanged on a real GPU.

mod measure;
mod train;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cudarc::driver::{CudaContext, sys};
use cudarc::nvrtc::Ptx;

/// Trains a toy model on the GPU, or runs one of a few measurements.
#[derive(Parser)]
struct Options {
    /// Train for this many steps [default: 500]
    #[arg(long, group = "mode")]
    steps: Option<u64>,

    /// Train for this long
    #[arg(long, group = "mode")]
    seconds: Option<f64>,

    /// Time a few long kernels with CUDA events, printing a JSON line for each
    #[arg(long, group = "mode")]
    event_times: bool,

    /// Capture a graph of kernels and replay it
    #[arg(long, group = "mode", num_args = 2, value_names = ["NODES", "REPLAYS"])]
    graph: Option<Vec<u32>>,

    /// Time N tiny launches, printing a JSON line
    #[arg(long, group = "mode", value_name = "N")]
    launch_loop: Option<u64>,

    /// Run one kernel of MS milliseconds beside a busy stream
    #[arg(long, group = "mode", value_name = "MS")]
    long_kernel: Option<u64>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    // SAFETY: this only tries to load the driver, whose initialisers are sound to run.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(
        has_driver,
        "libcuda.so.1 was not found; install NVIDIA's driver or add its folder to LD_LIBRARY_PATH"
    );
    let context = CudaContext::new(0).context("cannot open GPU 0")?;
    let name = context.name()?;
    if options.event_times || options.launch_loop.is_some() || options.long_kernel.is_some() {
        // These modes keep stdout for JSON.
        eprintln!("device: {name}");
    } else {
        println!("device: {name}");
    }
    let module = context.load_module(Ptx::from_src(include_str!("kernels.ptx")))?;

    if options.event_times {
        measure::event_times(&context, &module)
    } else if let Some(&[nodes, replays]) = options.graph.as_deref() {
        measure::graph(&context, &module, nodes, replays)
    } else if let Some(calls) = options.launch_loop {
        measure::launch_loop(&context, &module, calls)
    } else if let Some(milliseconds) = options.long_kernel {
        measure::long_kernel(&context, &module, Duration::from_millis(milliseconds))
    } else if let Some(seconds) = options.seconds {
        let limit = Duration::try_from_secs_f64(seconds).context("--seconds is out of range")?;
        train::run(&context, &module, u64::MAX, limit)
    } else {
        train::run(
            &context,
            &module,
            options.steps.unwrap_or(500),
            Duration::MAX,
        )
    }
}
