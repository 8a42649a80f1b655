//! The pass over `metrics`.

use std::collections::BTreeMap;

use monitor_core::telemetry::{Measure, SERIALIZED, SLOWED_DOWN};

use super::{DeviceId, Report, Series};
use crate::analysis::groups::Groups;
use crate::read::{InOrder, ReadError, Reader, hull};

/// A counter's peak is taken over at least this long, since devices update theirs in steps.
const PEAK_WINDOW_NS: i64 = 100_000_000;

struct Sums {
    series: Series,
    sum: f64,
    last: f64,
    /// When the present window for the peak began, and the total then.
    anchor: (i64, f64),
}

impl Sums {
    fn new(
        device: DeviceId,
        measure: Measure,
        link: Option<i64>,
        (time, value): (i64, f64),
    ) -> Self {
        let about = measure.about();
        let (total, slowed_down) = (
            about.is_counter.then_some(0.0),
            (measure == Measure::ThrottleReasons).then_some(0),
        );
        let series = Series {
            device,
            metric: about.name,
            link,
            unit: about.unit,
            samples: 0,
            min: value,
            mean: value,
            max: value,
            total,
            peak_per_second: None,
            slowed_down,
        };
        Self {
            series,
            sum: 0.0,
            last: value,
            anchor: (time, 0.0),
        }
    }

    fn add(&mut self, time: i64, value: f64) {
        let series = &mut self.series;
        (series.samples, series.min, series.max) = (
            series.samples + 1,
            series.min.min(value),
            series.max.max(value),
        );
        self.sum += value;
        series.slowed_down = series
            .slowed_down
            .map(|count| count + u64::from(value as u64 & SLOWED_DOWN != 0));
        if let Some(total) = &mut series.total {
            // It falls only where a new monitor took over after a reset, and what lies between is unknown.
            *total += (value - std::mem::replace(&mut self.last, value)).max(0.0);
            if time - self.anchor.0 >= PEAK_WINDOW_NS {
                let rate = (*total - self.anchor.1) * 1e9 / (time - self.anchor.0) as f64;
                (series.peak_per_second, self.anchor) = (
                    Some(series.peak_per_second.map_or(rate, |peak| peak.max(rate))),
                    (time, *total),
                );
            }
        }
    }
}

pub(super) fn read(reader: &Reader<'_>, host: &str, report: &mut Report) -> Result<(), ReadError> {
    let (mut vendors, mut pending, mut all, mut span) = (
        Groups::<()>::default(),
        InOrder::default(),
        BTreeMap::new(),
        None,
    );
    let mut advance = |pending: &mut InOrder<_>, vendors: &Groups<()>, horizon| {
        for (time, (key, value)) in pending.take_until(horizon) {
            let (vendor, device, measure, link) = key;
            let id = || DeviceId {
                host: host.to_owned(),
                vendor: Some(vendors.name(vendor).to_string()),
                device: Some(device),
            };
            all.entry(key)
                .or_insert_with(|| Sums::new(id(), measure, link, (time, value)))
                .add(time, value);
            span = Some(span.map_or((time, time), |span| hull(span, (time, time))));
        }
    };
    reader.scan(
        ("metrics", host, &reader.selection),
        ["time_ns", "device", "link", "value"],
        ["vendor", "metric"],
        |chunk| {
            let ([time, device, link, value], [vendor, metric]) = (&chunk.ints, &chunk.texts);
            report.serialized |= (0..chunk.rows)
                .any(|row| metric.get(row) == Some(SERIALIZED) && value.float(row) > Some(0.0));
            let (vendor, measure) = (
                vendor.map(|name| vendors.of(name)),
                metric.map(|name| {
                    Measure::named(name).filter(|measure| *measure != Measure::ProcessMemory)
                }),
            );
            let sample = |row| {
                Some((
                    time.get(row)?,
                    (
                        (
                            vendor.get(row)?,
                            device.get(row)?,
                            measure.get(row)??,
                            link.get(row),
                        ),
                        value.float(row)?,
                    ),
                ))
            };
            (0..chunk.rows)
                .filter_map(sample)
                .for_each(|(time, sample)| pending.push(time, sample));
            advance(&mut pending, &vendors, chunk.horizon);
            Ok(())
        },
    )?;
    advance(&mut pending, &vendors, i64::MAX);
    report.samples_span = span.into_iter().chain(report.samples_span).reduce(hull);
    report
        .telemetry
        .extend(all.into_values().map(|sums| Series {
            mean: sums.sum / sums.series.samples as f64,
            ..sums.series
        }));
    Ok(())
}
