//! Debian's XRT, in the mode in which it needs no device.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::sim::fingerprint;
use crate::{cache, workspace};

/// The Debian packages that the workload needs.
pub const PACKAGES: &[&str] = &["g++", "libxrt-dev", "uuid-dev"];

/// Builds `tests/workloads/npu.cpp`, and returns it with the variables that it needs.
pub fn workload() -> Result<(PathBuf, [(&'static str, OsString); 2])> {
    let source = workspace().join("tests/workloads/npu.cpp");
    let folder = cache::entry(
        "programs",
        &format!("npu-{}", fingerprint(std::slice::from_ref(&source), &[])?),
        |folder| {
            std::fs::create_dir_all(folder)?;
            // XRT looks for its drivers under `lib`.
            std::os::unix::fs::symlink("/usr/lib/x86_64-linux-gnu", folder.join("lib"))?;
            let mut compiler = Command::new("g++");
            compiler
                .args([
                    "-std=c++17",
                    "-O1",
                    "-Wall",
                    "-Wextra",
                    "-Werror",
                    "-isystem",
                    "/usr/include/xrt",
                ])
                .arg(&source);
            compiler
                .args(["-lxrt_coreutil", "-luuid", "-o"])
                .arg(folder.join("npu"));
            cache::run(
                &mut compiler,
                &format!("apt-get install {}", PACKAGES.join(" ")),
            )
            .map(drop)
        },
    )?;
    Ok((
        folder.join("npu"),
        [
            ("XILINX_XRT", folder.into()),
            ("XCL_EMULATION_MODE", "noop".into()),
        ],
    ))
}
