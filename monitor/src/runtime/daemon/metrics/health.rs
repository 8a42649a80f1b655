//! The metrics of the daemon itself: its state, its cost, its shipping and its losses.

use monitor_live::snapshot::{Health, Loss, Shipping, Snapshot};
use prometheus_client::metrics::MetricType;

use super::page::{Labels, Metric, Page, counter, gauge, seconds};

const HEALTH: &[Metric<Health>] = &[
    gauge(
        "probes_loaded",
        "1 if the daemon has its eBPF probes.",
        |health| Some(health.probe_failure.is_none().into()),
    ),
    counter("activity_records_total", "Device records.", |health| {
        Some(health.activity_rows as f64)
    }),
    counter(
        "joined_records_total",
        "Device records that were joined to their call.",
        |health| Some(health.joined_rows as f64),
    ),
    counter(
        "untimed_records_total",
        "Device records without a duration.",
        |health| Some(health.untimed_rows as f64),
    ),
    gauge(
        "data_age_seconds",
        "Time since the end of the newest device work.",
        |health| health.data_age_ns.map(seconds),
    ),
    counter(
        "cpu_seconds_total",
        "The daemon's own CPU time.",
        |health| Some(seconds(health.cpu_ns)),
    ),
    gauge(
        "resident_memory_bytes",
        "The daemon's own memory.",
        |health| Some(health.memory_bytes as f64),
    ),
];

const SHIPPING: &[Metric<Shipping>] = &[
    counter(
        "shipped_bytes_total",
        "Files sent to the bucket.",
        |shipping| Some(shipping.shipped_bytes as f64),
    ),
    counter(
        "ship_failures_total",
        "Attempts to send a file that failed.",
        |shipping| Some(shipping.failures as f64),
    ),
    gauge(
        "ship_waiting_bytes",
        "Files that are due for the bucket.",
        |shipping| Some(shipping.waiting_bytes as f64),
    ),
    gauge(
        "ship_delay_seconds",
        "Age of the oldest of those, or 0.",
        |shipping| Some(seconds(shipping.oldest_waiting_ns)),
    ),
];

const LOSS: &[Metric<Loss>] = &[
    counter(
        "lost_records_total",
        "Records that are known to be lost.",
        |loss| Some(loss.count as f64),
    ),
    counter(
        "unknown_losses_total",
        "Times that an unknown number of records was lost.",
        |loss| Some(loss.unknown as f64),
    ),
];

pub fn add(page: &mut Page, snapshot: &Snapshot) {
    let version = Labels::default().with("version", env!("CARGO_PKG_VERSION"));
    page.family(MetricType::Gauge, "build_info", "The daemon's version.")
        .push(version, 1.0);
    page.family(MetricType::Gauge, "paused", "1 after `monitor pause`.")
        .push(Labels::default(), snapshot.paused.into());
    page.table(HEALTH, &[(Labels::default(), &snapshot.health)]);
    if let Some(shipping) = &snapshot.health.shipping {
        page.table(SHIPPING, &[(Labels::default(), shipping)]);
    }
    add_losses(page, &snapshot.health.losses);
}

fn add_losses(page: &mut Page, losses: &[Loss]) {
    let mut labelled = Vec::new();
    let mut total = 0.0;
    for loss in losses {
        let labels = Labels::default()
            .with("stage", &loss.stage)
            .with("reason", &loss.reason);
        labelled.push((labels, loss));
        total += loss.count.saturating_add(loss.unknown) as f64;
    }
    page.table(LOSS, &labelled);
    // This series is always there, so that an alert on its increase sees the first loss too.
    let help = "Lost records of all stages, with one for each unknown loss.";
    page.family(MetricType::Counter, "losses_total", help)
        .push(Labels::default(), total);
}
