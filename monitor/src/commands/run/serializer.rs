//! `monitor run --serialize`: runs one kernel at a time, and marks the recording as serialised.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::Result;
use monitor_collect::Collector;
use monitor_wire::lab::{Mode, Plan};

use crate::format::units;
use crate::runtime::hook_file::RunFolder;
use crate::runtime::injection::Amd;
use crate::runtime::lab::{Lab, OnOff};

/// How often the mark is repeated, so that a window of the recording has it too.
const MARK_PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Lab")]
pub struct Flags {
    /// Run one kernel at a time on each GPU. With =off, from when `monitor serialize on` says so
    /// (AMD only)
    #[arg(long, value_name = "STATE", num_args = 0..=1, require_equals = true, default_missing_value = "on", conflicts_with = "no_hook")]
    serialize: Option<OnOff>,
    /// Stop serialising once kernels have been held back this long while nothing finished
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::parse_duration, requires = "serialize")]
    serialize_timeout: Duration,
}

/// A run whose kernels are serialised.
pub struct Serializer {
    lab: Lab,
    timeout: Duration,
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
        let Some(state) = self.serialize else {
            return Ok(None);
        };
        let plan = Plan {
            patience: self.serialize_timeout,
            hook: Some(folder.hook()),
            ..Plan::default()
        };
        let lab = Lab::prepare(folder, &plan, state.into())?;
        environment.extend(lab.variables(amd));
        Ok(Some(Serializer {
            lab,
            timeout: self.serialize_timeout,
            marked: None,
        }))
    }
}

impl Serializer {
    /// Marks the recording with the present mode.
    pub fn tick(&mut self, collector: &mut Collector) {
        let mode = self.lab.mode();
        let has_changed = self.marked.is_none_or(|(marked, _)| marked != mode);
        if has_changed && mode == Mode::TimedOut {
            tracing::warn!(
                "kernels were held back for {} while nothing finished, so they may be waiting \
                 for each other. They are no longer serialised; if one is merely slow, raise \
                 --serialize-timeout",
                units::duration(self.timeout.as_nanos() as i64)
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
        self.lab.log_warnings();
    }
}
