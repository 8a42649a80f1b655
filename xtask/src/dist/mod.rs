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
    let (folder, draft) = (
        tools::target().join("dist"),
        tempfile::tempdir_in(tools::target())?,
    );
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

/// Runs the self-test on the simulated driver, away from the checkout, and looks at the hook that comes out.
fn try_out(package: &Path) -> Result<()> {
    let (folder, sim) = (tempfile::tempdir()?, Sim::build(Cupti::V13_5)?);
    let program = package::unpack(package, folder.path())?;
    let monitor = |words: &[&str]| {
        let mut monitor = Command::new(&program);
        monitor
            .args(words)
            .current_dir(folder.path())
            .env_clear()
            .env("LD_LIBRARY_PATH", sim.library_path());
        tools::output(monitor.env("MONITOR_SOCKET", "socket"))
    };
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
    let minor = |version: &str| {
        version
            .split('.')
            .nth(1)
            .and_then(|minor| minor.parse::<u32>().ok())
    };
    ensure!(
        minor(&needed) <= minor(portable::GLIBC),
        "its hook needs glibc {needed}"
    );
    Ok(())
}
