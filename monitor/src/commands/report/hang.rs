//! The finding `hang`.

use std::fmt::Write;

use monitor_analysis::report::{Report, Stall, Wait};

use super::findings::{SECOND, and_others};
use super::{device_label, name, process_label, sections};
use crate::format::time_format;
use crate::format::units::{counted, duration};

/// Ranks may reach their first collectives this far apart.
const START_UP_SKEW: i64 = 60 * SECOND;

pub fn finding(report: &Report) -> Option<String> {
    let stalls: Vec<_> = report
        .stalls
        .iter()
        .filter(|stall| !is_start_up(report, stall))
        .collect();
    match (stalls.first(), open_wait(report)) {
        (Some(stall), wait) if !stall.has_recovered() || wait.is_none() => {
            Some(describe(report, stall) + &and_others(stalls.len(), "more stall", "more stalls"))
        }
        (_, wait) => wait,
    }
}

fn is_start_up(report: &Report, stall: &Stall) -> bool {
    stall.has_recovered()
        && stall.is_in_collective()
        && stall.duration_ns < START_UP_SKEW
        && report.is_starting_up(stall.process, stall.start_ns)
}

fn describe(report: &Report, stall: &Stall) -> String {
    let mut text = format!(
        "Hang: {} made no progress for {} from {}",
        process_label(report, stall.process),
        duration(stall.duration_ns),
        time_format::show(stall.start_ns)
    );
    if let Some(kernel) = &stall.kernel {
        let doubt = if stall.candidates > Some(1) {
            "most likely "
        } else {
            ""
        };
        let _ = write!(text, ", {doubt}stuck in {}", name(kernel));
    }
    if stall.device.device.is_some() {
        let _ = write!(text, " on {}", device_label(report, &stall.device));
    }
    if let Some(range) = &stall.range {
        let _ = write!(text, ", launched in range {}", name(range));
    }
    let _ = match stall.api.as_ref().zip(stall.call_start_ns) {
        Some((api, start_ns)) => write!(
            text,
            ". It had entered {api} at {}.",
            time_format::show(start_ns)
        ),
        None => {
            write!(
                text,
                ". It had {} outstanding.",
                counted(stall.outstanding as u64, "launch", "launches")
            )
        }
    };
    let ended = report
        .process(stall.process)
        .filter(|process| process.signal.or(process.exit_code).is_some());
    let _ = match ended {
        _ if stall.has_recovered() => write!(text, " The work then went on."),
        Some(process) => write!(text, " It then ended with {}.", sections::ending(process)),
        None => write!(text, " It was not seen to go on."),
    };
    text
}

/// A call that never returned. It is all that a store without `stalls` shows of a hang.
fn open_wait(report: &Report) -> Option<String> {
    let is_hang = |wait: &&Wait| match wait.returned {
        // A deep queue that moved until the end of the window was no hang.
        _ if wait
            .work_ended_ns
            .is_some_and(|end| end > wait.start_ns + wait.open_ns - SECOND) =>
        {
            false
        }
        Some(returned) => !returned && wait.open_ns >= 2 * SECOND,
        None => wait.open_ns >= 60 * SECOND,
    };
    let open: Vec<_> = report.waits.iter().filter(is_hang).collect();
    let wait = open.first()?;
    let last_work = wait
        .last_work
        .as_deref()
        .map(|work| format!(" Its last finished work was {}.", name(work)));
    Some(format!(
        "Hang: {} entered {} at {} and was still in it {} later.{}{}",
        process_label(report, wait.process),
        wait.api.as_deref().unwrap_or("a call"),
        time_format::show(wait.start_ns),
        duration(wait.open_ns),
        last_work.unwrap_or_default(),
        and_others(open.len(), "more open wait", "more open waits"),
    ))
}
