//! Shares the screen's height among its parts.

use std::time::Duration;

use monitor_live::snapshot::{Process, Snapshot};
use ratatui::Frame;
use ratatui::style::Color;

use super::app::{App, Mode, Opened};
use super::processes::{self, Sort};
use super::status::{self, Marks};
use super::text::{ALARM, FAINT, Line, PLAIN, WARNING, line, span, wrap};
use super::{detail, devices, links, wait};
use crate::format::units::duration;

/// How overdue a snapshot may be before the picture is called stale.
const PATIENCE: Duration = Duration::from_secs(3);
/// The lines that devices leave to the processes, if those need them.
const PROCESS_LINES: usize = 10;

pub fn draw(frame: &mut Frame<'_>, app: &mut App, interval: Duration, colour: bool) {
    let area = frame.area();
    let lines = compose(app, interval, area.width.into(), area.height.into());
    for (line, row) in lines.into_iter().zip(area.rows()) {
        frame.render_widget(line, row);
    }
    if !colour {
        frame
            .buffer_mut()
            .content
            .iter_mut()
            .for_each(|cell| cell.fg = Color::Reset);
    }
}

fn compose(app: &mut App, interval: Duration, width: usize, height: usize) -> Vec<Line> {
    let mut lines = vec![status::header(
        &app.snapshot,
        Marks {
            own: app.own,
            frozen: app.frozen,
        },
        width,
    )];
    lines.extend(
        stale(app, interval)
            .iter()
            .flat_map(|text| wrap(text, ALARM, width, 2)),
    );
    let with_health = height >= 8 && app.received.is_some();
    let room = height.saturating_sub(lines.len() + 1 + usize::from(with_health));
    app.page = room.saturating_sub(1);
    let (mut body, position) = if app.mode == Mode::Help {
        let mut help = status::help();
        help.extend(status::troubles(&app.snapshot.health, width));
        scrolled(help, &mut app.scroll, room)
    } else if app.received.is_none() {
        (
            vec![line("Waiting for the first snapshot.", FAINT)],
            String::new(),
        )
    } else if app.mode == Mode::Links {
        scrolled(
            links::lines(&app.snapshot.devices, width),
            &mut app.scroll,
            room,
        )
    } else if let Some(opened) = &app.opened {
        let notice = absence(opened);
        let all = opened
            .last
            .as_ref()
            .map_or(Vec::new(), |process| detail::lines(process, width));
        let (shown, position) = scrolled(
            all,
            &mut app.detail_scroll,
            room.saturating_sub(notice.iter().len()),
        );
        (notice.into_iter().chain(shown).collect(), position)
    } else {
        overview(app, width, room)
    };
    body.resize(room, Line::default());
    lines.extend(body);
    lines.extend(with_health.then(|| status::health(&app.snapshot, width)));
    lines.push(status::footer(app, &position, width));
    lines
}

fn stale(app: &App, interval: Duration) -> Option<String> {
    let Some(age) = app.received.map(|received| received.elapsed()) else {
        return app.error.clone();
    };
    let reason = app
        .error
        .as_deref()
        .or((age > interval + PATIENCE).then_some("no answer yet"))?;
    Some(format!(
        "STALE for {}: {reason}",
        duration(age.as_nanos() as i64)
    ))
}

fn absence(opened: &Opened) -> Option<Line> {
    let text = match opened.last {
        Some(_) => "is gone or no longer watched; this is the last that was seen of it.",
        None => "is not among the watched processes that you may see.",
    };
    opened
        .gone
        .then(|| line(format!("Pid {} {text}", opened.pid), WARNING))
}

/// The lines that are in view, and which those are if they are not all.
fn scrolled(lines: Vec<Line>, first: &mut usize, height: usize) -> (Vec<Line>, String) {
    let all = lines.len();
    *first = (*first).min(all.saturating_sub(height));
    let position = if all > height {
        format!("{}-{}/{all}", *first + 1, *first + height)
    } else {
        String::new()
    };
    (
        lines.into_iter().skip(*first).take(height).collect(),
        position,
    )
}

