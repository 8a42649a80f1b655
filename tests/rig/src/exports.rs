//! Reads the exports with Perfetto's own bindings and with Python's SQLite.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{cache, vendor};

/// The rows of `sql` over a file of `format`. `python/read_export.py` names a trace's tables.
pub fn query(format: &str, file: &Path, sql: &str) -> Result<Value> {
    let wheels = [
        vendor::wheel("perfetto", "0.59.1")?,
        vendor::wheel("protobuf", "7.37.1")?,
    ];
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", std::env::join_paths(wheels)?);
    python
        .args(["-c", include_str!("../python/read_export.py"), format])
        .arg(file)
        .arg(sql);
    let output = cache::run(&mut python, vendor::INSTALL_PYTHON)
        .with_context(|| format!("no answer to `{sql}`"))?;
    Ok(serde_json::from_slice(&output)?)
}
