//! Device time as folded stacks, and as inferno's picture of them.

use std::fmt::Write;

use anyhow::{Context, Result};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use monitor_analysis::flame::Flames;
use monitor_core::text::printable;

use crate::format::units::{duration, percent};

/// One line for each path: its frames, and its nanoseconds.
pub fn folded(flames: &Flames) -> String {
    let mut text = String::new();
    for (path, time) in &flames.paths {
        if *time > 0 {
            let names: Vec<_> = path.iter().map(|name| frame(name)).collect();
            let _ = writeln!(text, "{} {time}", names.join(";"));
        }
    }
    text
}

/// Changes a name so that no part of it reads as the folded format's syntax: a separator, a
/// comment, a second count or a colour.
fn frame(name: &str) -> String {
    let mut text = printable(name.trim())
        .replace(';', ":")
        .replace("_[", "_ [")
        .replace("# ", "#\u{a0}");
    if let Some(at) = text
        .rfind(' ')
        .filter(|at| text[at + 1..].starts_with(|c: char| c.is_ascii_digit() || c == '.'))
    {
        text.replace_range(at..=at, "_");
    }
    if text.is_empty() {
        "(unnamed)".to_owned()
    } else {
        text
    }
}

pub fn svg(flames: &Flames) -> Result<Vec<u8>> {
    let mut options = Options::default();
    options.title = "Device time by host stack and kernel".into();
    options.subtitle = Some(summary(flames));
    options.count_name = "ns".into();
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Left;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, folded(flames).lines(), &mut svg)
        .context("cannot draw the flame graph")?;
    Ok(svg)
}

pub fn summary(flames: &Flames) -> String {
    let total = flames
        .paths
        .values()
        .fold(0_i64, |total, time| total.saturating_add(*time));
    let share = |part: i64| percent(part as f64, total as f64);
    let stacks = match (flames.with_stack_ns, flames.cut_short_ns) {
        (0, _) => "without host stacks, which need Python, or --stacks when recording".to_owned(),
        (with, 0) => format!("{} of it with a host stack", share(with)),
        (with, cut) => format!(
            "{} of it with a host stack; for {} that is cut short, as its first frame says",
            share(with),
            share(cut)
        ),
    };
    format!("{} of device time, {stacks}", duration(total))
}