fn overview(app: &mut App, width: usize, height: usize) -> (Vec<Line>, String) {
    let snapshot = &app.snapshot;
    let listed = processes::listed(&snapshot.processes, &app.filter, app.sort);
    let selected = listed.get(app.selected);
    let waits = listed
        .iter()
        .map(|process| wait::lines(process, width).len())
        .sum::<usize>();
    let reason = selected
        .and_then(|process| processes::coverage(process))
        .filter(|_| height >= 8);

    // First what must be seen; then each extra, while there are lines to spare.
    let needed = 1 + listed.len().max(1) + waits.min(1);
    let mut spare = height - reason.iter().len();
    let for_devices = spare.saturating_sub(needed.min(PROCESS_LINES).min((spare / 2).max(3)));
    let used = selected.map_or(&[][..], |process| &process.devices);
    let gpus = devices::lines(&snapshot.devices, used, width, for_devices);
    spare -= gpus.len();
    let mut take = |wanted: usize| {
        let given = wanted.min(spare);
        spare -= given;
        given
    };
    let for_table = take(needed + waits.saturating_sub(1));
    let gap = take(1);
    let mut notes = reason.map_or(Vec::new(), |text| {
        wrap(
            &text,
            WARNING,
            width,
            1 + take(wrap(&text, WARNING, width, 3).len() - 1),
        )
    });
    let troubles = status::troubles(&snapshot.health, width);
    notes.extend_from_slice(&troubles[..take(troubles.len())]);

    let mut lines = vec![Line::default(); take(1)];
    lines.extend(gpus);
    lines.extend(vec![Line::default(); gap]);
    let mut position = String::new();
    if listed.is_empty() {
        lines.push(nobody(snapshot));
    } else {
        // One line is kept for what a process waits for, however many rows there are.
        let rows = listed
            .len()
            .min(for_table.saturating_sub(1 + waits.min(1)).max(1));
        let first = app
            .first_row
            .clamp((app.selected + 1).saturating_sub(rows), app.selected);
        app.first_row = first.min(listed.len() - rows);
        let view = app.first_row..app.first_row + rows;
        lines.extend(table(
            &listed,
            view,
            app.selected,
            app.sort,
            width,
            for_table,
        ));
        if rows < snapshot.processes.len() {
            position = format!("{}/{}", app.selected + 1, listed.len());
        }
    }
    lines.resize(height - notes.len(), Line::default());
    lines.extend(notes);
    (lines, position)
}

/// The rows in `view`. Lines that are left over say what processes wait for, the selected one first.
fn table(
    listed: &[&Process],
    view: std::ops::Range<usize>,
    selected: usize,
    sort: Sort,
    width: usize,
    height: usize,
) -> Vec<Line> {
    let mut all = processes::table(listed, Some(sort), width);
    let mut explained: Vec<_> = view
        .clone()
        .map(|row| (row, wait::lines(listed[row], width)))
        .collect();
    explained.sort_by_key(|(row, _)| *row != selected);
    let mut spare = height.saturating_sub(1 + view.len());
    for (_, lines) in &mut explained {
        lines.truncate(spare);
        spare -= lines.len();
    }
    explained.sort_by_key(|(row, _)| *row);
    let mut lines = if height > 1 {
        vec![std::mem::take(&mut all[0])]
    } else {
        Vec::new()
    };
    for (row, explanation) in explained {
        let text = std::mem::take(&mut all[row + 1]);
        lines.push(if row == selected {
            highlighted(&text, width)
        } else {
            text
        });
        lines.extend(explanation);
    }
    lines
}

/// One even band, which also shows without colour.
fn highlighted(row: &Line, width: usize) -> Line {
    let band = |style| {
        if style == ALARM || style == WARNING.bold() {
            style
        } else {
            PLAIN
        }
        .reversed()
    };
    let cells = row
        .spans
        .iter()
        .map(|cell| span(&cell.content, band(cell.style)));
    cells
        .chain([span(
            " ".repeat(width.saturating_sub(row.width())),
            PLAIN.reversed(),
        )])
        .collect()
}

fn nobody(snapshot: &Snapshot) -> Line {
    let text = match snapshot {
        Snapshot { paused: true, .. } => "Nothing is watched until `monitor resume`.",
        Snapshot { processes, .. } if !processes.is_empty() => {
            "No process matches the filter; Esc clears it."
        }
        Snapshot {
            hidden_processes: 1..,
            ..
        } => "None of your processes uses a GPU; root sees those of others.",
        _ => "No process is seen to use a GPU.",
    };
    line(text, FAINT)
}

/// The screen as text of any height; if `opened`, with each process in full.
pub fn plain(snapshot: &Snapshot, own: bool, opened: bool, width: usize) -> String {
    let mut lines = vec![
        status::header(snapshot, Marks { own, frozen: false }, width.min(80)),
        Line::default(),
    ];
    let listed = processes::listed(&snapshot.processes, "", Sort::default());
    if opened {
        lines.extend(
            listed
                .iter()
                .flat_map(|process| detail::lines(process, width)),
        );
    } else {
        lines.extend(devices::lines(&snapshot.devices, &[], width, usize::MAX));
        lines.push(Line::default());
        let mut rows = processes::table(&listed, None, width).into_iter();
        lines.push(
            rows.next()
                .filter(|_| !listed.is_empty())
                .unwrap_or_else(|| nobody(snapshot)),
        );
        for (row, process) in rows.zip(&listed) {
            lines.push(row);
            lines.extend(wait::lines(process, width));
        }
    }
    lines.push(Line::default());
    let reasons = listed
        .iter()
        .filter(|_| !opened)
        .filter_map(|process| processes::coverage(process));
    lines.extend(reasons.flat_map(|text| wrap(&text, PLAIN, width, 6)));
    lines.extend(status::troubles(&snapshot.health, width));
    lines.push(status::health(snapshot, usize::MAX));
    to_text(&lines)
}

pub fn to_text(lines: &[Line]) -> String {
    lines
        .iter()
        .map(|line| line.to_string().trim_end().to_owned() + "\n")
        .collect()
}
