//! Writes and reads quantities in the forms that people use.

mod durations;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use self::durations::split_number;
pub use self::durations::{parse_age, parse_duration, parse_retention};

/// Three significant digits and a unit: `1.76 µs`, `66.1 ms`, `2m 05s`.
pub fn duration(ns: i64) -> String {
    match ns / 1_000_000_000 {
        seconds @ 3600.. => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        seconds @ 100.. => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => scaled(ns as f64, &["ns", "µs", "ms", "s"]),
    }
}

/// A Unix time in the local zone, to the millisecond: `2026-12-25 02:47:00.125`.
pub fn local_time(ns: i64) -> String {
    let time = Timestamp::from_nanosecond(ns.into()).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system())
        .strftime("%F %T%.3f")
        .to_string()
}

/// A size in powers of 1000, as link speeds are: `244 MB`.
pub fn bytes(count: f64) -> String {
    scaled(count, &["B", "kB", "MB", "GB", "TB", "PB"])
}

/// The speed of moving that many bytes in that time: `12.5 GB/s`. It is a dash if no time passed.
pub fn rate(moved: f64, ns: i64) -> String {
    if ns <= 0 {
        return "-".to_owned();
    }
    format!("{}/s", bytes(moved * 1e9 / ns as f64))
}

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = match value.abs() {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// A number with commas between the thousands.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// A number with its noun: `1 kernel`, `2,000 kernels`.
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

/// A share in percent. It is never rounded up to 100%, or down to 0%.
pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        share if !share.is_finite() => "-".to_owned(),
        share if share > 0.0 && share < 0.05 => "<0.1%".to_owned(),
        share if part < whole => format!("{:.1}%", share.min(99.9)),
        share => format!("{share:.0}%"),
    }
}

/// Marks a figure as the least that it can be, if rows may be missing from it.
pub fn at_least(figure: String, may_lack_rows: bool) -> String {
    match figure.as_str() {
        _ if !may_lack_rows => figure,
        "<0.1%" => "≥ 0.0%".to_owned(),
        _ => format!("≥ {figure}"),
    }
}

/// Reads `5` or `0.5%`.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    quantity(text, &[("", 1.0), ("%", 1.0)])
        .ok_or_else(|| "expected a percentage such as 5 or 0.5%".to_owned())
}

/// Reads `4096`, `64K`, `16MiB` or `2GB`. A bare letter is a power of 1024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let mut units = vec![(String::new(), 1.0), ("b".to_owned(), 1.0)];
    for (letter, power) in "kmgt".chars().zip(1..) {
        let binary = 1024_f64.powi(power);
        units.extend([
            (format!("{letter}"), binary),
            (format!("{letter}ib"), binary),
            (format!("{letter}b"), 1000_f64.powi(power)),
        ]);
    }
    quantity(text, &units)
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "expected a size such as 64KiB, 16MiB or 2GB".to_owned())
}

fn quantity(text: &str, units: &[(impl AsRef<str>, f64)]) -> Option<f64> {
    let (number, unit) = split_number(text);
    let (_, factor) = units
        .iter()
        .find(|(name, _)| name.as_ref().eq_ignore_ascii_case(unit))?;
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn quantities_are_written_with_three_digits() {
        assert_eq!(
            [999, 1760, 999_700, 66_141_000, 125_000_000_000].map(duration),
            ["999 ns", "1.76 µs", "1.00 ms", "66.1 ms", "2m 05s"]
        );
        assert_eq!(bytes(244_403_360.0), "244 MB");
        assert_eq!([0, 999, 1_000_000].map(count), ["0", "999", "1,000,000"]);
        assert_eq!(
            [0.0, 1.0, 99_999.0, 100_000.0].map(|part| percent(part, 100_000.0)),
            ["0.0%", "<0.1%", "99.9%", "100%"]
        );
    }

    #[test]
    fn quantities_are_read_as_people_type_them() {
        assert_eq!(
            ["1.5m", " 90 S", "90"].map(parse_duration),
            [(); 3].map(|()| Ok(Duration::from_secs(90)))
        );
        assert_eq!(
            ["16MiB", "16m", "2 GB"].map(parse_bytes),
            [Ok(16 << 20), Ok(16 << 20), Ok(2_000_000_000)]
        );
        assert!(
            ["", "0s", "-1s", "1 fortnight", "1,5s"]
                .into_iter()
                .all(|text| parse_duration(text).is_err())
        );
    }
}
