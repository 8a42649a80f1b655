//! Gathers the series of one scrape, and has prometheus-client write them in the text format.

use std::fmt;

use monitor_core::text::printable;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, MetricEncoder, NoLabelSet,
    prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

const MAX_LABEL_CHARS: usize = 128;

/// A row in a table of metrics: one value for each `T`, or none if it is unknown.
pub struct Metric<T> {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> Option<f64>,
}

/// A row for a value that only rises. Its name ends in `_total`.
pub const fn counter<T>(
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> Option<f64>,
) -> Metric<T> {
    Metric {
        kind: MetricType::Counter,
        name,
        help,
        value,
    }
}

/// A row for a value that rises and falls.
pub const fn gauge<T>(
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> Option<f64>,
) -> Metric<T> {
    Metric {
        kind: MetricType::Gauge,
        name,
        help,
        value,
    }
}

pub fn seconds(ns: i64) -> f64 {
    ns as f64 / 1e9
}

/// The labels of one series. A value may come from a watched process, so it is cut short and its
/// control characters are spelt out. The encoder then escapes quotes and backslashes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Vec<(&'static str, String)>);

impl Labels {
    pub fn with(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        let cut: String = value.to_string().chars().take(MAX_LABEL_CHARS).collect();
        self.0.push((name, printable(&cut).into_owned()));
        self
    }

    pub fn with_optional(self, name: &'static str, value: Option<impl fmt::Display>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }
}

/// One metric with all its series.
#[derive(Debug)]
pub struct Family {
    kind: MetricType,
    name: String,
    help: String,
    series: Vec<(Labels, f64)>,
}

impl Family {
    pub fn push(&mut self, labels: Labels, value: f64) {
        self.series.push((labels, value));
    }
}

/// The metrics of one scrape, in the order in which they were added. Names lack `monitor_`.
#[derive(Debug, Default)]
pub struct Page(Vec<Family>);

impl Page {
    /// Adds a metric that has no series yet.
    pub fn family(&mut self, kind: MetricType, name: &str, help: &str) -> &mut Family {
        // The encoder puts the suffix back.
        let name = match kind {
            MetricType::Counter => name.trim_end_matches("_total"),
            _ => name,
        };
        self.0.push_mut(Family {
            kind,
            name: name.to_owned(),
            help: help.to_owned(),
            series: Vec::new(),
        })
    }

    /// Adds each of the metrics, with a series for each subject that has a value.
    pub fn table<T>(&mut self, metrics: &[Metric<T>], subjects: &[(Labels, &T)]) {
        for metric in metrics {
            let family = self.family(metric.kind, metric.name, metric.help);
            for (labels, subject) in subjects {
                if let Some(value) = (metric.value)(subject) {
                    family.push(labels.clone(), value);
                }
            }
        }
    }

    pub fn into_text(self) -> String {
        let mut registry = Registry::with_prefix("monitor");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        // Writing to a `String` cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for family in &self.0 {
            let mut metric =
                encoder.encode_descriptor(&family.name, &family.help, None, family.kind)?;
            for (labels, value) in &family.series {
                let series = metric.encode_family(&labels.0)?;
                // A whole number is written as `1`, and not as `1.0`.
                if value.fract() == 0.0 && (0.0..u64::MAX as f64).contains(value) {
                    encode_value(series, family.kind, &(*value as u64))?;
                } else {
                    encode_value(series, family.kind, value)?;
                }
            }
        }
        Ok(())
    }
}

fn encode_value<V>(mut series: MetricEncoder<'_>, kind: MetricType, value: &V) -> fmt::Result
where
    V: EncodeCounterValue + EncodeGaugeValue,
{
    match kind {
        MetricType::Counter => series.encode_counter::<NoLabelSet, V, u64>(value, None),
        _ => series.encode_gauge(value),
    }
}
