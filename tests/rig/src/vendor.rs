//! NVIDIA's real headers and libraries. They are proprietary: fetched for tests, never committed.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};

use crate::cache;

pub(crate) const INSTALL_PYTHON: &str = "apt-get install python3 python3-pip";

/// Unpacks a wheel from PyPI, without its dependencies, and returns its folder.
pub fn wheel(name: &str, version: &str) -> Result<PathBuf> {
    let requirement = format!("{name}=={version}");
    cache::entry("wheels", &format!("{name}-{version}"), |folder| {
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
        ])
        .args(["--only-binary", ":all:", &requirement, "--target"])
        .arg(folder);
        cache::run(&mut pip, INSTALL_PYTHON).map(drop)
    })
    .with_context(|| {
        format!("cannot fetch a wheel; `python3 -m pip download --no-deps {requirement}` must work")
    })
}

/// Unpacks a package from conda-forge, without its dependencies, and returns its prefix.
pub fn conda(name: &str, version: &str) -> Result<PathBuf> {
    conda_prefix(name, version, &["--no-deps"])
}

/// Like [`conda`], with further options or packages for micromamba.
pub(crate) fn conda_prefix(name: &str, version: &str, extra: &[&str]) -> Result<PathBuf> {
    let requirement = format!("{name}={version}");
    cache::entry("conda", &format!("{name}-{version}"), |folder| {
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "--quiet", "-y", "--override-channels"])
            .args(["-c", "conda-forge", &requirement])
            .args(extra)
            .arg("--prefix")
            .arg(folder);
        cache::run(&mut micromamba, "conda install -c conda-forge micromamba").map(drop)
    })
    .with_context(|| {
        format!(
            "cannot fetch a package; `micromamba search -c conda-forge {requirement}` must work"
        )
    })
}

/// A release of CUPTI, named after its CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cupti {
    /// The oldest that is supported.
    V12_0,
    /// Adds per-thread buffers and a correlation id on overhead records.
    V12_3,
    /// Adds the overhead pointer.
    V12_4,
    /// Lengthens copy, event and synchronisation records.
    V12_8,
    /// The first to survive a null buffer.
    V12_9,
    /// Adds `cuptiSubscribe_v2`; buffers are per thread by default.
    V13_0,
    /// Adds graph host node records.
    V13_1,
    /// The first with user-defined records.
    V13_3,
    /// Lengthens `CUpti_ActivityConfig`, and kernel, copy and memset records.
    V13_4,
    /// Lengthens peer copy and event records.
    V13_5,
}

/// The wheel versions of one toolkit release.
struct Pins {
    cupti: &'static str,
    runtime: &'static str,
    /// The version of the wheel with the `crt/` headers: nvcc's in CUDA 12, one of their own in 13.
    crt: &'static str,
}

impl Cupti {
    /// Every release, oldest first.
    pub const ALL: [Self; 10] = [
        Self::V12_0,
        Self::V12_3,
        Self::V12_4,
        Self::V12_8,
        Self::V12_9,
        Self::V13_0,
        Self::V13_1,
        Self::V13_3,
        Self::V13_4,
        Self::V13_5,
    ];

    fn pins(self) -> Pins {
        let (cupti, runtime, crt) = match self {
            Self::V12_0 => ("12.0.146", "12.0.146", "12.0.140"),
            Self::V12_3 => ("12.3.101", "12.3.101", "12.3.107"),
            Self::V12_4 => ("12.4.127", "12.4.127", "12.4.131"),
            Self::V12_8 => ("12.8.90", "12.8.90", "12.8.93"),
            Self::V12_9 => ("12.9.79", "12.9.79", "12.9.86"),
            Self::V13_0 => ("13.0.85", "13.0.96", "13.0.88"),
            Self::V13_1 => ("13.1.115", "13.1.80", "13.1.115"),
            Self::V13_3 => ("13.3.75", "13.3.29", "13.3.73"),
            Self::V13_4 => ("13.4.92", "13.4.92", "13.4.92"),
            Self::V13_5 => ("13.5.76", "13.5.76", "13.5.79"),
        };
        Pins {
            cupti,
            runtime,
            crt,
        }
    }

    /// The toolkit's major version, which is also the suffix of the libraries' sonames.
    pub fn major(self) -> u32 {
        if self < Self::V13_0 { 12 } else { 13 }
    }

    /// The folder that holds a component's `include` and `lib`.
    fn component(self, name: &str, version: &str) -> Result<PathBuf> {
        Ok(if self.major() == 12 {
            wheel(&format!("nvidia-cuda-{name}-cu12"), version)?.join(format!("nvidia/cuda_{name}"))
        } else {
            wheel(&format!("nvidia-cuda-{name}"), version)?.join("nvidia/cu13")
        })
    }

    /// The header folders of CUPTI, the CUDA runtime and `crt/`, in that order.
    pub fn include_dirs(self) -> Result<Vec<PathBuf>> {
        let pins = self.pins();
        let crt = if self.major() == 12 { "nvcc" } else { "crt" };
        [
            ("cupti", pins.cupti),
            ("runtime", pins.runtime),
            (crt, pins.crt),
        ]
        .into_iter()
        .map(|(name, version)| Ok(self.component(name, version)?.join("include")))
        .collect()
    }

    /// NVIDIA's libcupti.
    pub fn library(self) -> Result<PathBuf> {
        let folder = self.component("cupti", self.pins().cupti)?;
        Ok(folder.join(format!("lib/libcupti.so.{}", self.major())))
    }

    /// NVIDIA's shared libcudart.
    pub fn cudart(self) -> Result<PathBuf> {
        let folder = self.component("runtime", self.pins().runtime)?;
        Ok(folder.join(format!("lib/libcudart.so.{}", self.major())))
    }
}

impl fmt::Display for Cupti {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let full = self.pins().cupti;
        formatter.pad(full.rsplit_once('.').map_or(full, |(release, _)| release))
    }
}

impl FromStr for Cupti {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|version| version.to_string() == text)
            .ok_or_else(|| {
                let known = Self::ALL.map(|version| version.to_string()).join(", ");
                anyhow!("unknown CUPTI version {text:?}; choose one of {known}")
            })
    }
}

/// A release of NVIDIA's user-space driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Driver {
    /// 575.57.08.
    R575,
    /// 590.48.01.
    R590,
    /// 595.45.04, whose entry points start with a `cmp` and not a `push`.
    R595,
}

impl Driver {
    /// Every release, oldest first.
    pub const ALL: [Self; 3] = [Self::R575, Self::R590, Self::R595];

    /// The folder that holds NVIDIA's `libcuda.so.1`.
    pub fn library_dir(self) -> Result<PathBuf> {
        let version = match self {
            Self::R575 => "575.57.08",
            Self::R590 => "590.48.01",
            Self::R595 => "595.45.04",
        };
        Ok(conda("cuda-compat-impl", version)?.join("cuda-compat"))
    }
}

/// The folder of NVTX's newest headers.
pub fn nvtx_headers() -> Result<PathBuf> {
    Ok(wheel("nvidia-nvtx", "13.5.76")?.join("nvidia/cu13/include"))
}

/// The folder with the `include` and `lib` of libnvToolsExt, which PyTorch used before NVTX 3.
pub fn legacy_nvtx() -> Result<PathBuf> {
    Ok(wheel("nvidia-nvtx-cu12", "12.1.105")?.join("nvidia/nvtx"))
}
