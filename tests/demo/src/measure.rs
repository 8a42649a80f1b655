//! Small experiments built on one kernel that runs for a given time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaStream, LaunchConfig, PushKernelArg,
};

const SPIN: &str = "_ZN4demo4spinEy";

/// A stream to run the spinning kernel on.
struct Spinner {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
}

impl Spinner {
    fn new(context: &Arc<CudaContext>, module: &Arc<CudaModule>) -> Result<Self> {
        Ok(Self {
            stream: context.new_stream()?,
            kernel: module.load_function(SPIN)?,
        })
    }

    fn launch(&self, blocks: u32, duration: Duration) -> Result<()> {
        let nanoseconds = u64::try_from(duration.as_nanos())?;
        let config = LaunchConfig {
            grid_dim: (blocks, 1, 1),
            block_dim: (1, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut launch = self.stream.launch_builder(&self.kernel);
        // SAFETY: the kernel takes one u64 and touches no memory.
        unsafe { launch.arg(&nanoseconds).launch(config) }?;
        Ok(())
    }
}

/// Prints the time between events on either side of each of a few kernels.
pub(crate) fn event_times(context: &Arc<CudaContext>, module: &Arc<CudaModule>) -> Result<()> {
    let spinner = Spinner::new(context, module)?;
    let mark = || {
        spinner
            .stream
            .record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))
    };
    // All are queued before any is awaited, so the host's delays fall only between the first
    // kernel's events. That one is the longest, which makes them matter least.
    let mut brackets = Vec::new();
    for milliseconds in [200, 50, 20, 10, 5, 2] {
        let before = mark()?;
        spinner.launch(1, Duration::from_millis(milliseconds))?;
        brackets.push((before, mark()?));
    }
    spinner.stream.synchronize()?;

    for (before, after) in brackets {
        let nanoseconds = f64::from(before.elapsed_ms(&after)?) * 1e6;
        println!(r#"{{"kernel":"{SPIN}","event_ns":{nanoseconds:.0}}}"#);
    }
    Ok(())
}

/// Replays a graph of kernels whose `grid_x` counts from 1.
pub(crate) fn graph(
    context: &Arc<CudaContext>,
    module: &Arc<CudaModule>,
    nodes: u32,
    replays: u32,
) -> Result<()> {
    let spinner = Spinner::new(context, module)?;
    let stream = &spinner.stream;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    for blocks in 1..=nodes {
        spinner.launch(blocks, Duration::ZERO)?;
    }
    let graph = stream.end_capture(CUgraphInstantiate_flags(0))?;
    let graph = graph.context("the capture gave no graph")?;
    for _ in 0..replays {
        graph.launch()?;
    }
    Ok(stream.synchronize()?)
}

/// Prints the host's mean time per launch.
pub(crate) fn launch_loop(
    context: &Arc<CudaContext>,
    module: &Arc<CudaModule>,
    calls: u64,
) -> Result<()> {
    let spinner = Spinner::new(context, module)?;
    let start = Instant::now();
    for _ in 0..calls {
        spinner.launch(1, Duration::ZERO)?;
    }
    let each = start.elapsed().as_nanos() as f64 / calls.max(1) as f64;
    spinner.stream.synchronize()?;
    println!(r#"{{"calls":{calls},"ns_per_call":{each:.1}}}"#);
    Ok(())
}

/// Keeps a second stream busy with short kernels while one long kernel runs.
pub(crate) fn long_kernel(
    context: &Arc<CudaContext>,
    module: &Arc<CudaModule>,
    duration: Duration,
) -> Result<()> {
    let slow = Spinner::new(context, module)?;
    let busy = Spinner::new(context, module)?;
    let start = Instant::now();
    let mut short_kernels = 0_u64;
    slow.launch(1, duration)?;
    while start.elapsed() < duration {
        busy.launch(2, Duration::from_micros(200))?;
        busy.stream.synchronize()?;
        short_kernels += 1;
    }
    slow.stream.synchronize()?;
    println!(r#"{{"short_kernels":{short_kernels}}}"#);
    Ok(())
}
