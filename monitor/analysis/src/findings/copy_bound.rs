//! A device spends most of its busy time on copies that no compute hides, and not only at the start.

use super::MILLISECOND;
use crate::labels::device_label;
use crate::report::{Device, Report};
use crate::units::{bytes, duration, percent};

const LEAST_NS: i64 = 100 * MILLISECOND;

fn exposed_ns(device: &Device) -> i64 {
    device.copy_ns - device.copy_overlap_ns
}

pub(super) fn find(report: &Report) -> Option<String> {
    // A program that only copies is meant to.
    let is_bound =
        |it: &&Device| it.compute_ns > 0 && exposed_ns(it) >= LEAST_NS.max(it.busy_ns / 2);
    let device = report
        .devices
        .iter()
        .filter(is_bound)
        .max_by_key(|it| exposed_ns(it))?;
    let most = report.copies.iter().max_by_key(|it| it.total_ns)?;
    if most.after_first_quarter_ns < most.total_ns / 2 {
        return None;
    }
    let hidden = match device.copy_overlap_ns {
        0 => "none".to_owned(),
        ns => percent(ns as f64, device.copy_ns as f64),
    };
    Some(format!(
        "Copy-bound: copies took {} on {}, which is {} of its busy time, and {hidden} of that ran under \
         compute. The most went to moving {} {}.",
        duration(device.copy_ns),
        device_label(report, &device.id),
        percent(device.copy_ns as f64, device.busy_ns as f64),
        bytes(most.bytes as f64),
        most.direction
            .as_deref()
            .unwrap_or("in an unknown direction"),
    ))
}
