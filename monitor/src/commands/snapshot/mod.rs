//! `monitor snapshot`: runs a command and captures the arguments of one of its kernels.

mod argument_types;
mod signature;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use monitor_core::name::demangled;
use monitor_core::text::printable;
use monitor_wire::lab::{self, Mode, Plan, Wanted};

use self::signature::Parameter;
use crate::format::json::to_json;
use crate::format::output::Draft;
use crate::format::snapshot::manifest::{self, Manifest};
use crate::format::snapshot::text;
use crate::format::{table, units};
use crate::runtime::child::{Child, Launcher};
use crate::runtime::event_loop;
use crate::runtime::hook_file::RunFolder;
use crate::runtime::injection::{self, Amd};
use crate::runtime::lab::Lab;
use crate::runtime::limits::Inherited;

const KERNELS_LISTED: usize = 50;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    show: Option<Show>,
    /// A part of the kernel's name, mangled or not
    #[arg(long, value_name = "TEXT", required = true)]
    kernel: Option<String>,
    /// The new folder for the snapshot
    #[arg(short, long, value_name = "DIR", required = true)]
    output: Option<PathBuf>,
    /// Its parameters, if its name lacks them or for their lengths: 'float out[n], const float*,
    /// int n'
    #[arg(long = "args", value_name = "TYPES", value_parser = |text: &str| signature::parse(text).map(Vec::into_boxed_slice))]
    parameters: Option<Box<[Parameter]>>,
    /// Which of its dispatches, counted from 1: such as 3, 10-12, 100- or all
    #[arg(long, value_name = "NUMBER,...", default_value = "1", value_delimiter = ',', value_parser = parse_range)]
    dispatch: Vec<RangeInclusive<u64>>,
    /// Capture the buffers before the kernel too
    #[arg(long)]
    before: bool,
    /// The most that is captured of each buffer
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = units::parse_bytes)]
    max_size: u64,
    /// End the command after this long, and keep what has been captured
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    timeout: Option<Duration>,
    /// The command and its arguments
    #[arg(required = true, last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(clap::Subcommand)]
