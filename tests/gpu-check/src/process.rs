//! Programs that are logged, given a deadline and never left behind, and the JSON lines that they
//! print.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus};
use serde_json::Value;
use tempfile::NamedTempFile;

const POLL: Duration = Duration::from_millis(5);
/// How much of each stream is logged, from its end.
const LOGGED_BYTES: usize = 8 << 10;

/// A program in a process group of its own, which is killed on drop.
pub struct Process<'a> {
    child: Child,
    name: String,
    /// Files, unlike pipes, never block the writer and outlive a killed parent.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    log: &'a File,
    deadline: Instant,
}

/// What a program has printed.
pub struct Lines {
    pub text: String,
    json: Vec<Value>,
}

impl<'a> Process<'a> {
    pub fn start(command: &mut Command, mut log: &'a File, deadline: Instant) -> Result<Self> {
        writeln!(log, "$ {command:?}")?;
        let name = command
            .get_program()
            .to_string_lossy()
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned();
        let stdout = NamedTempFile::new()?;
        let stderr = NamedTempFile::new()?;
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen()?)
            .stderr(stderr.reopen()?)
            .process_group(0);
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self {
            child,
            name,
            stdout,
            stderr,
            log,
            deadline,
        })
    }

    /// Signals the program but not its children.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::kill_process(
            Pid::from_child(&self.child),
            signal,
        )?)
    }

    /// How the program ended, if it has. It is not reaped, so that its pid cannot be reused before
    /// the group is killed.
    fn status(&self) -> Result<Option<WaitIdStatus>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(rustix::process::waitid(
            WaitId::Pid(Pid::from_child(&self.child)),
            options,
        )?)
    }

    fn pause(&self) -> Result<()> {
        ensure!(
            Instant::now() < self.deadline,
            "{} was killed at the time limit",
            self.name
        );
        sleep(POLL);
        Ok(())
    }

    fn lines(&self) -> Lines {
        let text = text(&self.stdout);
        let json = text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        Lines { text, json }
    }

    /// Waits until what has been printed satisfies `ready`.
    pub fn wait_for(&self, ready: impl Fn(&Lines) -> bool) -> Result<Lines> {
        loop {
            let lines = self.lines();
            if ready(&lines) {
                return Ok(lines);
            }
            self.pause()?;
        }
    }

    /// As [`Self::wait_for`], but fails as soon as the program has ended.
    pub fn run_until(&self, ready: impl Fn(&Lines) -> bool) -> Result<Lines> {
        let has_ended = || !matches!(self.status(), Ok(None));
        let lines = self.wait_for(|lines| ready(lines) || has_ended())?;
        ensure!(
            ready(&lines),
            "{} ended too early: {}",
            self.name,
            self.last_complaint()
        );
        Ok(lines)
    }

    fn last_complaint(&self) -> String {
        text(&self.stderr)
            .lines()
            .last()
            .unwrap_or("no message")
            .to_owned()
    }

    fn wait(&self) -> Result<WaitIdStatus> {
        loop {
            match self.status()? {
                Some(status) => return Ok(status),
                None => self.pause()?,
            }
        }
    }

    /// Asks it to end, and waits until it has, with whatever status.
    pub fn terminate(self) -> Result<Lines> {
        self.signal(Signal::TERM)?;
        self.wait()?;
        Ok(self.lines())
    }

    /// Waits for it to exit with success.
    pub fn finish(self) -> Result<Lines> {
        let status = self.wait()?;
        let ending = match (status.exit_status(), status.terminating_signal()) {
            (Some(0), _) => return Ok(self.lines()),
            (Some(code), _) => format!("exited with status {code}"),
            (None, signal) => format!("died of signal {}", signal.unwrap_or_default()),
        };
        bail!("{} {ending}: {}", self.name, self.last_complaint())
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.child);
        // torchrun's ranks are outside the group, and only torchrun can end them.
        let _ = rustix::process::kill_process_group(group, Signal::TERM);
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(self.status(), Ok(None)) && Instant::now() < deadline {
            sleep(POLL);
        }
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
        // A program that is stuck in the driver may never die.
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            sleep(POLL);
        }
        for stream in [text(&self.stdout), text(&self.stderr)] {
            let _ = self
                .log
                .write_all(&stream.as_bytes()[stream.len().saturating_sub(LOGGED_BYTES)..]);
        }
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

impl Lines {
    /// The JSON lines whose key `is` equals `kind`, with that key removed. An empty `kind` selects
    /// the lines that lack the key.
    pub fn all(&self, kind: &str) -> Vec<Value> {
        let mut found = Vec::new();
        for line in &self.json {
            if let Some(object) = line.as_object()
                && line["is"].as_str().unwrap_or_default() == kind
            {
                let mut object = object.clone();
                object.remove("is");
                found.push(object.into());
            }
        }
        found
    }

    pub fn last(&self, kind: &str) -> Result<Value> {
        self.all(kind)
            .pop()
            .with_context(|| format!("the program printed no line of {kind:?}; see log.txt"))
    }

    /// How far a figure of the workload's `memory` lines rose above its first reading.
    pub fn growth(&self, key: &str) -> Result<i64> {
        let readings = self
            .all("memory")
            .iter()
            .map(|line| int(line, key))
            .collect::<Result<Vec<_>>>()?;
        Ok(readings
            .iter()
            .max()
            .context("the workload printed no memory use")?
            - readings[0])
    }
}

pub fn int(object: &Value, key: &str) -> Result<i64> {
    object[key]
        .as_i64()
        .with_context(|| format!("no number {key:?} in {object}"))
}

pub fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}
