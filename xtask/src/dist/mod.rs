//! The task that builds the tarball and the Debian package.

mod package;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use monitor_rig::portable;
use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;

use crate::tools;

pub fn run() -> Result<()> {
    tools::need(&[tools::GCC, tools::PIP, tools::MICROMAMBA, tools::DPKG])?;
    let libraries = portable::libraries()?;
    tools::run(
        tools::cargo()
            .args(["build", "--release", "--locked", "--package", "monitor"])
            .env("MONITOR_LIBRARIES", &libraries),
    )?;
    let folder = tools::target().join("dist");
    let draft = tempfile::tempdir_in(tools::target())?;
    let packages = package::pack(&tools::target().join("release/monitor"), draft.path(), 9)?;
    for package in &packages {
        try_out(package).with_context(|| format!("{} does not work", package.display()))?;
    }
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder)?;
    for package in packages {
        let place = folder.join(package.file_name().unwrap_or_default());
        fs::rename(package, &place)?;
        println!(
            "{}: {:.1} MB",
            place.display(),
            place.metadata()?.len() as f64 / 1e6
        );
    }
    Ok(())
}

/// Runs the self-test on the simulated driver, away from the checkout, and looks at the hook that
/// comes out.
fn try_out(package: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let sim = Sim::build(Cupti::V13_5)?;
    let program = package::unpack(package, folder.path())?;
    let monitor = |words: &[&str]| run_isolated(&program, words, folder.path(), &sim);
    let checks: serde_json::Value =
        serde_json::from_str(&monitor(&["doctor", "--json", "-o", "."])?)?;
    let has_passed =
        |check: &serde_json::Value| check["name"] == "self-test" && check["status"] == "ok";
    ensure!(
        checks["checks"]
            .as_array()
            .is_some_and(|checks| checks.iter().any(has_passed)),
        "{checks:#}"
    );
    monitor(&["env"])?;
    let needed = package::glibc_needed_by(&folder.path().join("libmonitor_hook.so"))?;
    ensure!(
        minor_version(&needed) <= minor_version(portable::GLIBC),
        "its hook needs glibc {needed}"
    );
    Ok(())
}

/// Runs the monitor in `folder` with an empty environment, and returns what it printed.
fn run_isolated(monitor: &Path, words: &[&str], folder: &Path, sim: &Sim) -> Result<String> {
    tools::output(
        Command::new(monitor)
            .args(words)
            .current_dir(folder)
            .env_clear()
            .env("LD_LIBRARY_PATH", sim.library_path())
            .env("MONITOR_SOCKET", "socket"),
    )
}

fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}
