//! Reads snapshots with NumPy.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::{cache, vendor};

/// What `python/isclose.py` says of two snapshots.
pub fn isclose(snapshots: [&Path; 2], rtol: &str, equal_nan: bool) -> Result<Value> {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", vendor::wheel("numpy", "2.2.6")?);
    python
        .args(["-c", include_str!("../python/isclose.py")])
        .args(snapshots)
        .args([rtol, &equal_nan.to_string()]);
    Ok(serde_json::from_slice(&cache::run(
        &mut python,
        vendor::INSTALL_PYTHON,
    )?)?)
}
