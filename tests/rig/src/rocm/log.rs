//! Reads the stand-in driver's log of the work that it ran.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

/// One dispatch, or one command of a copy engine that moved data.
#[derive(Clone, Debug, Deserialize)]
pub struct Work {
    /// The kernel's mangled name and `.kd`. Empty for a copy engine and for ROCr's own kernels.
    pub symbol: String,
    /// A direction such as `HtoD`, `fill`, or `code` for the upload of a code object. Empty for a
    /// kernel that only computes.
    pub movement: String,
    /// The bytes copied or filled.
    pub bytes: u64,
}

/// The work of a program that ran with `SIM_KFD_LOG` set to `log`. Fails if it ran none.
pub fn executed(log: &Path) -> Result<Vec<Work>> {
    let text = fs::read_to_string(log).with_context(|| format!("cannot read {}", log.display()))?;
    text.lines()
        .map(|line| {
            serde_json::from_str(line)
                .with_context(|| format!("bad line in the driver's log: {line}"))
        })
        .collect()
}
