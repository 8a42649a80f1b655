//! `monitor run --serialize`, and `monitor serialize`, which switches it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use monitor_collect::Collector;
use monitor_wire::env;
use monitor_wire::lab::{Mode, Plan, Switch};

use super::Lab;
use crate::format::units;
use crate::runtime::hook_file::RunFolder;
use crate::runtime::injection::Amd;

/// How often the mark is repeated, so that a window of the recording has it too.
const MARK_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Position {
    On,
    Off,
}

impl From<Position> for Mode {
    fn from(position: Position) -> Self {
        match position {
            Position::On => Self::On,
            Position::Off => Self::Off,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Lab")]
pub struct Flags {
    /// Run one kernel at a time on each GPU. With =off, from when `monitor serialize on` says so (AMD only)
    #[arg(long, value_name = "STATE", num_args = 0..=1, require_equals = true, default_missing_value = "on", conflicts_with = "no_hook")]
    serialize: Option<Position>,
    /// Stop serialising once kernels have been held back this long while nothing finished
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::parse_duration, requires = "serialize")]
    serialize_timeout: Duration,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// For the kernels that are launched from now on
    #[arg(value_enum)]
    state: Position,
    /// A process of the job [default: the one that this command is run from]
    pid: Option<u32>,
}

/// A run whose kernels are serialised.
pub struct Serializer {
    lab: Lab,
    patience: Duration,
    marked: Option<(Mode, Instant)>,
}

impl Flags {
    /// Puts the lab library in the hook's place in `environment`, if that is asked for.
    pub fn start(
        &self,
        folder: &RunFolder,
        amd: Amd,
        environment: &mut Vec<(&'static str, OsString)>,
    ) -> Result<Option<Serializer>> {
        let Some(position) = self.serialize else {
            return Ok(None);
        };
        let patience = self.serialize_timeout;
        let lab = Lab::prepare(
            folder,
            &Plan {
                patience,
                hook: Some(folder.hook()),
                ..Plan::default()
            },
            position.into(),
        )?;
        environment.extend(lab.variables(amd));
        Ok(Some(Serializer {
            lab,
            patience,
            marked: None,
        }))
    }
}

impl Serializer {
    /// Marks the recording with the present mode.
    pub fn tick(&mut self, collector: &mut Collector) {
        let mode = self.lab.switch.get();
        let has_changed = self.marked.is_none_or(|(marked, _)| marked != mode);
        if has_changed && mode == Mode::TimedOut {
            tracing::warn!(
                "kernels were held back for {} while nothing finished, so they may be waiting for each other. They are no longer serialised; if one is merely slow, raise --serialize-timeout",
                units::duration(self.patience.as_nanos() as i64)
            );
        }
        if has_changed
            || self
                .marked
                .is_some_and(|(_, then)| then.elapsed() >= MARK_PERIOD)
        {
            collector.mark_serialized(mode == Mode::On);
            self.marked = Some((mode, Instant::now()));
        }
    }

    pub fn finish(mut self, collector: &mut Collector) {
        self.tick(collector);
        self.lab.tell_notes();
    }
}

pub fn switch(arguments: &Arguments) -> Result<ExitCode> {
    let folder = match arguments.pid {
        None => std::env::var_os(env::LAB).map(PathBuf::from),
        Some(pid) => {
            let all = std::fs::read(format!("/proc/{pid}/environ"))
                .with_context(|| format!("cannot look at process {pid}"))?;
            let prefix = format!("{}=", env::LAB);
            all.split(|byte| *byte == 0)
                .find_map(|entry| entry.strip_prefix(prefix.as_bytes()))
                .map(|path| OsStr::from_bytes(path).into())
        }
    };
    let folder =
        folder.context("give the pid of a process that `monitor run --serialize` has started")?;
    Switch::open(&folder)
        .context("cannot reach the run; it has ended, or is another user's")?
        .set(arguments.state.into());
    Ok(ExitCode::SUCCESS)
}
