//! The modes that change how a program runs, and what reads their results.

mod argument_types;
pub mod compare;
mod differences;
mod manifest;
mod npy;
pub mod serialize;
mod show;
mod signature;
pub mod snapshot;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use monitor_core::text::{from_bytes, printable};
use monitor_wire::env;
use monitor_wire::lab::{self, Mode, Plan, Switch};

use crate::runtime::hook_file::RunFolder;
use crate::runtime::injection::{self, Amd};

const LIBRARY: &[u8] = include_bytes!(env!("MONITOR_LAB_LIBRARY"));

/// The lab library's files in a run's folder.
pub struct Lab {
    folder: PathBuf,
    library: PathBuf,
    switch: Switch,
}

impl Lab {
    pub fn prepare(run: &RunFolder, plan: &Plan, mode: Mode) -> Result<Self> {
        let (folder, library) = (run.path().to_owned(), run.path().join("libmonitor_lab.so"));
        let prepare = || {
            fs::write(&library, LIBRARY)?;
            fs::write(folder.join(lab::PLAN), serde_json::to_vec(plan)?)?;
            fs::write(folder.join(lab::SWITCH), "")?;
            Switch::open(&folder)
        };
        let switch = prepare().with_context(|| format!("cannot write to {}", folder.display()))?;
        switch.set(mode);
        Ok(Self {
            folder,
            library,
            switch,
        })
    }

    /// The variables that put the library where the hook would be. It has nothing for NVTX.
    fn variables(&self, amd: Amd) -> impl Iterator<Item = (&'static str, OsString)> {
        let injected = injection::variables(&self.library, Some(amd))
            .into_iter()
            .filter(|(name, _)| *name != injection::NVTX);
        injected.chain([(env::LAB, self.folder.clone().into())])
    }

    /// Adds the library to what the job preloads, and leaves the hook where it is.
    pub fn preload(&self, environment: &mut Vec<(&'static str, OsString)>) {
        let ours = environment
            .iter()
            .rfind(|(name, _)| *name == injection::PRELOAD)
            .map(|(_, list)| list.clone());
        let list = ours
            .or_else(|| std::env::var_os(injection::PRELOAD))
            .into_iter()
            .chain([self.library.clone().into()]);
        environment.extend([
            (
                injection::PRELOAD,
                list.collect::<Vec<_>>().join(" ".as_ref()),
            ),
            (env::LAB, self.folder.clone().into()),
        ]);
    }

    /// The lines that the library has put into one of its files.
    fn lines(&self, file: &str) -> Vec<String> {
        from_bytes(&fs::read(self.folder.join(file)).unwrap_or_default())
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Passes on what the library has had to say, and returns whether there was anything.
    pub fn tell_notes(&self) -> bool {
        let notes: BTreeSet<_> = self.lines(lab::NOTES).into_iter().collect();
        for note in &notes {
            tracing::warn!("{}", printable(note));
        }
        !notes.is_empty()
    }
}
