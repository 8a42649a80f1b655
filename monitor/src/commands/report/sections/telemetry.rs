//! The tables of what the devices' own sensors and counters showed.

use monitor_analysis::labels::device_label;
use monitor_analysis::report::{Report, Series};
use monitor_core::telemetry::{LINKS, Measure};

use super::{Section, or_dash, section};
use crate::format::units::{bytes, count};

pub fn tiles(report: &Report, top: usize) -> Option<Section> {
    let headings = ["Column>", "Row>", "Module", "Event", "Count>", "Cycles>"];
    section("NPU tiles", headings, &report.aie_events, top, |row| {
        [
            row.tile_column.to_string(),
            row.tile_row.to_string(),
            row.module.clone(),
            row.event.clone(),
            count(row.count as u64),
            count(row.cycles as u64),
        ]
    })
}

pub fn sensors(report: &Report, top: usize) -> Option<Section> {
    let headings = [
        "Device",
        "Utilisation>",
        "Hottest>",
        "Mean power>",
        "Peak>",
        "Lowest clock>",
        "Most memory>",
    ];
    section("Sensors", headings, by_device(report), top, |all| {
        let utilisation = find(all, Measure::Utilization, None);
        let power = find(all, Measure::Power, None);
        let clock = find(all, Measure::Clock, None);
        let memory = find(all, Measure::MemoryUsed, None);
        let hottest = [Measure::Temperature, Measure::HotspotTemperature]
            .into_iter()
            .filter_map(|measure| Some(find(all, measure, None)?.max))
            .reduce(f64::max);
        [
            device_label(report, &all[0].device),
            or_dash(utilisation.map(|series| format!("{:.0}%", series.mean))),
            or_dash(hottest.map(|degrees| format!("{degrees:.0}°C"))),
            or_dash(power.map(|series| format!("{:.0} W", series.mean))),
            or_dash(power.map(|series| format!("{:.0} W", series.max))),
            or_dash(clock.map(|series| format!("{:.0} MHz", series.min))),
            or_dash(memory.map(|series| bytes(series.max))),
        ]
    })
}

/// Lists the links that carried any data.
pub fn links(report: &Report, top: usize) -> Option<Section> {
    let mut rows = Vec::new();
    for all in by_device(report) {
        for (kind, [reading, writing]) in LINKS {
            for read in all.iter().filter(|series| is_of(series, reading)) {
                let written = find(all, writing, read.link);
                if has_moved(read) || written.is_some_and(has_moved) {
                    rows.push((kind, read, written));
                }
            }
        }
    }
    let headings = ["Device", "Link", "Read>", "Peak>", "Written>", "Peak>"];
    section("Links", headings, rows, top, |(kind, read, written)| {
        [
            device_label(report, &read.device),
            format!("{kind} {}", read.link.unwrap_or_default()),
            or_dash(total(read)),
            or_dash(peak(read)),
            or_dash(written.and_then(total)),
            or_dash(written.and_then(peak)),
        ]
    })
}

/// The series of each device.
fn by_device(report: &Report) -> impl Iterator<Item = &[Series]> {
    report.telemetry.chunk_by(|a, b| a.device == b.device)
}

fn find(all: &[Series], measure: Measure, link: Option<i64>) -> Option<&Series> {
    all.iter()
        .find(|series| is_of(series, measure) && series.link == link)
}

fn is_of(series: &Series, measure: Measure) -> bool {
    series.metric == measure.about().name
}

fn has_moved(series: &Series) -> bool {
    series.total > Some(0.0)
}

fn total(series: &Series) -> Option<String> {
    series.total.map(bytes)
}

fn peak(series: &Series) -> Option<String> {
    Some(format!("{}/s", bytes(series.peak_per_second?)))
}
