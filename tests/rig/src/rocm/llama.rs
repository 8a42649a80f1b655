//! Debian's llama.cpp, with Debian's HIP, ROCr and rocBLAS, on the stand-in driver.
//!
//! Copies and fills move real data. Other kernels do nothing, so the model's output means nothing.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{build, fetch, gguf, topology};
use crate::cache;
use crate::sim::fingerprint;

/// An unpacked llama.cpp, a tiny model, and two simulated GPUs.
#[derive(Clone, Debug)]
pub struct Llama {
    bench: PathBuf,
    libraries: PathBuf,
    rocblas_kernels: PathBuf,
    model: PathBuf,
    topology: PathBuf,
    driver: PathBuf,
}

impl Llama {
    /// Fetches and builds what is missing. The first time takes minutes, and 5.4 GB.
    pub fn build() -> Result<Self> {
        let root = fetch::llama()?;
        let libraries = root.join("usr/lib/x86_64-linux-gnu");
        Ok(Self {
            bench: root.join("usr/bin/llama-bench"),
            rocblas_kernels: rocblas_kernels(&libraries)?,
            libraries,
            model: model()?,
            topology: topology::folder()?,
            driver: build::driver(&fetch::headers()?)?,
        })
    }

    /// The variables that llama.cpp needs. They do no harm to other programs.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("LD_PRELOAD", self.driver.clone().into()),
            ("SIM_KFD_TOPOLOGY", self.topology.clone().into()),
            ("SIM_KFD_TWINS_OPTIONAL", "1".into()),
            (
                "ROCBLAS_TENSILE_LIBPATH",
                self.rocblas_kernels.clone().into(),
            ),
        ]
    }

    /// The words of the command that starts `llama-bench` on the model.
    pub fn bench(&self) -> Vec<OsString> {
        let mut search_path = OsString::from(&self.libraries);
        search_path.push(":");
        search_path.push(self.libraries.join("llama"));
        vec![
            // ggml finds back ends that are not installed only in the working directory.
            "env".into(),
            "--chdir".into(),
            self.libraries.join("ggml/backends0").into(),
            // The packages need a newer glibc than the system's.
            self.libraries.join("ld-linux-x86-64.so.2").into(),
            "--library-path".into(),
            search_path,
            self.bench.clone().into(),
            "--model".into(),
            self.model.clone().into(),
        ]
    }
}

/// The folder of rocBLAS's kernels, whose path includes rocBLAS's version.
fn rocblas_kernels(libraries: &Path) -> Result<PathBuf> {
    let versions = libraries.join("rocblas");
    let missing = || format!("rocBLAS has no kernels in {}", versions.display());
    let version = fs::read_dir(&versions)
        .with_context(missing)?
        .next()
        .with_context(missing)??;
    Ok(version.path().join("library"))
}

fn model() -> Result<PathBuf> {
    const FILE: &str = "tiny.gguf";
    let name = format!(
        "model-{}",
        fingerprint(&[], &[include_str!("gguf.rs").into()])?
    );
    let folder = cache::entry("rocm", &name, |folder| {
        fs::create_dir(folder)?;
        Ok(fs::write(folder.join(FILE), gguf::model())?)
    })?;
    Ok(folder.join(FILE))
}
