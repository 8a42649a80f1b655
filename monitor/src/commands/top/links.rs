//! The view of the links: a row for each device's PCIe link, and for each of its XGMI links or NVLinks.

use monitor_core::telemetry::{LINKS, Measure};
use monitor_live::snapshot::{Device, Sample};

use super::grid::{self, Column, Fit};
use super::text::{ALARM, FAINT, Line, PLAIN, known, line, wrap};
use crate::format::units::bytes;

const HEADINGS: [(&str, Fit, usize, u8); 8] = [
    ("GPU", Fit::Right, 0, 0),
    ("Link", Fit::Left, 0, 0),
    ("Speed", Fit::Right, 0, 1),
    ("Read", Fit::Right, 9, 0),
    ("Write", Fit::Right, 9, 0),
    ("Read in all", Fit::Right, 0, 3),
    ("Written", Fit::Right, 0, 2),
    ("Notes", Fit::Elide, 4, 0),
];

pub fn lines(devices: &[Device], width: usize) -> Vec<Line> {
    let rows: Vec<_> = devices
        .iter()
        .flat_map(|device| pcie(device).into_iter().chain(fabric(device)))
        .collect();
    if rows.is_empty() {
        return wrap(
            "No link is sampled. That takes NVML or amdgpu, and pcie, xgmi or nvlink in the daemon's --metrics.",
            FAINT,
            width,
            3,
        );
    }
    let column = |(index, (heading, fit, least, spare))| {
        Column::new(
            heading,
            fit,
            least,
            spare,
            rows.iter().map(|row: &[Line; 8]| Line::clone(&row[index])),
        )
    };
    grid::lines(
        HEADINGS.into_iter().enumerate().map(column).collect(),
        width,
    )
}

fn rate(per_second: Option<f64>) -> Line {
    known(per_second.map(|rate| format!("{}/s", bytes(rate))))
}

fn speed(device: &Device, speed: Measure, lanes: Measure) -> Option<String> {
    let parts = [
        device
            .value(speed)
            .map(|value| format!("{value} {}", speed.about().unit)),
        device.value(lanes).map(|lanes| format!("x{lanes}")),
    ];
    parts
        .into_iter()
        .flatten()
        .reduce(|speed, lanes| format!("{speed} {lanes}"))
}

fn pcie(device: &Device) -> Option<[Line; 8]> {
    let [read, write] =
        [Measure::PcieReadRate, Measure::PcieWriteRate].map(|measure| rate(device.value(measure)));
    let notes = [
        device
            .value(Measure::PcieBandwidth)
            .map(|raw| format!("bandwidth {raw} (raw)")),
        device
            .value(Measure::PcieReplays)
            .filter(|replays| *replays > 0.0)
            .map(|replays| format!("{replays} replays")),
    ];
    let notes = line(
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        PLAIN,
    );
    let speed = line(
        speed(device, Measure::PcieSpeed, Measure::PcieWidth)?,
        PLAIN,
    );
    Some([
        line(device.device.to_string(), PLAIN),
        line("PCIe", PLAIN),
        speed,
        read,
        write,
        known(None::<&str>),
        known(None::<&str>),
        notes,
    ])
}

fn fabric(device: &Device) -> impl Iterator<Item = [Line; 8]> {
    LINKS.into_iter().flat_map(move |(name, measures)| {
        device
            .samples
            .iter()
            .filter(move |sample| sample.metric == measures[0].about().name)
            .map(move |first| {
                let [read, write] = measures.map(|measure| device.sample(measure, first.link));
                let total =
                    |sample: Option<&Sample>| known(sample.map(|sample| bytes(sample.value)));
                let is_down = device
                    .sample(Measure::XgmiUp, first.link)
                    .is_some_and(|up| up.value == 0.0);
                [
                    line(device.device.to_string(), PLAIN),
                    line(format!("{name} {}", first.link.unwrap_or_default()), PLAIN),
                    known(speed(device, Measure::XgmiSpeed, Measure::XgmiWidth)),
                    rate(read.and_then(|sample| sample.per_second)),
                    rate(write.and_then(|sample| sample.per_second)),
                    total(read),
                    total(write),
                    line(if is_down { "DOWN" } else { "" }, ALARM),
                ]
            })
    })
}
