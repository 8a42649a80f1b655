//! `report.json` and `report.txt`. Both are rewritten after every check, so that a crash loses one
//! at most.

use std::fmt::{self, Write};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

const SIMULATED: &str = "The driver was SIMULATED: this report says nothing about a GPU.";

pub enum Outcome {
    Passed(Value),
    /// Figures that are reported, and neither pass nor fail.
    Measured(Value),
    Failed(String),
    Skipped(String),
}

/// The error of a check that this machine cannot run.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Outcome {
    pub fn of_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(Skip(reason)) => Self::Skipped(reason.clone()),
            None => Self::Failed(format!("{error:#}")),
        }
    }
}

pub struct Report {
    folder: PathBuf,
    simulated: bool,
    short: bool,
    checks: Vec<Value>,
    text: String,
}

impl Report {
    pub fn new(folder: &Path, simulated: bool, short: bool) -> Self {
        let text = if simulated {
            format!("{SIMULATED}\n\n")
        } else {
            String::new()
        };
        print!("{text}");
        Self {
            folder: folder.to_owned(),
            simulated,
            short,
            checks: Vec::new(),
            text,
        }
    }

    pub fn add(
        &mut self,
        name: &str,
        outcome: Outcome,
        took: Duration,
        planned: usize,
    ) -> Result<()> {
        let (status, values, reason) = match outcome {
            Outcome::Passed(values) => ("pass", values, None),
            Outcome::Measured(values) => ("measured", values, None),
            Outcome::Failed(reason) => ("fail", Value::Null, Some(reason)),
            Outcome::Skipped(reason) => ("skipped", Value::Null, Some(reason)),
        };
        let mut line = format!("{status:8}  {name:36}{:5.1} s ", took.as_secs_f64());
        if let Some(reason) = &reason {
            write!(line, " {reason}")?;
        }
        for (key, value) in values.as_object().into_iter().flatten() {
            write!(line, " {key}={value}")?;
        }
        println!("{line}");
        writeln!(self.text, "{line}")?;
        self.checks.push(json!({
            "name": name, "status": status, "reason": reason, "values": values, "ms": took.as_millis() as u64,
        }));

        let json = json!({
            "simulated": self.simulated,
            "short": self.short,
            "complete": self.checks.len() == planned,
            "checks": self.checks,
        });
        let text = format!(
            "{}\n{} of {planned} checks: {}\n",
            self.text,
            self.checks.len(),
            self.conclusion()
        );
        fs::write(self.folder.join("report.json"), format!("{json:#}\n"))
            .and_then(|()| fs::write(self.folder.join("report.txt"), text))
            .with_context(|| format!("cannot write the report to {}", self.folder.display()))
    }

    fn count(&self, status: &str) -> usize {
        self.checks
            .iter()
            .filter(|check| check["status"] == status)
            .count()
    }

    pub fn has_failure(&self) -> bool {
        self.count("fail") > 0
    }

    pub fn conclusion(&self) -> String {
        let [passed, measured, skipped, failed] =
            ["pass", "measured", "skipped", "fail"].map(|s| self.count(s));
        let note = if self.simulated {
            format!(" {SIMULATED}")
        } else {
            String::new()
        };
        format!("{passed} passed, {measured} measured, {skipped} skipped, {failed} failed.{note}")
    }
}
