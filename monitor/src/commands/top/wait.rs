//! The lines under a stalled or waiting process.

use monitor_live::snapshot::{Process, State, Stuck};
use unicode_width::UnicodeWidthStr;

use super::processes::style;
use super::text::{Line, kernel_name, line};
use crate::format::table::{cut_label, elide};
use crate::format::units::{counted, duration};

/// A label is not cut to less than this, whatever else the line has.
const LEAST_LABEL: usize = 12;

/// What a process is stuck in, what it waits in, and what it finished last.
pub fn lines(process: &Process, width: usize) -> Vec<Line> {
    if process.state > State::Waiting {
        return Vec::new();
    }
    let stuck = process
        .stuck
        .as_ref()
        .and_then(|stuck| stuck_in(stuck, width.saturating_sub(4)));
    let texts = stuck
        .map(|text| format!("  ├ {text}"))
        .into_iter()
        .chain([waits_in(process, width)]);
    texts
        .map(|text| line(text, style(process.state).not_bold()))
        .collect()
}

/// Names the stuck kernel in about `width` columns, with as much of its place as fits.
pub fn stuck_in(stuck: &Stuck, width: usize) -> Option<String> {
    let start = if stuck.candidates > 1 {
        "likely stuck in "
    } else {
        "stuck in "
    };
    let label = cut_label(
        stuck.name.as_deref()?,
        width.saturating_sub(start.len()).max(LEAST_LABEL),
    );
    let details = [
        stuck.device.map(|device| format!(" on GPU {device}")),
        stuck
            .range
            .as_deref()
            .map(|range| format!(", in range {}", elide(range, 32))),
        stuck
            .age_ns
            .map(|ns| format!(", launched {} ago", duration(ns))),
        (stuck.candidates > 1).then(|| format!(", of {} candidates", stuck.candidates)),
    ];
    let mut text = format!("{start}{label}");
    for detail in details.into_iter().flatten() {
        if text.width() + detail.width() <= width {
            text += &detail;
        }
    }
    Some(text)
}

fn waits_in(process: &Process, width: usize) -> String {
    let outstanding: u64 = process
        .streams
        .iter()
        .map(|stream| stream.outstanding)
        .sum();
    let launches = format!("{} outstanding", counted(outstanding, "launch", "launches"));
    let waited = process
        .waited_ns
        .map_or(String::new(), |ns| format!(" for {}", duration(ns)));
    let oldest = process
        .streams
        .iter()
        .filter_map(|stream| stream.oldest_outstanding_ns)
        .max();
    // A brief call of another thread is not what the process has been waiting in.
    let call = process
        .open_calls
        .first()
        .filter(|call| call.age_ns >= oldest.unwrap_or(0).min(1_000_000_000));
    let mut text = match call {
        Some(call) if outstanding > 0 && width >= 110 => {
            format!(
                "  └ in {} for {}, {launches}",
                call.api,
                duration(call.age_ns)
            )
        }
        Some(call) => format!("  └ in {} for {}", call.api, duration(call.age_ns)),
        None if outstanding > 0 => format!("  └ {launches}{waited}"),
        None => format!("  └ no progress{waited}"),
    };
    match &process.last_kernel {
        // Others may have finished since, and their records be held back with the stuck one's.
        _ if process
            .stuck
            .as_ref()
            .is_some_and(|stuck| stuck.hides_others && stuck.name.is_some()) => {}
        Some(kernel) => {
            let age = format!(", {} ago", duration(kernel.age_ns));
            text += "; last kernel ";
            let room = width
                .saturating_sub(text.width() + age.width())
                .max(LEAST_LABEL);
            text += &cut_label(kernel_name(kernel.name.as_deref()), room);
            text += &age;
        }
        None => text += "; no kernel was seen to finish",
    }
    text
}
