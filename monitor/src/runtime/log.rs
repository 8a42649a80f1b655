//! Messages on stderr, marked as the monitor's because a job may write there too.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

struct Prefixed;

impl<S, N> FormatEvent<S, N> for Prefixed
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if MUTED.load(Ordering::Relaxed) {
            return Ok(());
        }
        out.write_str(match *event.metadata().level() {
            Level::ERROR => "monitor: error: ",
            Level::WARN => "monitor: warning: ",
            _ => "monitor: ",
        })?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}

static MUTED: AtomicBool = AtomicBool::new(false);

/// Stops all logging, for a command that draws on the whole terminal.
pub fn mute() {
    MUTED.store(true, Ordering::Relaxed);
}

pub fn init(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    // `probes` is what the eBPF programs log under.
    let ours = Targets::new()
        .with_target("monitor", level)
        .with_target("probes", level);
    let format = tracing_subscriber::fmt::layer()
        .event_format(Prefixed)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(format)
        .with(ours)
        .init();
}
