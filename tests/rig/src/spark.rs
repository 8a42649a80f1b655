//! Runs SQL on Apache Spark, with two executors that are processes of their own, all on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{cache, vendor};

const VERSION: &str = "4.0.1";

/// Runs the files in turn with the variable `store` set. Returns `rows`, those of each file's last
/// statement, and `tasks`, how many each executor ran.
pub fn run(store: &Path, files: &[PathBuf]) -> Result<Value> {
    // It comes as an archive of sources, which holds Spark's jars.
    let packages = cache::entry("wheels", &format!("pyspark-{VERSION}"), |folder| {
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--no-cache-dir",
            "--target",
        ])
        .arg(folder);
        cache::run(
            pip.arg(format!("pyspark=={VERSION}")),
            vendor::INSTALL_PYTHON,
        )
        .map(drop)
    })?;
    let scratch = tempfile::tempdir()?;
    let mut python = Command::new("python3");
    python
        .current_dir(scratch.path())
        .args(["-c", include_str!("../python/run_spark.py")])
        .arg(store)
        .args(files)
        .env("SPARK_HOME", packages.join("pyspark"))
        .env("PYTHONPATH", packages)
        .env("SPARK_LOCAL_DIRS", scratch.path())
        .envs([
            ("SPARK_LOCAL_IP", "127.0.0.1"),
            ("SPARK_LOCAL_HOSTNAME", "localhost"),
            ("SPARK_SCALA_VERSION", "2.13"),
        ]);
    cache::run(&mut python, vendor::INSTALL_PYTHON).context("Spark failed")?;
    Ok(serde_json::from_slice(&std::fs::read(
        scratch.path().join("answer.json"),
    )?)?)
}
