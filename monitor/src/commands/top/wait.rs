//! The lines under a stalled or waiting process.

use monitor_live::snapshot::{Process, State};
use unicode_width::UnicodeWidthStr;

use super::processes::style;
use super::text::{Line, kernel_name, line};
use crate::format::stall::{MIN_LABEL_WIDTH, stuck_in};
use crate::format::table::cut_label;
use crate::format::units::{counted, duration};

/// What a process is stuck in, what it waits in, and what it finished last.
pub fn lines(process: &Process, width: usize) -> Vec<Line> {
    if process.state > State::Waiting {
        return Vec::new();
    }
    let style = style(process.state).not_bold();
    let mut lines = Vec::new();
    if let Some(stuck) = &process.stuck
        && let Some(text) = stuck_in(stuck, width.saturating_sub(4))
    {
        lines.push(line(format!("  ├ {text}"), style));
    }
    lines.push(line(waits_in(process, width), style));
    lines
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
    // Later kernels may have finished, with their records held back behind the stuck one's.
    if let Some(stuck) = &process.stuck
        && stuck.hides_others
        && stuck.name.is_some()
    {
        return text;
    }
    match &process.last_kernel {
        Some(kernel) => {
            let age = format!(", {} ago", duration(kernel.age_ns));
            text += "; last kernel ";
            let room = width
                .saturating_sub(text.width() + age.width())
                .max(MIN_LABEL_WIDTH);
            text += &cut_label(kernel_name(kernel.name.as_deref()), room);
            text += &age;
        }
        None => text += "; no kernel was seen to finish",
    }
    text
}
