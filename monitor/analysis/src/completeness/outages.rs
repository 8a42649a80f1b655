//! Finds where `losses`, and the marks of monitors that were killed, leave holes.

use monitor_store::read::{ReadError, Selection};
use monitor_wire::loss::{Reason, Stage};

use super::holes::Span;
use super::{HostCheck, Kind, MINUTE_NS, NOTICE_NS, may_hide_work};

/// A loss that may include device work.
#[derive(Clone, Copy)]
struct Event {
    time_ns: i64,
    process: Option<i64>,
    /// None for a reason of another release, and for a monitor that was killed.
    reason: Option<Reason>,
    /// What to call it, if its count does not say enough.
    kind: Option<Kind>,
}

impl Event {
    /// About when the lost work ran.
    fn near(self) -> Span {
        let (before_ns, after_ns) = match self.reason {
            Some(Reason::UnreportedAtExit | Reason::UnreportedAtStop | Reason::Paused) => (1, 0),
            // Failures to write are summed by the minute, under the time of the first.
            Some(Reason::WriteFailedActivity) => (NOTICE_NS, MINUTE_NS),
            _ if self.kind == Some(Kind::CutShort) => (0, 0),
            _ => (NOTICE_NS, 0),
        };
        (
            self.time_ns.saturating_sub(before_ns),
            self.time_ns.saturating_add(after_ns),
        )
    }

    /// Whether it begins a time in which nothing is stored.
    fn begins_outage(self) -> bool {
        self.kind.is_some() || self.reason == Some(Reason::WriteFailedActivity)
    }

    /// Whether it is noticed only at the end of a time in which nothing was stored.
    fn ends_outage(self) -> bool {
        self.reason.is_some_and(|reason| match reason {
            Reason::Paused | Reason::WriteFailedOther | Reason::WriterBehindCupti => false,
            Reason::DisconnectedActivity => true,
            _ => matches!(reason.stage(), Stage::Monitor | Stage::Store),
        })
    }
}

pub(super) fn check(check: &mut HostCheck<'_>) -> Result<(), ReadError> {
    let selection = &check.reader.selection;
    let mut last_before = None;
    let mut first_after = None;
    for event in events(check)? {
        if let Some(since) = selection.since.filter(|since| event.time_ns < *since) {
            if event.begins_outage() && check.is_alive(event.process, (event.time_ns, since)) {
                last_before = Some((event, (event.time_ns, since)));
            }
        } else if let Some(until) = selection.until.filter(|until| event.time_ns >= *until) {
            if event.ends_outage() && check.is_alive(event.process, (until, until)) {
                first_after.get_or_insert((event, (until, event.near().0)));
            }
        } else {
            check.add_hole(event.process, event.near());
            if let Some(kind) = event.kind {
                check.note(kind, (event.time_ns, event.time_ns), 0);
            }
        }
    }
    if let Some((event, _)) = last_before
        && event.kind == Some(Kind::CutShort)
        && is_of_later_processes(check, event.time_ns)?
    {
        last_before = None;
    }
    // An outage reaches into the window unless there is work between the two.
    for (event, between) in [last_before, first_after].into_iter().flatten() {
        if !has_work(check, event.process, between)? {
            let (first, last) = event.near();
            check.add_hole(event.process, (first.min(between.0), last.max(between.1)));
            let kind = event.kind.unwrap_or(Kind::Outage);
            check.note(kind, (event.time_ns, event.time_ns), 0);
        }
    }
    Ok(())
}

/// Whether the window has work, and all of it is of processes that started after a time. Those of a
/// recording that was cut short have no end, but are no reason to doubt a later one.
fn is_of_later_processes(check: &HostCheck<'_>, time_ns: i64) -> Result<bool, ReadError> {
    let selection = &check.reader.selection;
    let window = (
        selection.since.unwrap_or(i64::MIN),
        selection.until.unwrap_or(i64::MAX),
    );
    for &process in check.devices.keys() {
        if check.life_of(process).0 <= time_ns && has_work(check, Some(process), window)? {
            return Ok(false);
        }
    }
    has_work(check, None, window)
}

/// The events of the dates that are read, in the window or not, in order of time.
fn events(check: &HostCheck<'_>) -> Result<Vec<Event>, ReadError> {
    let reader = check.reader;
    let at_any_time = Selection {
        processes: reader.selection.processes.clone(),
        ..Selection::default()
    };
    let mut events = Vec::new();
    let source = ("losses", check.host, &at_any_time);
    reader.scan(
        source,
        ["time_ns", "process"],
        ["stage", "reason"],
        |chunk| {
            for row in 0..chunk.rows {
                let [time_ns, process] = chunk.ints.each_ref().map(|column| column.get(row));
                let [stage, text] = chunk.texts.each_ref().map(|column| column.get(row));
                let reason = Reason::parse(stage.unwrap_or_default(), text.unwrap_or_default());
                // Rows that were never shipped are far older than their loss.
                if let Some(time_ns) = time_ns
                    && may_hide_work(stage, text)
                    && stage != Some(Stage::Ship.text())
                {
                    events.push(Event {
                        time_ns,
                        process,
                        reason,
                        kind: (reason == Some(Reason::Paused)).then_some(Kind::Paused),
                    });
                }
            }
            Ok(())
        },
    )?;
    for recording in check.recordings().filter(|recording| !recording.is_live) {
        let time_ns = recording.flushed_ns;
        if reader.selection.processes.is_none() || check.is_alive(None, (time_ns, time_ns)) {
            events.push(Event {
                time_ns,
                process: None,
                reason: None,
                kind: Some(Kind::CutShort),
            });
        }
    }
    events.sort_by_key(|event| event.time_ns);
    Ok(events)
}

/// Whether a process, or any, has work that starts between two times.
fn has_work(
    check: &HostCheck<'_>,
    process: Option<i64>,
    (since, until): Span,
) -> Result<bool, ReadError> {
    let selection = Selection {
        since: Some(since),
        until: Some(until),
        processes: process.map(|process| vec![process]),
        devices: Vec::new(),
    };
    for file in check.sound_files("activity", &selection)? {
        let mut rows = 0;
        let source = ("activity", &[file][..], &selection);
        check.reader.scan_files(source, ["start_ns"], [], |chunk| {
            rows += chunk.rows;
            Ok(())
        })?;
        if rows > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
