//! Gradient descent on `y = w * x`, where every weight should end at 3.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, CudaModule, LaunchConfig, PushKernelArg};

const WEIGHTS: u32 = 1 << 15;
const TARGET: f32 = 3.0;
/// With inputs clamped to 0.5 or more, a step leaves at most this share of a weight's error.
const WORST_DECAY: f32 = 1.0 - 0.25 * 0.5 * 0.5;
const STEPS_PER_CHECKPOINT: u64 = 10;

/// One thread per weight.
fn blocks_of(threads: u32) -> LaunchConfig {
    LaunchConfig {
        grid_dim: (WEIGHTS.div_ceil(threads), 1, 1),
        block_dim: (threads, 1, 1),
        shared_mem_bytes: 0,
    }
}

/// Trains until `steps` or `limit` is reached, and checks the result.
pub(crate) fn run(
    context: &Arc<CudaContext>,
    module: &Arc<CudaModule>,
    steps: u64,
    limit: Duration,
) -> Result<()> {
    let clamp = module.load_function("_ZN4demo5clampEPfj")?;
    let forward = module.load_function("_ZN4demo7forwardEPfPKfS2_j")?;
    let backward = module.load_function("_ZN4demo8backwardEPfPKfS2_j")?;
    let update = module.load_function("_ZN4demo6updateEPfPKfj")?;

    // cudarc orders the two streams with events wherever they share a buffer.
    let loader = context.new_stream()?;
    let compute = context.new_stream()?;
    let length = WEIGHTS as usize;
    let mut batches = [loader.alloc_zeros(length)?, loader.alloc_zeros(length)?];
    let mut weights = compute.alloc_zeros::<f32>(length)?;
    let mut outputs = compute.alloc_zeros::<f32>(length)?;
    let mut gradients = compute.alloc_zeros::<f32>(length)?;
    let samples: Vec<f32> = (0..2 * length).map(|i| (i % 199) as f32 / 100.0).collect();
    let mut checkpoint = vec![0.0; length];

    let start = Instant::now();
    let mut step = 0;
    while step < steps && start.elapsed() < limit {
        let batch = &mut batches[step as usize % 2];
        loader.memcpy_htod(&samples[step as usize * 37 % length..][..length], batch)?;
        compute.memset_zeros(&mut gradients)?;
        // SAFETY: the arguments match kernels.ptx, and every buffer has `WEIGHTS` elements.
        unsafe {
            loader
                .launch_builder(&clamp)
                .arg(&mut *batch)
                .arg(&WEIGHTS)
                .launch(blocks_of(512))?;
            compute
                .launch_builder(&forward)
                .arg(&mut outputs)
                .arg(&weights)
                .arg(&*batch)
                .arg(&WEIGHTS)
                .launch(blocks_of(128))?;
            compute
                .launch_builder(&backward)
                .arg(&mut gradients)
                .arg(&outputs)
                .arg(&*batch)
                .arg(&WEIGHTS)
                .launch(blocks_of(64))?;
            compute
                .launch_builder(&update)
                .arg(&mut weights)
                .arg(&gradients)
                .arg(&WEIGHTS)
                .launch(blocks_of(256))?;
        }
        step += 1;
        compute.synchronize()?;
        if step % STEPS_PER_CHECKPOINT == 0 {
            compute.memcpy_dtoh(&weights, &mut checkpoint)?;
        }
    }
    compute.memcpy_dtoh(&weights, &mut checkpoint)?;
    context.synchronize()?;

    let errors = checkpoint.iter().map(|weight| (weight - TARGET).abs());
    let error = errors.max_by(f32::total_cmp).unwrap_or(0.0);
    let bound = TARGET * WORST_DECAY.powf(step as f32) + 1e-4;
    ensure!(error <= bound, "wrong result: an error of {error} remains");
    let seconds = start.elapsed().as_secs_f64();
    println!("trained for {step} steps in {seconds:.2} s; largest error {error:.6}");
    Ok(())
}
