//! A device is mostly idle, and frequent syncs do not explain it.

use super::starved::{most_starved, syncing_process};
use crate::labels::{cause, device_label};
use crate::report::Report;
use crate::units::{duration, local_time};

pub(super) fn find(report: &Report) -> Option<String> {
    let starved = most_starved(report)?;
    if syncing_process(report).is_some() {
        return None;
    }
    let longest = report
        .gaps
        .iter()
        .find(|gap| !gap.start_up && gap.device == *starved.device);
    let longest = match longest {
        Some(gap) => format!(
            " The longest gap, {} from {}: {}.",
            duration(gap.duration_ns),
            local_time(gap.start_ns),
            cause(gap)
        ),
        None => String::new(),
    };
    Some(format!(
        "Idle: {} had no work for {}, {} of the time that it was in use after start-up.{longest}",
        device_label(report, starved.device),
        duration(starved.idle_ns),
        starved.idle_share(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{assert_says, device, gap, gpu, with_idle_time};
    use crate::findings::{MILLISECOND, SECOND};
    use crate::report::{Cause, Gap};

    #[test]
    fn it_takes_250_ms_and_half_of_the_time() {
        let least = 250 * MILLISECOND;
        assert_says(
            find(&with_idle_time(least, least)),
            "GPU 0 had no work for 250 ms, 50.0% of the time",
        );
        assert_eq!(find(&with_idle_time(1, least - 1)), None);
        assert_eq!(find(&with_idle_time(least + 2, least)), None);
    }

    #[test]
    fn idle_time_in_start_up_does_not_count() {
        let mut report = with_idle_time(SECOND, 10 * SECOND);
        report.devices[0].start_up_idle_ns = 9 * SECOND + 2;
        assert_eq!(find(&report), None);
    }

    #[test]
    fn frequent_syncs_take_its_place() {
        let mut report = with_idle_time(SECOND, SECOND);
        report.processes[0].totals.syncs = 1000;
        assert_eq!(find(&report), None);
    }

    #[test]
    fn the_idlest_device_is_named_with_its_longest_gap_after_start_up() {
        let mut report = with_idle_time(SECOND, 9 * SECOND);
        report.devices.push(device(1, SECOND, 4 * SECOND));
        report.gaps = vec![
            Gap {
                start_up: true,
                ..gap(Cause::ModuleLoad, 5 * SECOND)
            },
            Gap {
                device: gpu(1),
                ..gap(Cause::Copy, 4 * SECOND)
            },
            gap(Cause::NothingSubmitted, 3 * SECOND),
        ];
        assert_says(find(&report), "GPU 0 had no work for 9.00 s");
        assert_says(find(&report), "The longest gap, 3.00 s from");
        assert_says(find(&report), ": nothing submitted.");
    }
}
