//! Reads lengths of time as people type them. The units and their spellings are those of jiff.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// A twelfth of 365.25 days, as systemd has it.
const MONTH: Duration = Duration::from_mins(43_830);
/// About 136 years. Anything shorter can be added to a time in nanoseconds.
const TOO_LONG: Duration = Duration::from_secs(1 << 32);
/// A retention with no unit is believed to be in seconds from this number on.
const LEAST_BARE_RETENTION: f64 = 600.0;

/// Reads a time above zero, such as `500ms`, `90 min`, `1h30m`, `1.5d` or `2 weeks`. A bare number
/// is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if has_comma_in_number(text) {
        return Err(
            "a comma in a number is ambiguous; write 1.5h for a fraction, or 1500h".to_owned(),
        );
    }
    match parse_age(text) {
        Some(duration) if duration.is_zero() => Err("expected a time above zero".to_owned()),
        Some(duration) if duration >= TOO_LONG => {
            Err("expected a time of at most 136 years".to_owned())
        }
        Some(duration) => Ok(duration),
        None => Err("expected a time such as 500ms, 10s, 1h30m, 7d or 2 weeks".to_owned()),
    }
}

/// Like [`parse_duration`], for the age at which data is deleted. It refuses the spellings that may
/// have been meant as a much longer time.
pub fn parse_retention(text: &str) -> Result<Duration, String> {
    if parse_age(text) == Some(Duration::ZERO) {
        return Err(
            "a retention of zero would delete everything; to keep data for good, write 100y"
                .to_owned(),
        );
    }
    if let (number, "") = split_number(text)
        && number.parse().is_ok_and(|n: f64| n < LEAST_BARE_RETENTION)
    {
        return Err(format!(
            "{number} is ambiguous without a unit; write \"{number}d\" for days, \"{number}h\" for \
             hours, \"{number}min\" for minutes or \"{number}s\" for seconds"
        ));
    }
    if let Some(number) = number_before_capital_m(text) {
        return Err(format!(
            "{number}M is ambiguous; write \"{number}mo\" for months or \"{number}min\" for minutes"
        ));
    }
    parse_duration(text)
}

/// Reads any time that is not negative, in upper or lower case.
pub fn parse_age(text: &str) -> Option<Duration> {
    let words: Vec<_> = text.split_whitespace().collect();
    let text = words.join(" ").to_lowercase();
    let (number, unit) = split_number(&text);
    if !unit.chars().all(char::is_alphabetic) {
        return length_of(&text);
    }
    // jiff takes no fraction of a day or more, so it is asked for the length of one unit.
    let unit = match unit {
        "" => Duration::from_secs(1),
        unit => length_of(&format!("1{unit}"))?,
    };
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit.as_secs_f64()).ok()
}

fn length_of(text: &str) -> Option<Duration> {
    let span: Span = text.parse().ok()?;
    let months = i32::from(span.get_years()) * 12 + span.get_months();
    let rest = span
        .years(0)
        .months(0)
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()?;
    Some(MONTH * u32::try_from(months).ok()? + Duration::try_from(rest).ok()?)
}

fn is_part_of_number(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// The number that `text` starts with, and what follows it.
pub(super) fn split_number(text: &str) -> (&str, &str) {
    let text = text.trim();
    let end = text.find(|c| !is_part_of_number(c));
    let (number, rest) = text.split_at(end.unwrap_or(text.len()));
    (number, rest.trim_start())
}

/// jiff would read `1,000h` as one hour.
fn has_comma_in_number(text: &str) -> bool {
    text.as_bytes()
        .windows(2)
        .any(|pair| pair[0].is_ascii_digit() && pair[1] == b',')
}

/// The `3` of `3M` or `1h 3 M`, but not of `3MIN`.
fn number_before_capital_m(text: &str) -> Option<&str> {
    for (at, _) in text.match_indices('M') {
        let number = text[..at]
            .trim_end()
            .rsplit(|c| !is_part_of_number(c))
            .next()?;
        if !number.is_empty() && !text[at + 1..].starts_with(char::is_alphabetic) {
            return Some(number);
        }
    }
    None
}
