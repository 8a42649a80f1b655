//! Reads `metrics`, and summarises each series of device samples.

use std::collections::BTreeMap;

use monitor_core::telemetry::{Measure, SERIALIZED, SLOWED_DOWN};
use monitor_store::read::{Chunk, InOrder, ReadError, Reader, hull};

use super::{DeviceId, Report, Series};
use crate::groups::{Group, Groups};

/// A counter's peak rate is taken over at least this long, since devices update counters in steps.
const PEAK_WINDOW_NS: i64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey {
    vendor: Group,
    device: i64,
    measure: Measure,
    link: Option<i64>,
}

struct SeriesSums {
    series: Series,
    sum: f64,
    last: f64,
    /// When the present window for the peak rate began.
    window_start_ns: i64,
    /// The counter's total at that time.
    window_start_total: f64,
}

impl SeriesSums {
    fn new(device: DeviceId, key: SeriesKey, time: i64, value: f64) -> Self {
        let about = key.measure.about();
        let series = Series {
            device,
            metric: about.name,
            link: key.link,
            unit: about.unit,
            samples: 0,
            min: value,
            mean: value,
            max: value,
            total: about.is_counter.then_some(0.0),
            peak_per_second: None,
            slowed_down: (key.measure == Measure::ThrottleReasons).then_some(0),
        };
        Self {
            series,
            sum: 0.0,
            last: value,
            window_start_ns: time,
            window_start_total: 0.0,
        }
    }

    fn add(&mut self, time: i64, value: f64) {
        let series = &mut self.series;
        series.samples += 1;
        series.min = series.min.min(value);
        series.max = series.max.max(value);
        self.sum += value;
        if let Some(samples) = &mut series.slowed_down {
            *samples += u64::from(value as u64 & SLOWED_DOWN != 0);
        }
        let Some(total) = &mut series.total else {
            return;
        };
        // A counter falls only after a reset. What it counted around the reset is unknown.
        *total += (value - self.last).max(0.0);
        self.last = value;
        let window_ns = time - self.window_start_ns;
        if window_ns >= PEAK_WINDOW_NS {
            let rate = (*total - self.window_start_total) * 1e9 / window_ns as f64;
            series.peak_per_second =
                Some(series.peak_per_second.map_or(rate, |peak| peak.max(rate)));
            self.window_start_ns = time;
            self.window_start_total = *total;
        }
    }
}

/// One host's samples. They are put in order of time, because a counter is summed by differences.
#[derive(Default)]
struct Samples {
    vendors: Groups<()>,
    pending: InOrder<(SeriesKey, f64)>,
    series: BTreeMap<SeriesKey, SeriesSums>,
    span: Option<(i64, i64)>,
    serialized: bool,
}

impl Samples {
    fn push(&mut self, chunk: &Chunk<5, 2>) {
        let [time, device, process, link, value] = &chunk.ints;
        let [vendor, metric] = &chunk.texts;
        let vendor = vendor.map(|name| self.vendors.of(name));
        let measure = metric.map(Measure::named);
        for row in 0..chunk.rows {
            let Some(value) = value.float(row) else {
                continue;
            };
            if metric.get(row) == Some(SERIALIZED) && value > 0.0 {
                self.serialized = true;
            }
            if let Some(time) = time.get(row)
                && let Some(vendor) = vendor.get(row)
                && let Some(device) = device.get(row)
                && let Some(measure) = measure.get(row).flatten()
                && measure != Measure::ProcessMemory
                // A sample with a process is only that process's word.
                && process.get(row).is_none()
            {
                let link = link.get(row);
                let key = SeriesKey {
                    vendor,
                    device,
                    measure,
                    link,
                };
                self.pending.push(time, (key, value));
            }
        }
    }

    fn advance(&mut self, host: &str, horizon: i64) {
        for (time, (key, value)) in self.pending.take_until(horizon) {
            let sums = self.series.entry(key).or_insert_with(|| {
                let device = DeviceId {
                    host: host.to_owned(),
                    vendor: Some(self.vendors.name(key.vendor).to_string()),
                    device: Some(key.device),
                };
                SeriesSums::new(device, key, time, value)
            });
            sums.add(time, value);
            let instant = (time, time);
            self.span = Some(self.span.map_or(instant, |span| hull(span, instant)));
        }
    }
}

pub(super) fn read(reader: &Reader<'_>, host: &str, report: &mut Report) -> Result<(), ReadError> {
    let mut samples = Samples {
        span: report.samples_span,
        ..Samples::default()
    };
    let source = ("metrics", host, &reader.selection);
    let ints = ["time_ns", "device", "process", "link", "value"];
    reader.scan(source, ints, ["vendor", "metric"], |chunk| {
        samples.push(chunk);
        samples.advance(host, chunk.horizon);
        Ok(())
    })?;
    samples.advance(host, i64::MAX);
    report.serialized |= samples.serialized;
    report.samples_span = samples.span;
    for sums in samples.series.into_values() {
        let mean = sums.sum / sums.series.samples as f64;
        report.telemetry.push(Series {
            mean,
            ..sums.series
        });
    }
    Ok(())
}
