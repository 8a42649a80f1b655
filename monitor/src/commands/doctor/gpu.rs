//! The vendors' libraries, and a known piece of work on its way through the whole monitor.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use monitor_analysis::query::{Query, Value};
use monitor_store::read::{Filter, Reader};
use monitor_wire::env;
use rustix::process::{Pid, Signal};

use super::self_test::{BLOCKS, KERNEL, LAUNCHES, Outcome, Runtime};
use super::{Findings, Status};
use crate::format::units::counted;
use crate::runtime::hook_file::RunFolder;
use crate::runtime::reading::Bar;

/// A host with many GPUs and no persistence daemon takes half a minute to start them.
const PATIENCE: Duration = Duration::from_secs(90);

struct Vendor {
    runtime: Runtime,
    argument: &'static str,
    /// The names of its checks: of the driver, and of what traces it.
    names: [&'static str; 2],
    library: &'static str,
    /// What the kernel's driver makes.
    device_file: &'static str,
    /// The vendor's own tool.
    tool: &'static str,
}

const VENDORS: [Vendor; 2] = [
    Vendor {
        runtime: Runtime::Cuda,
        argument: "cuda",
        names: ["NVIDIA", "CUPTI"],
        library: "libcuda.so.1",
        device_file: "/proc/driver/nvidia/gpus",
        tool: "nvidia-smi",
    },
    Vendor {
        runtime: Runtime::Hip,
        argument: "hip",
        names: ["AMD", "ROCm"],
        library: "libamdhip64",
        device_file: "/dev/kfd",
        tool: "rocminfo",
    },
];

pub(super) fn check(launch: bool, findings: &mut Findings) -> Result<()> {
    let folder = RunFolder::create()
        .inspect_err(|error| findings.quote("hook", Status::Fail, &error.to_string(), ""));
    let mut has_gpu = false;
    for vendor in &VENDORS {
        if vendor.has_devices(findings)? {
            has_gpu = true;
            folder.iter().try_for_each(|folder| {
                vendor.trace(launch, &folder.path().join(vendor.argument), findings)
            })?;
        }
    }
    if !has_gpu {
        findings.warn(
            "self-test",
            "no GPU was found to run it on",
            "nothing, on a host that has only NPUs or only reads stores",
        );
    }
    Ok(())
}

impl Vendor {
    /// Tries the driver alone, so that its faults are not taken for the monitor's.
    fn has_devices(&self, findings: &mut Findings) -> Result<bool> {
        let (name, remedy) = (
            self.names[0],
            format!("see whether `{}` works for this user", self.tool),
        );
        let mut alone = Command::new(own_program()?);
        match attend(alone.args(self.patient(false)).env(env::HOOK, "off"))? {
            Err(failure) => {
                findings.fail(name, format!("a program that starts the driver {failure}"), remedy)
            }
            Ok(Outcome { version: None, .. }) if Path::new(self.device_file).exists() => findings.warn(
                name,
                format!("the kernel has the driver, but {} cannot be loaded", self.library),
                "put its folder on LD_LIBRARY_PATH; for a job that brings its own, use `monitor doctor PID`",
            ),
            Ok(Outcome { version: None, .. }) => findings.skip(name, format!("there is no {}", self.library)),
            Ok(Outcome { version: Some(version), error: Some(error), .. }) => {
                findings.fail(name, format!("{version}, but {error}"), remedy)
            }
            Ok(Outcome { version: Some(version), devices: 0, .. }) => {
                findings.warn(name, format!("{version}, but no GPU"), remedy)
            }
            Ok(Outcome { version: Some(version), devices, .. }) => {
                findings.ok(name, format!("{version}, and {}", counted(devices as u64, "GPU", "GPUs")));
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn patient(&self, launch: bool) -> Vec<&'static str> {
        ["doctor", "--patient", self.argument]
            .into_iter()
            .chain((!launch).then_some("--no-launch"))
            .collect()
    }

    /// Runs the patient under `monitor run`, and reads the store that comes of it.
    fn trace(&self, launch: bool, store: &Path, findings: &mut Findings) -> Result<()> {
        let mut watched = Command::new(own_program()?);
        watched
            .args(["run", "--quiet", "--metrics", "none", "-o"])
            .arg(store)
            .arg("--")
            .arg(own_program()?);
        let outcome = match attend(watched.args(self.patient(launch)))? {
            Ok(outcome) => outcome,
            Err(failure) => {
                let remedy = "keep the hook out with --no-hook, and report this";
                findings.fail(
                    "self-test",
                    format!("under the monitor, the program {failure}"),
                    remedy,
                );
                return Ok(());
            }
        };
        let bar = Bar::new();
        let reader = Reader::open(&[store.to_owned()], &Filter::default(), &bar)?;
        let latest = "select coverage, coverage_reason, library_version from processes order by time_ns desc limit 1";
        let (coverage, reason) = match &first_row(&reader, latest)?[..] {
            [Value::Text(coverage), _, Value::Text(library)]
                if coverage == "full" || coverage == "hook" =>
            {
                findings.ok(self.names[1], format!("the hook traces with {library}"));
                (coverage.clone(), None)
            }
            [_, Value::Text(reason), _] => (String::new(), Some(reason.clone())),
            _ => (String::new(), Some(crate::runtime::injection::why_absent())),
        };
        match (reason, outcome.error) {
            (Some(reason), _) => {
                // What follows is about the probes, which have a check of their own.
                let reason = reason.split(". Also, ").next().unwrap_or_default();
                findings.quote(self.names[1], Status::Fail, reason, "remove that cause, or do without device times");
            }
            (None, Some(error)) => findings.fail(
                "self-test",
                error,
                "GPU 0 may be full or reserved; choose another with CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES",
            ),
            (None, None) if launch => self.judge(&reader, &coverage, findings)?,
            (None, None) => findings.skip("self-test", "--no-launch was given"),
        }
        Ok(())
    }

    fn judge(&self, reader: &Reader<'_>, coverage: &str, findings: &mut Findings) -> Result<()> {
        let (what, ours) = match self.runtime {
            Runtime::Cuda => (
                "kernels",
                format!("name = '{KERNEL}' and grid_x = {BLOCKS}"),
            ),
            Runtime::Hip => ("memsets", "category = 'memset'".to_owned()),
        };
        let sql = format!(
            "select count(*) as seen, count(duration_ns) as timed, count(api) as joined from activity where {ours}"
        );
        let count = |value: &Value| {
            if let Value::Integer(count) = value {
                *count as usize
            } else {
                0
            }
        };
        match first_row(reader, &sql)?.iter().map(count).collect::<Vec<_>>()[..] {
            [LAUNCHES, LAUNCHES, LAUNCHES] => findings.ok(
                "self-test",
                format!("{LAUNCHES} {what} were timed, joined to their calls and stored, at coverage {coverage}"),
            ),
            [seen, timed, joined] => findings.fail(
                "self-test",
                format!("of {LAUNCHES} {what}, {seen} were stored, {timed} timed and {joined} joined to their calls"),
                format!("report this, with the output of `monitor -v run -- monitor {}`", self.patient(true).join(" ")),
            ),
            _ => anyhow::bail!("the self-test's store cannot be read"),
        }
        Ok(())
    }
}

fn own_program() -> Result<std::path::PathBuf> {
    std::env::current_exe().context("cannot find the monitor's own program")
}

fn first_row(reader: &Reader<'_>, sql: &str) -> Result<Vec<Value>> {
    let mut first = Vec::new();
    Query::new(reader, sql)?.run(&mut |row| {
        first = row;
        false
    })?;
    Ok(first)
}

/// What the patient says, or what became of it.
fn attend(command: &mut Command) -> Result<Result<Outcome, String>> {
    let mut output = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0);
    let (mut child, started) = (
        command
            .spawn()
            .context("cannot start the monitor's own program")?,
        Instant::now(),
    );
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(10)),
            None => {
                // Not waited for: a process that is stuck in a driver may never end.
                let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
                return Ok(Err(format!("hung for {} s", PATIENCE.as_secs())));
            }
        }
    };
    let mut printed = Vec::new();
    output
        .rewind()
        .and_then(|()| output.read_to_end(&mut printed))?;
    let printed = String::from_utf8_lossy(&printed);
    let outcome = printed
        .lines()
        .rev()
        .find_map(|line| serde_json::from_str(line).ok())
        .filter(|_| status.success());
    let last_words = printed
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or("it printed nothing");
    Ok(outcome.ok_or_else(|| {
        format!(
            "ended with {status}: {}",
            crate::format::table::elide(last_words, 200)
        )
    }))
}
