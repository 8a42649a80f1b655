//! Builds the hook and the lab library, so that the binary can carry them.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["native-hook", "monitor-ebpf/src/lib.rs", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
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
    for (variable, file) in [("HOOK", "libmonitor_hook.so"), ("LAB", "libmonitor_lab.so")] {
        let path = folder.join(&target).join("hook").join(file);
        println!("cargo::rustc-env=MONITOR_{variable}_LIBRARY={}", path.display());
    }
}
