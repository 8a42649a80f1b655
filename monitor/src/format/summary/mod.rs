//! The summary that `monitor run` and `monitor record` end with.

mod json;
mod omissions;
mod text;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use monitor_live::summary::Summary;

use crate::format::json::to_json;

#[derive(clap::Args)]
pub struct SummaryFlags {
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// Also write the summary to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary_json: Option<PathBuf>,
}

/// How a recording came to its end.
#[derive(Clone, Copy)]
pub enum End {
    Command(ExitStatus),
    Recorded(i32),
}

/// The facts of a run that are not in its rows.
pub struct Run<'a> {
    pub end: End,
    pub elapsed: Duration,
    pub output: Option<&'a Path>,
    pub probe_failure: Option<String>,
    pub is_serialized: bool,
}

/// Where the summary will go.
pub struct Destination {
    quiet: bool,
    json: Option<File>,
}

impl SummaryFlags {
    /// Opens the file before the recording starts, so that a bad path does not waste one.
    pub fn open(&self) -> Result<Destination> {
        Ok(Destination {
            quiet: self.quiet,
            json: self.summary_json.as_deref().map(create).transpose()?,
        })
    }
}

impl Destination {
    pub fn write(self, run: &Run<'_>, totals: &Summary) -> Result<()> {
        if !self.quiet {
            let _ = std::io::stderr().write_all(text::render(run, totals).as_bytes());
        }
        if let Some(mut file) = self.json {
            let text = to_json(&json::render(run, totals), true);
            writeln!(file, "{text}").context("cannot write the JSON summary")?;
        }
        Ok(())
    }
}

fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| {
        format!(
            "give --summary-json a file that you may write to, not {}",
            path.display()
        )
    })
}
