//! The report's tables of what the devices said of themselves.

use monitor_analysis::report::{Report, Series};
use monitor_core::telemetry::{LINKS, Measure};

use super::device_label;
use super::sections::{FLEET_ROWS, Section, or_dash, section};
use crate::format::units::{bytes, count};

fn find(all: &[Series], measure: Measure, link: Option<i64>) -> Option<&Series> {
    all.iter()
        .find(|series| series.metric == measure.about().name && series.link == link)
}

pub fn sections(report: &Report, top: usize) -> [Option<Section>; 3] {
    let devices = || report.telemetry.chunk_by(|a, b| a.device == b.device);
    let links = devices().flat_map(|all| {
        LINKS.into_iter().flat_map(move |(name, measures)| {
            let links = all
                .iter()
                .filter(move |series| series.metric == measures[0].about().name);
            links.map(move |first| {
                (
                    name,
                    first,
                    measures.map(|measure| find(all, measure, first.link)),
                )
            })
        })
    });
    let has_moved = |series: &&Series| series.total > Some(0.0);
    let headings = [
        "Device",
        "Utilisation>",
        "Hottest>",
        "Mean power>",
        "Peak>",
        "Lowest clock>",
        "Most memory>",
    ];
    [
        section(
            "NPU tiles",
            ["Column>", "Row>", "Module", "Event", "Count>", "Cycles>"],
            &report.aie_events,
            top.max(FLEET_ROWS),
            |row| {
                [
                    row.tile_column.to_string(),
                    row.tile_row.to_string(),
                    row.module.clone(),
                    row.event.clone(),
                    count(row.count as u64),
                    count(row.cycles as u64),
                ]
            },
        ),
        section("Sensors", headings, devices(), top.max(FLEET_ROWS), |all| {
            let cell = |measure, show: &dyn Fn(&Series) -> String| {
                or_dash(find(all, measure, None).map(show))
            };
            let sensors = [Measure::Temperature, Measure::HotspotTemperature];
            let hottest = sensors
                .into_iter()
                .filter_map(|measure| Some(find(all, measure, None)?.max))
                .reduce(f64::max);
            [
                device_label(report, &all[0].device),
                cell(Measure::Utilization, &|series| {
                    format!("{:.0}%", series.mean)
                }),
                or_dash(hottest.map(|degrees| format!("{degrees:.0}°C"))),
                cell(Measure::Power, &|series| format!("{:.0} W", series.mean)),
                cell(Measure::Power, &|series| format!("{:.0} W", series.max)),
                cell(Measure::Clock, &|series| format!("{:.0} MHz", series.min)),
                cell(Measure::MemoryUsed, &|series| bytes(series.max)),
            ]
        }),
        section(
            "Links",
            ["Device", "Link", "Read>", "Peak>", "Written>", "Peak>"],
            links.filter(|(.., both)| both.iter().flatten().any(has_moved)),
            top.max(FLEET_ROWS),
            |(name, first, [read, write])| {
                let total = |series: Option<&Series>| {
                    or_dash(series.and_then(|series| series.total).map(bytes))
                };
                let peak = |series: Option<&Series>| {
                    or_dash(
                        series
                            .and_then(|series| series.peak_per_second)
                            .map(|rate| format!("{}/s", bytes(rate))),
                    )
                };
                let link = format!("{name} {}", first.link.unwrap_or_default());
                [
                    device_label(report, &first.device),
                    link,
                    total(read),
                    peak(read),
                    total(write),
                    peak(write),
                ]
            },
        ),
    ]
}
