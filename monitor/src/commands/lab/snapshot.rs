//! `monitor snapshot`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use monitor_core::name::demangled;
use monitor_core::text::printable;
use monitor_wire::lab::{self, Mode, Plan, Wanted};

use super::manifest::{self, Manifest};
use super::signature::{self, Parameter};
use super::{Lab, show, typing};
use crate::commands::run::child::{Child, Launcher};
use crate::format::output::Draft;
use crate::format::table;
use crate::format::units;
use crate::runtime::hook_file::RunFolder;
use crate::runtime::injection::{self, Amd};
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
    /// Its parameters, if its name lacks them or for their lengths: 'float out[n], const float*, int n'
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
    let ends = first.trim().parse().ok().zip(if last.is_empty() {
        Some(u64::MAX)
    } else {
        last.trim().parse().ok()
    });
    ends.filter(|(first, last)| (1..=*last).contains(first))
        .map(|(first, last)| first..=last)
        .ok_or_else(|| "expected a number from 1, a range such as 10-12, or all".to_owned())
}

pub fn run(arguments: &Arguments, inherited: Inherited) -> Result<ExitCode> {
    if let Some(Show::Show { folder }) = &arguments.show {
        table::print(&show::text(&Manifest::read(folder)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let launcher = Launcher::before_any_thread(inherited)?;
    let (kernel, output) = arguments
        .kernel
        .clone()
        .zip(arguments.output.as_deref())
        .context("--kernel and -o are needed")?;
    let (draft, folder, runtime) = (
        Draft::folder(output)?,
        RunFolder::create()?,
        crate::commands::daemon::event_loop()?,
    );
    let started = Instant::now();
    let wanted = Wanted {
        kernel,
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
    injection::other_cuda_tool()
        .iter()
        .for_each(|reason| tracing::warn!("{}", printable(reason)));
    let child = launcher
        .spawn(
            &arguments.command,
            lab.variables(Amd::for_host(false)).collect(),
        )
        .map_err(|failure| anyhow!(failure.message))?;
    let status = runtime
        .block_on(wait(child, arguments.timeout))
        .context("cannot wait for the command")?;
    let elapsed = started.elapsed();

    let mut manifest = Manifest {
        version: manifest::VERSION,
        command: arguments
            .command
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
        directory: std::env::current_dir()?.to_string_lossy().into_owned(),
        exit_code: status.code(),
        signal: status.signal(),
        timed_out: arguments.timeout.is_some_and(|limit| elapsed >= limit) && !status.success(),
        run_ns: elapsed.as_nanos() as u64,
        dispatches: Vec::new(),
    };
    let (has_notes, mut faults) = (lab.tell_notes(), Vec::new());
    for (captured, wanted) in lab
        .lines(lab::CAPTURED)
        .iter()
        .filter_map(|line| serde_json::from_str(line).ok().zip(plan.wanted.as_ref()))
    {
        manifest.dispatches.push(argument_types::dispatch(
            captured,
            arguments.parameters.as_deref(),
            wanted,
            &mut faults,
        )?);
    }
    if manifest.dispatches.is_empty() {
        bail!(
            "nothing was captured, and the command {}. {}",
            show::ending(&manifest),
            why_nothing(&lab, has_notes)
        );
    }
    manifest.dispatches.sort_by_key(|dispatch| dispatch.number);
    std::fs::write(
        draft.path().join(manifest::FILE),
        crate::format::json::to_json(&manifest, true) + "\n",
    )?;
    draft.finish()?;

    let is_captured = |number: &u64| {
        manifest
            .dispatches
            .iter()
            .any(|dispatch| dispatch.number == *number)
    };
    let last_numbers = arguments.dispatch.iter().map(|range| {
        if *range.end() == u64::MAX {
            range.start()
        } else {
            range.end()
        }
    });
    faults.extend(
        last_numbers
            .filter(|number| !is_captured(number))
            .map(|number| format!("there was no dispatch {number} to capture")),
    );
    faults.extend((!status.success()).then(|| format!("the command {}", show::ending(&manifest))));
    eprint!("{}", show::text(&manifest));
    advise(&manifest);
    faults
        .iter()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .for_each(|fault| tracing::warn!("{fault}"));
    tracing::info!("wrote {}", output.display());
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}

async fn wait(mut child: Child, limit: Option<Duration>) -> std::io::Result<ExitStatus> {
    match tokio::time::timeout(limit.unwrap_or(Duration::MAX), child.wait()).await {
        Ok(status) => status,
        Err(_) => child.kill(),
    }
}

fn advise(manifest: &Manifest) {
    let arguments = || {
        manifest
            .dispatches
            .iter()
            .flat_map(|dispatch| &dispatch.arguments)
    };
    if arguments().any(|argument| argument.declared.is_none()) {
        tracing::warn!(
            "the kernel's types are unknown, so its buffers are bytes and all count as outputs; --args gives them"
        );
    }
    if arguments()
        .filter_map(|argument| argument.array.as_ref())
        .any(|array| array.is_cut)
    {
        tracing::warn!("some buffers were cut; --max-size sets the limit");
    }
}

fn why_nothing(lab: &Lab, has_notes: bool) -> String {
    let names: BTreeSet<_> = lab
        .lines(lab::SEEN)
        .iter()
        .map(|symbol| demangled(symbol.as_bytes()))
        .collect();
    if names.is_empty() {
        return if has_notes {
            "See the warning above"
        } else {
            "It launched no kernel, or its environment was cleared"
        }
        .to_owned();
    }
    let reason = match (lab.folder.join(lab::CAPTURED).exists(), has_notes) {
        (_, true) => "See the warning above",
        (true, _) => {
            "The kernel was launched, but no dispatch of the number in --dispatch finished"
        }
        _ => "No kernel matches --kernel",
    };
    let mut text = format!("{reason}. It launched:");
    for name in names.iter().take(KERNELS_LISTED) {
        text.extend(["\n  ", &printable(&table::elide(name, 200))]);
    }
    text.extend(
        (names.len() > KERNELS_LISTED)
            .then(|| format!("\n  and {} more", names.len() - KERNELS_LISTED)),
    );
    text
}
