//! Checks that the real PyTorch runs on the simulation, without the monitor.

use std::process::Command;

use monitor_rig::torch::Torch;

#[test]
fn common_features_and_the_profiler_work_and_the_rest_fails_by_name() {
    let mut python = Command::new("python");
    python.arg(monitor_rig::workspace().join("tests/rig/tests/torch_features.py"));
    let output = python
        .envs(Torch::build().unwrap().environment())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    let complaints: Vec<_> = stderr
        .lines()
        .filter(|line| line.starts_with("sim: "))
        .collect();
    assert_eq!(complaints, ["sim: cudaIpcGetMemHandle is not simulated"]);
}
