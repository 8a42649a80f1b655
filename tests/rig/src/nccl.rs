//! The stand-in for NCCL of `tests/sim/nccl`, and NVIDIA's real library.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::sim::{Sim, files, flag, sim_sources};
use crate::{vendor, workspace};

/// NVIDIA's libnccl. It cannot start on the simulated driver, but it opens its NVTX ranges.
pub fn real() -> Result<PathBuf> {
    Ok(vendor::wheel("nvidia-nccl-cu13", "2.28.9")?.join("nvidia/nccl/lib/libnccl.so.2"))
}

fn nvtx_flag() -> Result<OsString> {
    Ok(flag("-isystem", vendor::nvtx_headers()?))
}

/// Builds the stand-in.
pub fn stand_in(sim: &Sim) -> Result<PathBuf> {
    let flags = [
        nvtx_flag()?,
        "-shared".into(),
        "-fPIC".into(),
        "-ldl".into(),
    ];
    sim.compile(
        &files(&sim_sources().join("nccl"), &["c"])?,
        &flags,
        "libnccl.so.2",
    )
}

/// Builds `tests/workloads/NAME.c`, linked to the stand-in.
pub fn workload(sim: &Sim, name: &str) -> Result<PathBuf> {
    let source = workspace().join(format!("tests/workloads/{name}.c"));
    sim.compile(
        &[source, stand_in(sim)?],
        &[nvtx_flag()?, "-ldl".into()],
        name,
    )
}
