//! Points in time as people type and read them. A time without a zone is local.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::format::units;

/// Reads a time or an age, as nanoseconds since the Unix epoch.
pub fn parse(text: &str) -> Result<i64, String> {
    static NOW: std::sync::LazyLock<ZonedDateTime> = std::sync::LazyLock::new(ZonedDateTime::now);
    let moment = parse_at(text, &NOW).ok_or_else(|| {
        "expected an age such as 10m or 1h30m, a local time such as 02:47 or \"2026-12-25 \
         02:47\", or RFC 3339"
            .to_owned()
    })?;
    i64::try_from(moment.as_nanosecond())
        .map_err(|_| "expected a time between the years 1678 and 2262".to_owned())
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let lower = text.to_lowercase();
    let (first, rest) = lower.split_once(' ').unwrap_or((&lower, "00:00"));
    if first == "now" {
        return (lower == first).then(|| now.timestamp());
    }
    if let Some(day) = parse_day(first, now)
        && let Some(time) = parse_clock(rest)
        && !rest.contains(['+', '-', 'z'])
    {
        return local(day.to_datetime(time), now);
    }
    let digits = lower.trim_start_matches('@');
    if let Ok(number) = digits.parse::<f64>() {
        return unix_time(digits, number);
    }
    if let Some(time) = parse_clock(&lower)
        && !lower.contains(['-', '+'])
    {
        return most_recent(time, now);
    }
    let zoned = match lower.strip_suffix(" utc") {
        Some(time) => format!("{time}Z"),
        None => text.replace(" +", "+").replace(" -", "-"),
    };
    if let Ok(timestamp) = zoned.parse() {
        return Some(timestamp);
    }
    if let Ok(time) = text.parse()
        && let Some(timestamp) = local(time, now)
    {
        return Some(timestamp);
    }
    now.timestamp().checked_sub(parse_age(&lower)?).ok()
}

fn local(time: DateTime, now: &ZonedDateTime) -> Option<Timestamp> {
    let zoned = time.to_zoned_datetime(now.time_zone().clone()).ok()?;
    Some(zoned.timestamp())
}

fn parse_day(text: &str, now: &ZonedDateTime) -> Option<Date> {
    match text {
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        _ if text.len() == 10 && text.contains(['-', '/']) => text.replace('/', "-").parse().ok(),
        _ => None,
    }
}

/// Reads a time of day, whose hour may have one digit.
fn parse_clock(text: &str) -> Option<Time> {
    match text.find(':')? {
        1 => format!("0{text}").parse().ok(),
        _ => text.parse().ok(),
    }
}

/// The number of digits gives the unit. A shorter number is refused, as an age that lacks its unit.
fn unix_time(digits: &str, number: f64) -> Option<Timestamp> {
    match digits.split('.').next()?.len() {
        10 => Timestamp::from_microsecond((number * 1e6).round() as i64).ok(),
        13 => Timestamp::from_millisecond(digits.parse().ok()?).ok(),
        19 => Timestamp::from_nanosecond(digits.parse().ok()?).ok(),
        _ => None,
    }
}

/// That time of day today, or yesterday if today's is still to come.
fn most_recent(time: Time, now: &ZonedDateTime) -> Option<Timestamp> {
    let today = local(now.date().to_datetime(time), now)?;
    if today <= now.timestamp() {
        return Some(today);
    }
    local(now.date().yesterday().ok()?.to_datetime(time), now)
}

/// Reads `10m`, `-10m`, `now-10m` or `10 minutes ago`.
fn parse_age(text: &str) -> Option<Duration> {
    let text = text
        .trim_start_matches("now")
        .trim_start_matches([' ', '-'])
        .trim_end_matches("ago");
    units::parse_age(text)
}

fn format(ns: i64, pattern: &str) -> String {
    let moment = Timestamp::from_nanosecond(ns.into()).unwrap_or_default();
    moment
        .to_zoned_datetime(TimeZone::system())
        .strftime(pattern)
        .to_string()
}

/// To the millisecond, in a form that [`parse`] takes.
pub fn show(ns: i64) -> String {
    super::units::local_time(ns)
}

/// To the second, without the date.
pub fn time_of_day(ns: i64) -> String {
    format(ns, "%T")
}

/// Like [`show`], with the zone's offset.
pub fn show_zoned(ns: i64) -> String {
    format(ns, "%F %T%.3f%:z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_as_people_type_them() {
        let now = "2026-12-25T08:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(1)));
        for (utc, spellings) in [
            (
                "2026-12-25T07:50:00Z",
                &[
                    "10m",
                    "-10m",
                    "10 min ago",
                    "10 minutes ago",
                    "now-10m",
                    " 600S ",
                ][..],
            ),
            ("2026-12-25T06:30:00Z", &["1h30m", "1.5h"]),
            ("2026-12-18T08:00:00Z", &["7d", "1 week ago", "1w"]),
            ("2026-12-25T08:00:00Z", &["now"]),
            (
                "2026-12-25T01:47:00Z",
                &[
                    "2026-12-25 02:47",
                    "2026-12-25T02:47:00",
                    "2026/12/25  2:47",
                    "02:47",
                    "2:47:00",
                    "today 02:47",
                    "2026-12-25T01:47:00Z",
                    "2026-12-25 01:47Z",
                    "2026-12-25 01:47 UTC",
                    "2026-12-24 20:47:00 -05:00",
                    "2026-12-25 03:47:00.000+02:00",
                    "1798163220",
                    "@1798163220.0",
                    "1798163220000",
                    "1798163220000000000",
                ],
            ),
            ("2026-12-24T22:10:00Z", &["23:10", "Yesterday 23:10"]),
            ("2026-12-24T23:00:00Z", &["2026-12-25", "today"]),
        ] {
            for text in spellings {
                assert_eq!(parse_at(text, &now), utc.parse().ok(), "{text}");
            }
        }
        for text in [
            "",
            "10",
            "soon",
            "2026-13-01",
            "25:00",
            "12/25/2026",
            "now 02:47",
            "2026-12-25 25:00",
        ] {
            assert_eq!(parse_at(text, &now), None, "{text}");
        }
    }
}
