//! The releases of CPython whose frames the hook reads, and a program that launches kernels from them.

use std::path::PathBuf;

use anyhow::Result;

use crate::sim::Sim;
use crate::{vendor, workspace};

/// One of each minor release.
pub const RELEASES: [&str; 5] = ["3.10.22", "3.11.17", "3.12.15", "3.13.16", "3.14.8"];

/// conda-forge's interpreter of a release.
pub fn interpreter(release: &str) -> Result<PathBuf> {
    fetch(release, &[])
}

/// An interpreter without the GIL.
pub fn free_threaded() -> Result<PathBuf> {
    fetch("3.14", &["python=*=*_cp314t"])
}

fn fetch(release: &str, more: &[&str]) -> Result<PathBuf> {
    let prefix = vendor::conda_prefix("python", release, &[more, &["--no-deps"]].concat())?;
    Ok(prefix.join("bin/python3"))
}

/// The script, which takes a case and the [`launcher`].
pub fn script() -> PathBuf {
    workspace().join("tests/workloads/python/frames.py")
}

/// The library through which it launches kernels.
pub fn launcher(sim: &Sim) -> Result<PathBuf> {
    let source = workspace().join("tests/workloads/python_launcher.c");
    sim.compile(&[source], &["-shared", "-fPIC"], "python_launcher.so")
}
