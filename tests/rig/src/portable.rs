//! The injected libraries as they are packaged: linked against an old glibc, and needing nothing
//! else.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{cache, vendor, workspace};

/// The glibc version of RHEL 8 and of the manylinux_2_28 images.
pub const GLIBC: &str = "2.28";
const GCC: &str = "14.4.0";

/// The root of that glibc. Its `lib64` has a loader and libraries that run.
pub fn sysroot() -> Result<PathBuf> {
    Ok(vendor::conda("sysroot_linux-64", GLIBC)?.join("x86_64-conda-linux-gnu/sysroot"))
}

/// The flags that make gcc link against that glibc.
pub fn link_flags() -> Result<Vec<String>> {
    let sysroot = sysroot()?.display().to_string();
    // The host's unwinder calls a function of glibc 2.35.
    let unwinder = vendor::conda("libgcc-devel_linux-64", GCC)?
        .join(format!("lib/gcc/x86_64-conda-linux-gnu/{GCC}"));
    // Rust asks for libgcc_s by name, which a slim image may lack.
    let stand_in = cache::entry("portable", &format!("libgcc-{GCC}"), |folder| {
        fs::create_dir(folder)?;
        fs::copy(unwinder.join("libgcc_eh.a"), folder.join("libgcc_s.a"))?;
        Ok(())
    })?;
    Ok(vec![
        format!("--sysroot={sysroot}"),
        format!("-B{sysroot}/usr/lib64"),
        format!("-L{}", stand_in.display()),
        format!("-L{sysroot}/usr/lib64"),
    ])
}

/// Builds `libmonitor_hook.so` and `libmonitor_lab.so`, and returns their folder.
pub fn libraries() -> Result<PathBuf> {
    // With a target named, the flags stay away from build scripts.
    const TARGET: &str = "x86_64-unknown-linux-gnu";
    let target = cache::root().join("portable/target");
    let flags: Vec<_> = link_flags()?
        .iter()
        .map(|flag| format!("-Clink-arg={flag}"))
        .collect();
    cache::run(
        Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
            .current_dir(workspace())
            .args([
                "build",
                "--quiet",
                "--locked",
                "--package",
                "monitor-hook",
                "--package",
                "monitor-lab",
            ])
            .args(["--profile", "hook", "--target", TARGET, "--target-dir"])
            .arg(&target)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
        "rustup default stable",
    )?;
    Ok(target.join(TARGET).join("hook"))
}
