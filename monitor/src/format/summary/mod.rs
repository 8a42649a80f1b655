//! The summary that `monitor run` and `monitor record` end with.

mod json;
mod text;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use monitor_live::summary::Summary;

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

/// What only the command knows of a run.
pub struct Run<'a> {
    pub end: End,
    pub elapsed: Duration,
    pub output: Option<&'a Path>,
    pub probe_failure: Option<String>,
    pub is_serialized: bool,
}

/// Where the summary will go.
pub struct Report {
    quiet: bool,
    json: Option<File>,
}

impl SummaryFlags {
    /// Opens the file now, so that a bad path costs no recording.
    pub fn open(&self) -> Result<Report> {
        let create = |path: &Path| {
            File::create(path).with_context(|| {
                format!(
                    "give --summary-json a file that you may write to, not {}",
                    path.display()
                )
            })
        };
        Ok(Report {
            quiet: self.quiet,
            json: self.summary_json.as_deref().map(create).transpose()?,
        })
    }
}

impl Report {
    pub fn write(self, run: &Run<'_>, totals: &Summary) -> Result<()> {
        if !self.quiet {
            let _ = std::io::stderr().write_all(text::render(run, totals).as_bytes());
        }
        let write = |mut file: File| {
            writeln!(
                file,
                "{}",
                crate::format::json::to_json(&json::render(run, totals), true)
            )
        };
        self.json
            .map_or(Ok(()), write)
            .context("cannot write the JSON summary")
    }
}
