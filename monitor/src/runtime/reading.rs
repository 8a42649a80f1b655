//! What the commands that read a store share: the filters, the progress bar, and what to say of an empty window.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use monitor_store::read::{Filter, Progress, Reader};

use crate::format::time_format;

/// Shorter work shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// From this time: 10m (ago), 02:47, "2026-12-25 02:47" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = time_format::parse, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Up to this time, which is left out
    #[arg(long, value_name = "TIME", value_parser = time_format::parse, allow_hyphen_values = true)]
    until: Option<i64>,
    /// Only these hosts
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    host: Vec<String>,
    /// Only these jobs
    #[arg(long, value_name = "JOB,...", value_delimiter = ',')]
    job: Vec<String>,
    /// Only these ranks
    #[arg(long, value_name = "RANK,...", value_delimiter = ',')]
    rank: Vec<i64>,
    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<i64>,
    /// Only these devices, by the host's index
    #[arg(long, value_name = "INDEX,...", value_delimiter = ',')]
    device: Vec<i64>,
}

impl FilterFlags {
    pub fn filter(&self) -> Result<Filter> {
        let (hosts, jobs, ranks) = (self.host.clone(), self.job.clone(), self.rank.clone());
        in_order(Filter {
            since: self.since,
            until: self.until,
            hosts,
            jobs,
            ranks,
            pids: self.pid.clone(),
            devices: self.device.clone(),
        })
    }
}

pub fn in_order(filter: Filter) -> Result<Filter> {
    if let Some((since, until)) = filter
        .since
        .zip(filter.until)
        .filter(|(since, until)| since >= until)
    {
        bail!(
            "the window would start at {} and end at {}; its start must be the earlier",
            time_format::show(since),
            time_format::show(until)
        );
    }
    Ok(filter)
}

/// Says that the filter let no `what` through, and what there is instead.
pub fn nothing_in(reader: &Reader<'_>, filter: &Filter, what: &str) -> Result<String> {
    let mut text = format!("the window is empty: there is no {what}");
    text.extend(
        filter
            .since
            .map(|since| format!(" from {}", time_format::show_zoned(since))),
    );
    text.extend(
        filter
            .until
            .map(|until| format!(" until {}", time_format::show_zoned(until))),
    );
    let numbers = |values: &[i64]| {
        values
            .iter()
            .map(i64::to_string)
            .collect::<Vec<_>>()
            .join(",")
    };
    let flags = [
        ("host", filter.hosts.join(",")),
        ("job", filter.jobs.join(",")),
        ("rank", numbers(&filter.ranks)),
        ("pid", numbers(&filter.pids)),
        ("device", numbers(&filter.devices)),
    ];
    text.extend(
        flags
            .iter()
            .filter(|(_, values)| !values.is_empty())
            .map(|(flag, values)| format!(" for --{flag} {values}")),
    );
    text.extend(reader.extent()?.map(|(first, last)| {
        format!(
            ". The store's calls and work run from {} to {}",
            time_format::show_zoned(first),
            time_format::show_zoned(last)
        )
    }));
    Ok(text)
}

/// A bar on stderr, if that is a terminal. It is cleared after each table, so that other output finds a clean line.
pub struct Bar {
    bar: ProgressBar,
    started: Instant,
}

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "reading {msg} {wide_bar} {human_pos} of {human_len} rows, {eta} left",
        );
        Self {
            bar: ProgressBar::hidden()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            started: Instant::now(),
        }
    }

    /// Makes a signal end the next scan with an error, so that what is half written gets removed.
    pub fn catching_signals(self) -> Self {
        extern "C" fn note(signal: libc::c_int) {
            INTERRUPTED.store(true, Ordering::Relaxed);
            // SAFETY: `signal` is async-signal-safe. A second one then ends the process at once.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: the handler is async-signal-safe. One that is ignored, as under `nohup`, stays so.
            unsafe {
                if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                    libc::signal(signal, libc::SIG_IGN);
                }
            }
        }
        self
    }
}

impl Progress for Bar {
    fn begin(&self, table: &str, rows: u64) {
        self.bar.reset();
        self.bar.set_length(rows);
        self.bar.set_message(table.to_owned());
    }

    fn advance(&self, rows: u64) -> bool {
        if self.bar.is_hidden() && self.started.elapsed() >= PATIENCE {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(rows);
        if Some(self.bar.position()) >= self.bar.length() {
            self.bar.finish_and_clear();
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        !INTERRUPTED.load(Ordering::Relaxed)
    }
}
