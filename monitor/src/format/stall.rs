//! The sentences that say where a process is stuck and why a job hangs, for `top` and `dump`.

use monitor_live::snapshot::{Job, Stuck};
use unicode_width::UnicodeWidthStr;

use super::table::{cut_label, elide};
use super::units::duration;

/// A kernel's label is never cut to fewer columns than this.
pub const MIN_LABEL_WIDTH: usize = 12;

/// Why the job hangs, if it does.
pub fn verdict(job: &Job) -> Option<String> {
    let text = &job.hang.as_ref()?.text;
    Some(match &job.job {
        Some(name) => format!("{text} The job is {}.", elide(name, 60)),
        None => text.clone(),
    })
}

/// Names the stuck kernel in about `width` columns, with as many details as fit.
pub fn stuck_in(stuck: &Stuck, width: usize) -> Option<String> {
    let start = if stuck.candidates > 1 {
        "likely stuck in "
    } else {
        "stuck in "
    };
    let room = width.saturating_sub(start.len()).max(MIN_LABEL_WIDTH);
    let label = cut_label(stuck.name.as_deref()?, room);

    let mut details = Vec::new();
    if let Some(device) = stuck.device {
        details.push(format!(" on GPU {device}"));
    }
    if let Some(range) = &stuck.range {
        details.push(format!(", in range {}", elide(range, 32)));
    }
    if let Some(age_ns) = stuck.age_ns {
        details.push(format!(", launched {} ago", duration(age_ns)));
    }
    if stuck.candidates > 1 {
        details.push(format!(", of {} candidates", stuck.candidates));
    }

    let mut text = format!("{start}{label}");
    for detail in details {
        if text.width() + detail.width() <= width {
            text += &detail;
        }
    }
    Some(text)
}
