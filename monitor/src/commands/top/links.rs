//! The view of the links: a row for each device's PCIe link, and for each of its XGMI links or
//! NVLinks.

use monitor_core::telemetry::{LINKS, Measure};
use monitor_live::snapshot::{Device, Sample};

use super::grid::{self, Column, Fit};
use super::text::{ALARM, FAINT, Line, PLAIN, known, line, unknown, wrap};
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
    let mut rows = Vec::new();
    for device in devices {
        if let Some(row) = pcie(device) {
            rows.push(row);
        }
        rows.extend(fabric(device));
    }
    if rows.is_empty() {
        return wrap(
            "No link is sampled. That takes NVML or amdgpu, and pcie, xgmi or nvlink in the \
             daemon's --metrics.",
            FAINT,
            width,
            3,
        );
    }
    let mut columns = Vec::new();
    for (index, (heading, fit, least, spare)) in HEADINGS.into_iter().enumerate() {
        let cells = rows.iter().map(|row| row[index].clone());
        columns.push(Column::new(heading, fit, least, spare, cells));
    }
    grid::lines(columns, width)
}

fn rate(per_second: Option<f64>) -> Line {
    known(per_second.map(|rate| format!("{}/s", bytes(rate))))
}

/// Such as `32 GT/s x16`, or the part of it that is known.
fn speed(device: &Device, speed: Measure, lanes: Measure) -> Option<String> {
    let unit = speed.about().unit;
    match (device.value(speed), device.value(lanes)) {
        (Some(speed), Some(lanes)) => Some(format!("{speed} {unit} x{lanes}")),
        (Some(speed), None) => Some(format!("{speed} {unit}")),
        (None, Some(lanes)) => Some(format!("x{lanes}")),
        (None, None) => None,
    }
}

fn pcie(device: &Device) -> Option<[Line; 8]> {
    let speed = speed(device, Measure::PcieSpeed, Measure::PcieWidth)?;
    let mut notes = Vec::new();
    if let Some(raw) = device.value(Measure::PcieBandwidth) {
        notes.push(format!("bandwidth {raw} (raw)"));
    }
    if let Some(replays) = device.value(Measure::PcieReplays)
        && replays > 0.0
    {
        notes.push(format!("{replays} replays"));
    }
    Some([
        line(device.device.to_string(), PLAIN),
        line("PCIe", PLAIN),
        line(speed, PLAIN),
        rate(device.value(Measure::PcieReadRate)),
        rate(device.value(Measure::PcieWriteRate)),
        unknown(),
        unknown(),
        line(notes.join(", "), PLAIN),
    ])
}

/// A row for each of the device's XGMI links and NVLinks.
fn fabric(device: &Device) -> Vec<[Line; 8]> {
    let mut rows = Vec::new();
    for (name, [reads, writes]) in LINKS {
        for sample in &device.samples {
            if sample.metric != reads.about().name {
                continue;
            }
            let link = sample.link;
            let read = device.sample(reads, link);
            let write = device.sample(writes, link);
            let is_down = device
                .sample(Measure::XgmiUp, link)
                .is_some_and(|up| up.value == 0.0);
            rows.push([
                line(device.device.to_string(), PLAIN),
                line(format!("{name} {}", link.unwrap_or_default()), PLAIN),
                known(speed(device, Measure::XgmiSpeed, Measure::XgmiWidth)),
                rate(read.and_then(|sample| sample.per_second)),
                rate(write.and_then(|sample| sample.per_second)),
                total(read),
                total(write),
                line(if is_down { "DOWN" } else { "" }, ALARM),
            ]);
        }
    }
    rows
}

fn total(sample: Option<&Sample>) -> Line {
    known(sample.map(|sample| bytes(sample.value)))
}
