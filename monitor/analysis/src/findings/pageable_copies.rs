//! Copies to or from pageable host memory take over 1% of the devices' busy time. Those in the
//! first quarter of the window are left out, since weights are loaded once, at the start.

use monitor_core::rows::Memory;

use crate::report::Report;
use crate::units::{bytes, counted, duration, percent, rate};

const LEAST_BYTES: f64 = 1e6;

/// The copies of one kind of host memory, in all directions.
#[derive(Default)]
struct Sums {
    count: u64,
    bytes: f64,
    total_ns: i64,
    after_first_quarter_ns: i64,
}

fn sum(report: &Report, memory: Memory) -> Sums {
    let mut sums = Sums::default();
    for copies in &report.copies {
        if copies.host_memory == Some(memory.as_str()) {
            sums.count += copies.count;
            sums.bytes += copies.bytes as f64;
            sums.total_ns += copies.total_ns;
            sums.after_first_quarter_ns += copies.after_first_quarter_ns;
        }
    }
    sums
}

pub(super) fn find(report: &Report) -> Option<String> {
    let pageable = sum(report, Memory::Pageable);
    let busy_ns: i64 = report.devices.iter().map(|device| device.busy_ns).sum();
    if pageable.bytes < LEAST_BYTES || pageable.after_first_quarter_ns <= busy_ns / 100 {
        return None;
    }
    let pinned = sum(report, Memory::Pinned);
    let mut comparison = String::new();
    if pinned.total_ns > 0 {
        comparison = format!(
            " (pinned ones ran at {})",
            rate(pinned.bytes, pinned.total_ns)
        );
    }
    Some(format!(
        "Pageable copies: {} moved {} at {}{comparison} and took {}, {} of the busy time. Pinned \
         memory is faster, and lets copies overlap compute.",
        counted(pageable.count, "copy", "copies"),
        bytes(pageable.bytes),
        rate(pageable.bytes, pageable.total_ns),
        duration(pageable.total_ns),
        percent(pageable.total_ns as f64, busy_ns as f64),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::SECOND;
    use crate::findings::examples::{assert_says, healthy};
    use crate::report::Copies;

    /// 1% of the busy time of [`healthy`].
    const ONE_PERCENT_NS: i64 = SECOND / 10;

    /// Four copies that take a second in all.
    fn copies(memory: Memory, bytes: i64, after_first_quarter_ns: i64) -> Copies {
        Copies {
            direction: None,
            host_memory: Some(memory.as_str()),
            count: 4,
            bytes,
            total_ns: SECOND,
            after_first_quarter_ns,
        }
    }

    fn find_in(copies: Vec<Copies>) -> Option<String> {
        find(&Report {
            copies,
            ..healthy()
        })
    }

    #[test]
    fn it_takes_a_megabyte_and_over_one_percent_after_the_first_quarter() {
        let enough = copies(Memory::Pageable, 1_000_000, ONE_PERCENT_NS + 1);
        assert_says(
            find_in(vec![enough]),
            "4 copies moved 1.00 MB at 1.00 MB/s and took 1.00 s, 10.0% of the busy time.",
        );
        let small = copies(Memory::Pageable, 999_999, SECOND);
        assert_eq!(find_in(vec![small]), None);
        let early = copies(Memory::Pageable, 1_000_000, ONE_PERCENT_NS);
        assert_eq!(find_in(vec![early]), None);
    }

    #[test]
    fn pinned_copies_are_only_compared_with() {
        let pinned = copies(Memory::Pinned, 9_000_000, SECOND);
        assert_eq!(find_in(vec![pinned]), None);
        let pinned = copies(Memory::Pinned, 9_000_000, SECOND);
        let pageable = copies(Memory::Pageable, 1_000_000, SECOND);
        assert_says(
            find_in(vec![pinned, pageable]),
            "(pinned ones ran at 9.00 MB/s)",
        );
    }
}
