//! Puts the lab library into a job. That library changes how the job runs: it serialises kernels,
//! captures their arguments or collects NPU traces.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use monitor_core::text::{from_bytes, printable};
use monitor_wire::env;
use monitor_wire::lab::{self, Mode, Plan, Switch};

use crate::runtime::hook_file::RunFolder;
use crate::runtime::injection::{self, Amd};

const LIBRARY: &[u8] = include_bytes!(env!("MONITOR_LAB_LIBRARY"));

// Whether kernels are serialised, as a flag's value.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum OnOff {
    On,
    Off,
}

impl From<OnOff> for Mode {
    fn from(state: OnOff) -> Self {
        match state {
            OnOff::On => Self::On,
            OnOff::Off => Self::Off,
        }
    }
}

/// The lab library's files in a run's folder.
pub struct Lab {
    folder: PathBuf,
    library: PathBuf,
    switch: Switch,
}

fn write_files(folder: &Path, library: &Path, plan: &Plan) -> std::io::Result<Switch> {
    fs::write(library, LIBRARY)?;
    fs::write(folder.join(lab::PLAN), serde_json::to_vec(plan)?)?;
    fs::write(folder.join(lab::SWITCH), "")?;
    Switch::open(folder)
}

impl Lab {
    pub fn prepare(run: &RunFolder, plan: &Plan, mode: Mode) -> Result<Self> {
        let folder = run.path().to_owned();
        let library = folder.join("libmonitor_lab.so");
        let switch = write_files(&folder, &library, plan)
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        switch.set(mode);
        Ok(Self {
            folder,
            library,
            switch,
        })
    }

    /// The present mode, which the library and `monitor serialize` may change.
    pub fn mode(&self) -> Mode {
        self.switch.get()
    }

    /// The variables that put the library where the hook would be. It has nothing for NVTX or
    /// NCCL.
    pub fn variables(&self, amd: Amd) -> Vec<(&'static str, OsString)> {
        let mut variables = injection::variables(&self.library, Some(amd));
        variables.retain(|(name, _)| ![injection::NVTX, injection::NCCL].contains(name));
        variables.push((env::LAB, self.folder.clone().into()));
        variables
    }

    /// Adds the library to what the job preloads, and leaves the hook where it is.
    pub fn preload(&self, environment: &mut Vec<(&'static str, OsString)>) {
        let preloaded = match environment
            .iter()
            .rfind(|(name, _)| *name == injection::PRELOAD)
        {
            Some((_, list)) => Some(list.clone()),
            None => std::env::var_os(injection::PRELOAD),
        };
        let mut list = OsString::new();
        if let Some(preloaded) = preloaded {
            list.push(preloaded);
            list.push(" ");
        }
        list.push(&self.library);
        environment.push((injection::PRELOAD, list));
        environment.push((env::LAB, self.folder.clone().into()));
    }

    /// Whether the library has created one of its files.
    pub fn has_file(&self, file: &str) -> bool {
        self.folder.join(file).exists()
    }

    /// The lines that the library has put into one of its files.
    pub fn lines(&self, file: &str) -> Vec<String> {
        from_bytes(&fs::read(self.folder.join(file)).unwrap_or_default())
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Logs the library's warnings, and returns whether there were any.
    pub fn log_warnings(&self) -> bool {
        let notes: BTreeSet<_> = self.lines(lab::NOTES).into_iter().collect();
        for note in &notes {
            tracing::warn!("{}", printable(note));
        }
        !notes.is_empty()
    }
}
