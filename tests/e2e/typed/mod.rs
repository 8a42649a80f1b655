//! What users type or save: times, paths, host names and files.

mod durations;
mod files;
mod hosts;
mod mlir;
mod paths;

use std::path::Path;
use std::process::Command;

use crate::harness::MONITOR;
use crate::offline::{Answer, answer_of};

/// `monitor WORDS` in a folder. A daemon that starts when it should not is ended after a minute.
fn monitor(folder: &Path, words: &[&str]) -> Command {
    let mut command = Command::new("timeout");
    command
        .args(["60", MONITOR])
        .args(words)
        .current_dir(folder)
        .env_remove("CUDA_INJECTION64_PATH")
        .env_remove("MONITOR_SOCKET");
    command
}

/// Runs a daemon that is expected to refuse to start.
fn daemon(folder: &Path, flags: &[&str]) -> Answer {
    let words = ["daemon", "--no-probes", "--listen=off", "--socket=socket"];
    answer_of(monitor(folder, &words).args(flags))
}

/// The same, with a configuration file.
fn daemon_with_file(folder: &Path, content: impl AsRef<[u8]>) -> Answer {
    std::fs::write(folder.join("monitor.toml"), content).unwrap();
    daemon(folder, &["--config", "monitor.toml"])
}

/// The text as different editors and systems save it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', " \t\n\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}
