//! What tests need in place of a GPU: NVIDIA's real headers and libraries, a simulated driver built
//! against them, workloads, recorded traces and an independent reader of the store.
//!
//! Everything is fetched or built on first use and kept under `target/rig/`.

mod cache;
pub mod duckdb;
pub mod exports;
pub mod kineto;
pub mod numpy;
pub mod portable;
pub mod rocm;
pub mod seaweed;
pub mod sim;
pub mod spark;
pub mod torch;
pub mod vendor;
pub mod xrt;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

/// The root of the checkout.
pub fn workspace() -> PathBuf {
    let rig = Path::new(env!("CARGO_MANIFEST_DIR"));
    rig.ancestors().nth(2).unwrap_or(rig).to_owned()
}

/// The folder of recorded data, if it exists: `MONITOR_TEST_DATA`, or else `../shared/data`.
pub fn test_data() -> Option<PathBuf> {
    let folder = env::var_os("MONITOR_TEST_DATA")
        .map_or_else(|| workspace().join("../shared/data"), PathBuf::from);
    folder.canonicalize().ok().filter(|folder| folder.is_dir())
}

/// Says that a test cannot run here. Panics when `CI=true`, where every test must run.
pub fn skip(test: &str, reason: &str) {
    use std::io::Write;

    assert!(
        !env::var("CI").is_ok_and(|ci| ci == "true"),
        "{test} must not be skipped in CI: {reason}"
    );
    // The test harness would swallow `println!` from a passing test.
    let _ = writeln!(std::io::stdout(), "SKIP {test}: {reason}");
}

/// Builds the demo program and returns its path.
pub fn demo() -> Result<PathBuf> {
    // A target folder of its own, because the cargo that runs the tests may hold the usual one.
    let target = cache::root().join("demo");
    cache::run(
        Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
            .current_dir(workspace())
            .args(["build", "--quiet", "--package", "monitor-demo"])
            .args(["--config", "profile.dev.opt-level=1", "--target-dir"])
            .arg(&target),
        "rustup default stable",
    )?;
    Ok(target.join("debug/monitor-demo"))
}
