//! The task that packs the monitor, its checks and NVIDIA's libraries for a machine with a GPU.

mod bundle;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use monitor_rig::vendor::Cupti;

use self::bundle::Libraries;
use crate::{tools, torch};

const MAX_ARCHIVE_BYTES: u64 = 60_000_000;

#[derive(clap::Args)]
pub struct GpuCheck {
    /// Run the checks here, on the simulated driver, instead
    #[arg(long)]
    simulate: bool,
    /// Where the report goes if the checks run here [default: target/gpu-check/report]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The CUPTI release for user-defined records: 13.3 or later
    #[arg(long, default_value = "13.5", value_name = "VERSION")]
    cupti: Cupti,
    /// Passed on to the checker, such as --short or --only TEXT
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl GpuCheck {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.cupti >= Cupti::V13_3,
            "CUPTI {} has no user-defined records; choose 13.3 or later",
            self.cupti
        );
        tools::need(&[tools::GCC, tools::PIP])?;
        let monitor = tools::monitor(true)?;
        let (name, libraries) = if self.simulate {
            ("simulated", Libraries::Simulated)
        } else {
            ("bundle", Libraries::Nvidia)
        };
        let root = tools::target().join("gpu-check");
        let _ = fs::remove_dir_all(root.join(name));
        let checker = bundle::assemble(&root.join(name), &monitor, libraries, self.cupti)?;

        if self.simulate {
            bundle::add_simulated_torch(&root.join(name), &torch::install()?)?;
        } else {
            pack(&root, name)?;
            if !tools::has_nvidia_gpu() {
                println!("\nThis machine has no NVIDIA GPU, so nothing was checked.");
                return Ok(());
            }
        }
        let output = self.output.unwrap_or_else(|| {
            let own = root.join("report");
            let _ = fs::remove_dir_all(&own);
            own
        });
        tools::run(Command::new(checker).arg(output).args(self.arguments))
    }
}

fn pack(root: &Path, folder: &str) -> Result<()> {
    let archive = tools::target().join("gpu-check.tar.gz");
    tools::run(
        Command::new("tar")
            .arg("-czf")
            .arg(&archive)
            .arg("-C")
            .arg(root.join(folder))
            .arg("."),
    )?;
    let bytes = fs::metadata(&archive)?.len();
    let size = format!("{} is {:.1} MB", archive.display(), bytes as f64 / 1e6);
    ensure!(
        bytes < MAX_ARCHIVE_BYTES,
        "{size}, and must stay under {} MB",
        MAX_ARCHIVE_BYTES / 1_000_000
    );
    println!(
        "{size}. Copy it to a machine with an NVIDIA GPU and run there, as root if you can:\n\n    \
         mkdir -p gpu-check && tar -xzf gpu-check.tar.gz -C gpu-check\n    \
         gpu-check/gpu-check report"
    );
    Ok(())
}
