//! `monitor record`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use monitor_collect::{Collector, Scope};
use monitor_wire::cupti::Selection;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use crate::commands::daemon;
use crate::format::summary::{End, Run, SummaryFlags};
use crate::format::units;
use crate::runtime::options::{ProbeFlags, SocketFlag, StoreFlags};
use crate::runtime::pipeline::Pipeline;
use crate::runtime::socket::SocketLock;
use crate::runtime::writer::Writer;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process
    #[arg(short, long)]
    pid: i32,
    /// Stop after this long [default: when the process ends, or on Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    summary: SummaryFlags,
    #[command(flatten)]
    socket: SocketFlag,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    probes: ProbeFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let pid = arguments.pid;
    let process = Pid::from_raw(pid.max(0))
        .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
    let process = process
        .with_context(|| format!("there is no process {pid}; give the pid that `ps` shows here"))?;
    let (store, report) = (arguments.store.open()?, arguments.summary.open()?);

    // A job that was started with `monitor env` calls this socket every second while no daemon has it.
    let claim = SocketLock::take(&arguments.socket.socket);
    let no_hook = match &claim {
        Ok(_) => daemon::NO_HOOK.to_owned(),
        Err(error) => format!("a hook could not report here: {error}"),
    };
    let socket = claim.as_ref().ok().map(|claim| claim.path.clone());
    let mut options = arguments
        .probes
        .collector(Scope::Process(pid), socket, no_hook.clone());
    options.sampling.take_if(|_| store.is_none());
    let collector = Collector::new(options)?;
    let probe_failure = collector.probe_failure().map(str::to_owned);
    if let (Some(no_probes), Err(_)) = (&probe_failure, &claim) {
        bail!("nothing can be recorded: {no_probes}. Also, {no_hook}");
    }
    let writer = Writer::start(store, &Selection::default(), true, collector.receipts())?;
    let mut pipeline = Pipeline::new(collector, writer, None, &arguments.store);

    let started = Instant::now();
    let has_ended = || {
        rustix::event::poll(
            &mut [PollFd::new(&process, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(1)
    };
    daemon::event_loop()?.block_on(async {
        let mut stop = std::pin::pin!(daemon::stop_signal()?);
        while !has_ended()
            && arguments
                .duration
                .is_none_or(|duration| started.elapsed() < duration)
        {
            if tokio::time::timeout(pipeline.tick(), &mut stop)
                .await
                .is_ok()
            {
                break;
            }
        }
        anyhow::Ok(())
    })?;
    let run = Run {
        end: End::Recorded(pid),
        elapsed: started.elapsed(),
        output: arguments.store.output.as_deref(),
        probe_failure,
        is_serialized: false,
    };
    report.write(&run, &pipeline.finish()?)?;
    Ok(ExitCode::SUCCESS)
}
