//! Reads HSA's table of functions and HIP's error names from ROCm 6.3.3.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use monitor_rig::rocm::{Rocm, Version};
use monitor_rig::{sim, vendor};

use super::header::Header;
use crate::tools;

pub fn headers() -> Result<PathBuf> {
    Ok(vendor::conda("rocr-runtime", "6.3.3")?.join("include/hsa"))
}

/// The byte offset of each function in the core and extension tables.
pub fn slots() -> Result<String> {
    const VERSION_BYTES: usize = 16;
    let header = Header::read(&[headers()?], "hsa_api_trace.h")?;
    let mut out = "#![allow(dead_code, non_upper_case_globals)]\n".to_owned();
    for (module, table) in [("core", "CoreApiTable"), ("extension", "AmdExtTable")] {
        writeln!(out, "\npub mod {module} {{")?;
        for (index, name) in header.table_slots(table).into_iter().enumerate() {
            writeln!(
                out,
                "    pub const {name}: usize = {};",
                VERSION_BYTES + 8 * index
            )?;
        }
        out += "}\n";
    }
    Ok(out)
}

/// The names of HIP's errors, by code. They come from the library itself, since the package has no
/// headers.
pub fn hip_error_names() -> Result<BTreeMap<i64, String>> {
    const PROGRAM: &str = "#include <stdio.h>\nconst char *hipGetErrorName(int);\n\
        int main(void) { for (int i = 0; i < 1100; i++) puts(hipGetErrorName(i)); }\n";
    tools::need(&[tools::rocm()])?;
    let library = Rocm::build(Version::V6_3)?.hip_library();
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("errors.c");
    std::fs::write(&source, PROGRAM)?;
    let flags = [
        library.display().to_string(),
        format!(
            "-Wl,-rpath,{}",
            library.parent().context("no folder")?.display()
        ),
    ];
    let names = tools::output(&mut Command::new(sim::compile(
        &[source],
        &flags,
        "errors",
    )?))?;
    Ok((0..)
        .zip(names.lines())
        .filter(|(code, name)| *name != "hipErrorUnknown" || *code == 999)
        .map(|(code, name)| (code, name.to_owned()))
        .collect())
}
