//! The alert rules and the dashboard, on the real Prometheus.

use std::process::Command;

use monitor_rig::seaweed::Seaweed;
use monitor_rig::vendor::Cupti;
use serde_json::Value;

use super::deployed;
use crate::daemon::scenario;
use crate::daemon_rig::Daemon;
use crate::harness::{eventually, sim};
use crate::prometheus::{Prometheus, can_run};

#[test]
fn the_alerts_fire_when_they_should_and_only_then() {
    if !can_run() {
        return;
    }
    let cases = monitor_rig::workspace().join("tests/e2e/fleet/alerts.test.yml");
    let verdict = Command::new("promtool")
        .args(["test", "rules"])
        .arg(cases)
        .output()
        .unwrap();
    assert!(verdict.status.success(), "{verdict:?}");
}

#[test]
fn every_panel_and_rule_finds_its_series_in_a_real_daemon() {
    if !can_run() {
        return;
    }
    let sim = sim(Cupti::V13_5);
    let mut daemon = Daemon::not_yet_started();
    // Telemetry and a bucket that is down give the daemon every series.
    daemon.environment = Seaweed::new().unwrap().environment();
    daemon
        .environment
        .push(("LD_LIBRARY_PATH", monitor_rig::sim::nvml().unwrap().into()));
    daemon.launch(&["--ship", "s3://fleet"]);
    let _job = scenario(&daemon, &sim, true, &["forever"]);
    let _ranks = crate::collectives::live::start(&daemon, &["0", "1"], "absent");
    let prometheus = Prometheus::scrape(&daemon);
    let has_series = |expression: &str| {
        eventually(expression, || {
            prometheus
                .ask(expression)
                .filter(|series| !series.is_empty())
        });
    };

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(deployed("grafana.json")).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert!(panels.len() > 10);
    for target in panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let variables = [
            ("$host", ".*"),
            ("$workload", ".*"),
            ("$__rate_interval", "1m"),
            ("$__range", "1h"),
        ];
        let mut expression = target["expr"].as_str().unwrap().to_owned();
        for (name, value) in variables {
            expression = expression.replace(name, value);
        }
        has_series(&expression);
    }
    let rules = std::fs::read_to_string(deployed("alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for metric in words.filter(|word| word.starts_with("monitor_")) {
        has_series(metric);
    }
}
