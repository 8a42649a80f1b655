//! A snapshot's `manifest.json`. `docs/commands.md` explains the keys, none of which may be renamed
//! or removed.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::npy::{self, Dtype};

pub const FILE: &str = "manifest.json";
pub const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub version: u64,
    pub command: Vec<String>,
    pub directory: String,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub run_ns: u64,
    pub dispatches: Vec<Dispatch>,
}

#[derive(Serialize, Deserialize)]
pub struct Dispatch {
    pub number: u64,
    pub kernel: String,
    pub symbol: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub kernel_ns: Option<u64>,
    pub arguments: Vec<Argument>,
}

#[derive(Serialize, Deserialize)]
pub struct Argument {
    pub declared: Option<String>,
    pub dtype: Dtype,
    pub is_output: bool,
    pub value: Value,
    pub array: Option<Array>,
}

#[derive(Serialize, Deserialize)]
pub struct Array {
    pub length: u64,
    pub is_cut: bool,
    #[serde(default)]
    pub ends_at_next: bool,
    pub before: Option<String>,
    pub after: String,
}

impl Manifest {
    /// Reads a snapshot's manifest, and checks that all its arrays are whole.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let text = std::fs::read(&path).with_context(|| {
            format!(
                "{} is not a snapshot: cannot read its {FILE}",
                folder.display()
            )
        })?;
        let damaged = || format!("the snapshot is damaged: {}", path.display());
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let json: Value = serde_json::from_slice(text).with_context(damaged)?;
        let version = json["version"]
            .as_u64()
            .context("it has no version")
            .with_context(damaged)?;
        ensure!(
            version <= VERSION,
            "{} is of version {version}, and this monitor reads up to {VERSION}; use a newer \
             monitor",
            path.display()
        );
        let manifest: Self = serde_json::from_value(json).with_context(damaged)?;
        for argument in manifest
            .dispatches
            .iter()
            .flat_map(|dispatch| &dispatch.arguments)
        {
            let Some(array) = &argument.array else {
                continue;
            };
            for file in array.files() {
                ensure!(
                    !file.contains('/'),
                    "{}: {file:?} is not a file of its own",
                    damaged()
                );
                npy::open(&folder.join(file), argument.dtype, array.length)?;
            }
        }
        Ok(manifest)
    }
}

impl Dispatch {
    /// The arguments that the kernel may write, each with its position.
    pub fn outputs(&self) -> Vec<(usize, &Argument)> {
        self.arguments
            .iter()
            .enumerate()
            .filter(|(_, argument)| argument.is_output)
            .collect()
    }
}

impl Array {
    /// The names of its files: from before the kernel, if that was captured, and from after it.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        [self.before.as_deref(), Some(self.after.as_str())]
            .into_iter()
            .flatten()
    }

    pub fn open_after(&self, folder: &Path, dtype: Dtype) -> Result<File> {
        npy::open(&folder.join(&self.after), dtype, self.length)
    }
}
