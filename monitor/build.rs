//! Builds the hook and the lab library, so that the binary can carry them.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

/// Names a folder that has both libraries already. `cargo xtask dist` links them for an older glibc.
const PREBUILT: &str = "MONITOR_LIBRARIES";
const INPUTS: [&str; 4] = [
    "native-hook",
    "monitor-ebpf/src",
    "Cargo.toml",
    "Cargo.lock",
];

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let folder = env::var_os(PREBUILT).map_or_else(build, PathBuf::from);
    for (variable, file) in [("HOOK", "libmonitor_hook.so"), ("LAB", "libmonitor_lab.so")] {
        let path = folder.join(file);
        println!(
            "cargo::rustc-env=MONITOR_{variable}_LIBRARY={}",
            path.display()
        );
    }
}

fn from_cargo(name: &str) -> OsString {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"))
}

/// Returns the folder of the libraries.
fn build() -> PathBuf {
    let workspace = PathBuf::from(from_cargo("CARGO_MANIFEST_DIR")).join("..");
    for input in INPUTS {
        println!(
            "cargo::rerun-if-changed={}",
            workspace.join(input).display()
        );
    }
    let profile = if from_cargo("PROFILE") == "release" {
        "hook"
    } else {
        "hook-dev"
    };
    let target = from_cargo("TARGET");
    let folder = PathBuf::from(from_cargo("OUT_DIR"));
    let status = Command::new(from_cargo("CARGO"))
        .current_dir(&workspace)
        .args(["build", "--package", "monitor-hook"])
        .args(["--package", "monitor-lab"])
        .args(["--profile", profile])
        .arg("--target")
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
    folder.join(&target).join(profile)
}