enum Show {
    /// Print a snapshot's dispatches, with the types and shapes of their arguments
    Show {
        /// The folder that -o was given
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

fn parse_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let text = if text.eq_ignore_ascii_case("all") {
        "1-"
    } else {
        text.trim()
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() {
        Ok(u64::MAX)
    } else {
        last.trim().parse()
    };
    match (first.trim().parse(), last) {
        (Ok(first), Ok(last)) if (1..=last).contains(&first) => Ok(first..=last),
        _ => Err("expected a number from 1, a range such as 10-12, or all".to_owned()),
    }
}

pub fn run(arguments: &Arguments, inherited: Inherited) -> Result<ExitCode> {
    if let Some(Show::Show { folder }) = &arguments.show {
        table::print(&text::render(&Manifest::read(folder)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let launcher = Launcher::before_any_thread(inherited)?;
    let (Some(kernel), Some(output)) = (&arguments.kernel, &arguments.output) else {
        bail!("--kernel and -o are needed");
    };
    let draft = Draft::folder(output)?;
    let folder = RunFolder::create()?;
    let runtime = event_loop::new()?;

    let started = Instant::now();
    let wanted = Wanted {
        kernel: kernel.clone(),
        dispatches: arguments.dispatch.clone(),
        before: arguments.before,
        max_bytes: arguments.max_size,
        folder: draft.path().to_owned(),
        deadline_ns: arguments
            .timeout
            .map(|limit| monitor_wire::now_ns().saturating_add(limit.as_nanos() as u64)),
    };
    let plan = Plan {
        patience: Duration::from_mins(1),
        wanted: Some(wanted),
        ..Plan::default()
    };
    let lab = Lab::prepare(&folder, &plan, Mode::On)?;
    if let Some(reason) = injection::other_cuda_tool() {
        tracing::warn!("{}", printable(&reason));
    }
    let child = launcher
        .spawn(&arguments.command, lab.variables(Amd::for_host(false)))
        .map_err(|failure| anyhow!(failure.message))?;
    let status = runtime
        .block_on(wait(child, arguments.timeout))
        .context("cannot wait for the command")?;

    let mut manifest = empty_manifest(arguments, status, started.elapsed())?;
    let has_warnings = lab.log_warnings();
    let mut faults = BTreeSet::new();
    for line in lab.lines(lab::CAPTURED) {
        if let Some(wanted) = &plan.wanted
            && let Ok(captured) = serde_json::from_str(&line)
        {
            let given = arguments.parameters.as_deref();
            let dispatch = argument_types::dispatch(captured, given, wanted, &mut faults)?;
            manifest.dispatches.push(dispatch);
        }
    }
    if manifest.dispatches.is_empty() {
        bail!(
            "nothing was captured, and the command {}. {}",
            text::ending(&manifest),
            why_nothing(&lab, has_warnings)
        );
    }
    manifest.dispatches.sort_by_key(|dispatch| dispatch.number);
    std::fs::write(
        draft.path().join(manifest::FILE),
        to_json(&manifest, true) + "\n",
    )?;
    draft.finish()?;

    note_missing_dispatches(&arguments.dispatch, &manifest, &mut faults);
    if !status.success() {
        faults.insert(format!("the command {}", text::ending(&manifest)));
    }
    eprint!("{}", text::render(&manifest));
    advise(&manifest);
    for fault in &faults {
        tracing::warn!("{fault}");
    }
    tracing::info!("wrote {}", output.display());
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}

/// The manifest of a run that has ended, still without its dispatches.
fn empty_manifest(
    arguments: &Arguments,
    status: ExitStatus,
    elapsed: Duration,
) -> Result<Manifest> {
    let words = arguments.command.iter();
    Ok(Manifest {
        version: manifest::VERSION,
        command: words
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
        directory: std::env::current_dir()?.to_string_lossy().into_owned(),
        exit_code: status.code(),
        signal: status.signal(),
        timed_out: arguments.timeout.is_some_and(|limit| elapsed >= limit) && !status.success(),
        run_ns: elapsed.as_nanos() as u64,
        dispatches: Vec::new(),
    })
}

/// A range must have reached its end, or its start if it has no end.
fn note_missing_dispatches(
    ranges: &[RangeInclusive<u64>],
    manifest: &Manifest,
    faults: &mut BTreeSet<String>,
) {
    for range in ranges {
        let number = match *range.end() {
            u64::MAX => *range.start(),
            end => end,
        };
        if !manifest
            .dispatches
            .iter()
            .any(|dispatch| dispatch.number == number)
        {
            faults.insert(format!("there was no dispatch {number} to capture"));
        }
    }
}

async fn wait(mut child: Child, limit: Option<Duration>) -> std::io::Result<ExitStatus> {
    match tokio::time::timeout(limit.unwrap_or(Duration::MAX), child.wait()).await {
        Ok(status) => status,
        Err(_) => child.kill(),
    }
}

fn advise(manifest: &Manifest) {
    let arguments: Vec<_> = manifest
        .dispatches
        .iter()
        .flat_map(|dispatch| &dispatch.arguments)
        .collect();
    if arguments.iter().any(|argument| argument.declared.is_none()) {
        tracing::warn!(
            "the kernel's types are unknown, so its buffers are bytes and all count as outputs; \
             --args gives them"
        );
    }
    if arguments
        .iter()
        .filter_map(|argument| argument.array.as_ref())
        .any(|array| array.is_cut)
    {
        tracing::warn!("some buffers were cut; --max-size sets the limit");
    }
}

fn why_nothing(lab: &Lab, has_warnings: bool) -> String {
    let symbols = lab.lines(lab::SEEN);
    let names: BTreeSet<_> = symbols
        .iter()
        .map(|symbol| demangled(symbol.as_bytes()))
        .collect();
    let reason = if has_warnings {
        "See the warning above"
    } else if names.is_empty() {
        "It launched no kernel, or its environment was cleared"
    } else if lab.has_file(lab::CAPTURED) {
        "The kernel was launched, but no dispatch of the number in --dispatch finished"
    } else {
        "No kernel matches --kernel"
    };
    if names.is_empty() {
        return reason.to_owned();
    }
    let mut text = format!("{reason}. It launched:");
    for name in names.iter().take(KERNELS_LISTED) {
        let _ = write!(text, "\n  {}", printable(&table::elide(name, 200)));
    }
    if names.len() > KERNELS_LISTED {
        let _ = write!(text, "\n  and {} more", names.len() - KERNELS_LISTED);
    }
    text
}
