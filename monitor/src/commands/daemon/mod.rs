//! `monitor daemon`: watches every process on the host, and serves what it sees.

mod config;
mod embedded;
mod heap;
mod http;
mod metrics;
mod server;
mod watcher;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use monitor_store::{Bucket, Housekeeper, Limits};
use tokio::signal::unix::{SignalKind, signal};

pub use self::config::with_file;
pub use self::embedded::Embedded;
use self::watcher::Watcher;
use crate::format::units;
use crate::runtime::options::{BudgetFlag, ProbeFlags, SocketFlag, StoreFlags};
use crate::runtime::socket::SocketLock;

pub const NO_HOOK: &str = "the hook has not reported: start the job after `eval \"$(monitor env)\"` (with --amd for ROCm) for device times";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// A TOML file whose keys are these flags; the command line wins
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    socket: SocketFlag,
    /// Where Prometheus finds /metrics and /health: ADDRESS:PORT, a port on loopback, or `off`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9477", value_parser = parse_listen)]
    listen: Listen,
    /// Export the busiest kernels of each process too, with their names as labels
    #[arg(long, value_name = "COUNT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=50))]
    kernel_metrics: u8,
    #[command(flatten)]
    store: StoreFlags,
    /// The most that this host's files may take; raw rows go first
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = parse_disk)]
    max_disk: u64,
    /// How long raw rows are kept
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = units::parse_duration)]
    retain: Duration,
    /// How long kernel_stats and the other small tables are kept [default: 90d, or --retain if that is longer]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    retain_stats: Option<Duration>,
    /// Also send the store's files to S3-compatible storage. The AWS_* variables give server and credentials
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    ship: Option<String>,
    /// How often what has been written is merged and sent
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = units::parse_duration)]
    ship_interval: Duration,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    budget: BudgetFlag,
}

#[derive(Clone, Copy)]
struct Listen(Option<SocketAddr>);

fn parse_listen(text: &str) -> Result<Listen, String> {
    let port = text
        .strip_prefix("localhost")
        .unwrap_or(text)
        .trim_start_matches(':')
        .parse::<u16>();
    match (text, port) {
        ("off" | "none", _) => Ok(Listen(None)),
        (_, Ok(port)) => Ok(Listen(Some(([127, 0, 0, 1], port).into()))),
        _ => text
            .parse()
            .map(|address| Listen(Some(address)))
            .map_err(|_| "expected a port, an address such as 0.0.0.0:9477, or `off`".to_owned()),
    }
}

fn parse_disk(text: &str) -> Result<u64, String> {
    // A bare small number is far more likely a forgotten unit than a wish to keep nothing.
    Some(units::parse_bytes(text)?)
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or_else(|| "expected at least 1MiB, with its unit".to_owned())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let retain_stats = arguments
        .retain_stats
        .unwrap_or(arguments.retain.max(Duration::from_hours(90 * 24)));
    let limits = Limits {
        max_disk: arguments.max_disk,
        retain: arguments.retain,
        retain_stats,
    };
    ensure!(
        arguments.ship.is_none() || arguments.store.output.is_some(),
        "--ship needs -o DIR, where files wait for the bucket"
    );
    ensure!(
        arguments.ship.is_none()
            || arguments.ship_interval <= limits.retain.min(limits.retain_stats) / 2,
        "files would be deleted before they are shipped; make --ship-interval half of --retain and --retain-stats at most"
    );
    let destination = arguments
        .ship
        .as_deref()
        .map(Bucket::open)
        .transpose()?
        .zip(Some(arguments.ship_interval));
    let claim = SocketLock::take(&arguments.socket.socket)?;
    let mut store = arguments.store.open()?;
    let keeper = store
        .as_mut()
        .map(|store| Housekeeper::start(store, limits, destination))
        .transpose()?;
    let bind = |address| {
        TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address}; choose another with --listen, or `--listen off`")
        })
    };
    let http = arguments.listen.0.map(bind).transpose()?;
    // So that `monitor env` finds it there for users who may not write to that folder.
    if let Err(error) = crate::runtime::hook_file::install(&claim.path, None) {
        tracing::warn!("{error:#}");
    }

    let mut watcher = Watcher::start(
        claim,
        store,
        &arguments.store,
        &arguments.probes,
        &arguments.budget,
    )?;
    if keeper.as_ref().is_some_and(Housekeeper::follows_a_crash) {
        watcher.admit_crash();
    }
    watcher.outbox = keeper.as_ref().and_then(Housekeeper::outbox);
    watcher.kernel_metrics = arguments.kernel_metrics.into();
    if let Some(reason) = watcher.probe_failure() {
        tracing::warn!("only processes with the hook are seen: {reason}");
    }
    let address = http.as_ref().map(TcpListener::local_addr).transpose()?;
    let runtime = event_loop()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let server = server::Server::bind(watcher, http)?;
    let metrics = address
        .map(|address| format!("; metrics at http://{address}/metrics"))
        .unwrap_or_default();
    tracing::info!(
        "watching, on {}{metrics}",
        arguments.socket.socket.display()
    );
    server.serve(&runtime, stop)?;
    Ok(ExitCode::SUCCESS)
}

pub fn event_loop() -> Result<tokio::runtime::Runtime> {
    // Polars has one thread, so more would only wait for it.
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()
        .context("cannot start the event loop")
}

/// Resolves when the process is asked to stop. It must be called within the event loop.
pub fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    // With a handler, a file that is too large is an error of the write and no longer fatal.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let (mut terminate, mut interrupt, mut hangup) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::hangup())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
