//! `monitor run`.

mod child;
mod json;
mod summary;
pub mod witness;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use monitor_collect::{Collector, Options};
use monitor_wire::env;

use self::child::{Child, Launcher};
use crate::hook_file::RunFolder;
use crate::injection::{self, Amd};
use crate::options::{HookFlags, ProbeFlags, StoreFlags};
use crate::writer::Writer;

/// The status for a failure before the command starts, as `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;
/// How long the last rows may take to be written before Ctrl-C stops that.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Also write the summary to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary_json: Option<PathBuf>,
    /// Leave the hook out, and with it device times. Other profilers then work as usual
    #[arg(long, conflicts_with = "no_probes")]
    no_hook: bool,
    /// Preload the hook for ROCm even if this host has no /dev/kfd
    #[arg(long)]
    amd: bool,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    hook: HookFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let selection = arguments.hook.selection()?;
    let mut environment = arguments.hook.environment()?;
    let launcher = Launcher::before_any_thread()?;
    let store = arguments.store.open()?;
    let create = |path: &Path| {
        File::create(path).with_context(|| {
            format!("give --summary-json a file that you may write to, not {}", path.display())
        })
    };
    let json_file = arguments.summary_json.as_deref().map(create).transpose()?;
    let folder = RunFolder::create()?;

    let kept_out = why_no_hook(arguments.no_hook);
    if arguments.no_hook {
        environment = vec![(env::HOOK, "off".into())];
    } else if kept_out.is_none() {
        environment.extend(arguments.probes.environment());
        let has_amd_gpu = arguments.amd || Path::new("/dev/kfd").exists();
        environment.extend(injection::variables(
            &folder.hook(),
            Some(if has_amd_gpu { Amd::Preload } else { Amd::Variable }),
        ));
    }
    environment.push((env::SOCKET, folder.socket().into()));
    let no_hook = kept_out.unwrap_or_else(injection::why_absent);
    let options = Options {
        socket: folder.socket(),
        probes: arguments.probes.options(),
        no_hook,
        ring_bytes: arguments.probes.ring_size,
        sysfs: arguments.probes.sysfs.clone(),
    };
    let collector = Collector::new(options)?;
    let probe_failure = collector.probe_failure().map(str::to_owned);
    let writer = Writer::start(store, selection)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the event loop")?;

    let started = Instant::now();
    let child = match launcher.spawn(&arguments.command, environment) {
        Ok(child) => child,
        Err(failure) => {
            tracing::error!("{}", failure.message);
            return Ok(ExitCode::from(failure.status));
        }
    };
    let mut collector = Some(collector);
    let status = runtime.block_on(watch(&child, &mut collector, &writer, arguments.store.flush_interval))?;
    child::allow_interrupts_after(PATIENCE);
    let run = summary::Run {
        status,
        elapsed: started.elapsed(),
        output: arguments.store.output.as_deref(),
        probe_failure,
    };

    // From here on, nothing may take the place of the command's status.
    let reported = writer.finish(collector.map(Collector::finish).unwrap_or_default()).and_then(|totals| {
        if !arguments.quiet {
            let _ = std::io::stderr().write_all(summary::render(&run, &totals).as_bytes());
        }
        let write =
            |mut file: File| file.write_all(format!("{:#}\n", json::render(&run, &totals)).as_bytes());
        json_file.map_or(Ok(()), write).context("cannot write the JSON summary")
    });
    if let Err(error) = reported {
        tracing::error!("{error:#}");
    }
    drop(folder);
    Ok(child.exit_alike(status))
}

/// Why the hook is not put into the command, if it is not.
fn why_no_hook(asked: bool) -> Option<String> {
    let is_off = std::env::var(env::HOOK).is_ok_and(|value| value.eq_ignore_ascii_case("off"));
    asked
        .then(|| "--no-hook was given".to_owned())
        .or_else(|| is_off.then(|| format!("{}=off is set", env::HOOK)))
}

/// Records until the command ends. If recording fails the command runs on, and `collector` is left empty.
async fn watch(
    child: &Child,
    collector: &mut Option<Collector>,
    writer: &Writer,
    flush_interval: Duration,
) -> Result<ExitStatus> {
    let mut exited = std::pin::pin!(child.wait());
    let mut last_flush = Instant::now();
    let mut tick = |collector: &mut Collector| {
        let pause = collector.tick();
        let flush = last_flush.elapsed() >= flush_interval;
        if flush {
            last_flush = Instant::now();
            collector.sample();
        }
        writer.add(collector.take_rows());
        if flush {
            writer.flush();
        }
        pause
    };
    while let Some(running) = collector {
        let Ok(pause) = catch_unwind(AssertUnwindSafe(|| tick(running))) else {
            tracing::error!("recording has stopped after a fault in the monitor; the command runs on");
            *collector = None;
            break;
        };
        if let Ok(status) = tokio::time::timeout(pause, &mut exited).await {
            return status.context("cannot wait for the command");
        }
    }
    exited.await.context("cannot wait for the command")
}
