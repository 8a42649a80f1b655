//! Builds the hook and the lab library, so that the binary can carry them.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Names a folder that has both libraries already. `cargo xtask dist` links them for an older glibc.
const PREBUILT: &str = "MONITOR_LIBRARIES";

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let folder = env::var_os(PREBUILT).map_or_else(build, PathBuf::from);
    for (variable, file) in [("HOOK", "libmonitor_hook.so"), ("LAB", "libmonitor_lab.so")] {
        println!(
            "cargo::rustc-env=MONITOR_{variable}_LIBRARY={}",
            folder.join(file).display()
        );
    }
}

/// Returns the folder of the libraries.
fn build() -> PathBuf {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in [
        "native-hook",
        "monitor-ebpf/src/lib.rs",
        "Cargo.toml",
        "Cargo.lock",
    ] {
        println!(
            "cargo::rerun-if-changed={}",
            workspace.join(input).display()
        );
    }
    let (target, folder) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    let status = Command::new(variable("CARGO"))
        .current_dir(&workspace)
        .args([
            "build",
            "--package",
            "monitor-hook",
            "--package",
            "monitor-lab",
            "--profile",
            "hook",
            "--target",
        ])
        .arg(&target)
        .arg("--target-dir")
        .arg(&folder)
        // Under clippy this names its driver, and the hook is linted as a member anyway.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(
        status.as_ref().is_ok_and(std::process::ExitStatus::success),
        "cannot build the hook: {status:?}"
    );
    folder.join(&target).join("hook")
}
