//! Heat or its hardware slowed a device down in over 1% of its samples.

use super::wording::and_others;
use crate::labels::device_label;
use crate::report::Report;
use crate::units::{count, counted};

pub(super) fn find(report: &Report) -> Option<String> {
    let mut throttled = Vec::new();
    for series in &report.telemetry {
        if let Some(slowed_down) = series.slowed_down
            && slowed_down > series.samples / 100
        {
            throttled.push((series, slowed_down));
        }
    }
    let (series, slowed_down) = throttled.iter().max_by_key(|(_, samples)| *samples)?;
    Some(format!(
        "Throttled: {} was slowed down by heat or by its hardware in {} of {}.{}",
        device_label(report, &series.device),
        count(*slowed_down),
        counted(series.samples, "sample", "samples"),
        and_others(throttled.len(), "more such device", "more such devices"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{assert_says, gpu, healthy};
    use crate::report::Series;

    /// Each device is slowed down in this many of 1,000 samples.
    fn sampled(devices: &[Option<u64>]) -> Report {
        let mut report = healthy();
        for (index, &slowed_down) in (0..).zip(devices) {
            report.telemetry.push(Series {
                device: gpu(index),
                metric: "throttle_reasons",
                link: None,
                unit: "",
                samples: 1000,
                min: 0.0,
                mean: 0.0,
                max: 0.0,
                total: None,
                peak_per_second: None,
                slowed_down,
            });
        }
        report
    }

    #[test]
    fn it_takes_over_one_percent_of_the_samples() {
        assert_says(find(&sampled(&[Some(11)])), "in 11 of 1,000 samples.");
        assert_eq!(find(&sampled(&[Some(10), Some(0), None])), None);
    }

    #[test]
    fn the_worst_device_is_named() {
        let report = sampled(&[Some(20), Some(500), Some(30), Some(1)]);
        assert_says(find(&report), "GPU 1 was slowed down");
        assert_says(find(&report), "There are 2 more such devices.");
    }
}
