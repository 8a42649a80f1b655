//! The lines around the tables: the header, the monitor's health, the keys and the help.

use monitor_live::snapshot::{Health, Snapshot, State};
use ratatui::style::Style;

use super::app::{App, Mode};
use super::text::{
    ACCENT, ALARM, BOLD, FAINT, GOOD, Line, PLAIN, UNKNOWN, WARNING, line, share, side_by_side,
    span, wrap,
};
use crate::format::table::{elide, tail};
use crate::format::time_format;
use crate::format::units::{bytes, count, duration, percent};

const KEYS: [(&str, &str); 11] = [
    (
        "↑ ↓ k j",
        "select a process, or scroll; also PgUp, PgDn, Home and End",
    ),
    (
        "Enter",
        "open the process: its calls, streams, kernels and copies",
    ),
    ("Esc", "go back, or clear the filter"),
    (
        "s",
        "sort by the next column; stalled and waiting stay first",
    ),
    ("r", "reverse the order"),
    (
        "/",
        "filter by pid, state, coverage, command, job, container or pod",
    ),
    (
        "c",
        "the ranks of each job, and the collective that each is in",
    ),
    ("l", "the links: PCIe, XGMI and NVLink"),
    ("Space p", "freeze the view; the monitor goes on"),
    ("?", "this help"),
    ("q Ctrl-C", "quit"),
];

const WORDS: [(&str, &str); 10] = [
    (
        "STALLED",
        "has waited past the limit and finished nothing meanwhile",
    ),
    (
        "WAITING",
        "one thread has waited that long, but other work goes on",
    ),
    (
        "Busy",
        "share of the last 5 s with finished work on the GPU",
    ),
    (
        "Util",
        "the driver's own figure, which needs no hook; SLOW if throttled",
    ),
    (
        "History",
        "the same for each second; _ is idle and ! is stalled",
    ),
    (
        "Sync",
        "share of the last 5 s with a thread in a synchronising call",
    ),
    (
        "Alloc",
        "device memory allocated since the watch began, pools as a whole",
    ),
    (
        "Cover",
        "full; probes (no device times); hook (no eBPF); none",
    ),
    ("Delay", "median time from a launch to its kernel's start"),
    (UNKNOWN, "unknown, which is not zero"),
];

fn help_entry((name, text): (&str, &str)) -> Line {
    Line::from(vec![
        span(format!("  {name:<10}"), ACCENT),
        span(text, PLAIN),
    ])
}

pub fn help() -> Vec<Line> {
    let mut lines = vec![line("Keys", BOLD)];
    lines.extend(KEYS.map(help_entry));
    lines.extend([Line::default(), line("Words", BOLD)]);
    lines.extend(WORDS.map(help_entry));
    lines
}

/// What the header says besides the snapshot.
#[derive(Clone, Copy)]
pub struct Marks {
    pub own: bool,
    pub frozen: bool,
}

fn badge(text: &str, style: Style) -> Line {
    line(format!(" {text} "), style.bold().reversed())
}

pub fn header(snapshot: &Snapshot, marks: Marks, width: usize) -> Line {
    let mut items = vec![line("monitor top", ACCENT)];
    if snapshot.paused {
        items.push(badge("PAUSED", WARNING));
    }
    if marks.frozen {
        items.push(badge("FROZEN", ACCENT));
    }
    let stalled = snapshot
        .processes
        .iter()
        .filter(|process| process.state == State::Stalled)
        .count();
    if stalled > 0 {
        items.push(badge(&format!("{stalled} STALLED"), ALARM));
    }
    items.push(line(elide(&snapshot.host, (width / 4).max(12)), BOLD));
    if marks.own {
        items.push(line("collecting by itself", WARNING));
    }
    let mut header = side_by_side(items, width);
    let time = clock(snapshot.time_ns);
    if let Some(gap @ 1..) = width.checked_sub(header.width() + time.len()) {
        header.extend([span(" ".repeat(gap), PLAIN), span(time, PLAIN)]);
    }
    header
}

/// The local time of day.
fn clock(time_ns: i64) -> String {
    if time_ns > 0 {
        time_format::time_of_day(time_ns)
    } else {
        String::new()
    }
}

fn item(name: &str, value: &str, style: Style) -> Line {
    Line::from(vec![span(format!("{name} "), FAINT), span(value, style)])
}

fn lost(health: &Health) -> Line {
    let counted = health
        .losses
        .iter()
        .map(|loss| loss.count)
        .fold(0, u64::saturating_add);
    let has_uncounted = health.losses.iter().any(|loss| loss.unknown > 0);
    match (counted, has_uncounted) {
        (0, false) => item("lost", "nothing", GOOD),
        (0, true) => item("lost", "some", ALARM),
        (_, false) => item("lost", &count(counted), ALARM),
        (_, true) => item("lost", &format!("{}+", count(counted)), ALARM),
    }
}

/// One line on the monitor itself: what it has lost, and what it costs.
pub fn health(snapshot: &Snapshot, width: usize) -> Line {
    let health = &snapshot.health;
    let mut items = vec![lost(health)];
    if health.probe_failure.is_some() {
        items.push(line("no probes", WARNING));
    }
    if snapshot.hidden_processes > 0 {
        items.push(item(
            "hidden",
            &snapshot.hidden_processes.to_string(),
            WARNING,
        ));
    }
    let joined = percent(health.joined_rows as f64, health.activity_rows as f64);
    let data_age = health.data_age_ns.map_or(UNKNOWN.to_owned(), duration);
    items.extend([
        item("joined", &joined, PLAIN),
        item("data age", &data_age, PLAIN),
        item("own CPU", &share(health.cpu_share), PLAIN),
        item("RSS", &bytes(health.memory_bytes as f64), PLAIN),
    ]);
    if health.untimed_rows > 0 {
        items.push(item("untimed", &count(health.untimed_rows), WARNING));
    }
    side_by_side(items, width)
}

/// The details of each loss and failure that [`health`] sums up.
pub fn troubles(health: &Health, width: usize) -> Vec<Line> {
    let mut texts = Vec::new();
    for loss in &health.losses {
        let number = match (loss.count, loss.unknown) {
            (lost, 0) => count(lost),
            (0, _) => "an unknown number".to_owned(),
            (lost, _) => format!("more than {}", count(lost)),
        };
        texts.push(format!("Lost {number} ({}: {})", loss.stage, loss.reason));
    }
    if let Some(reason) = &health.probe_failure {
        texts.push(format!("No probes: {reason}"));
    }
    if let Some(shipping) = &health.shipping
        && let Some(failure) = &shipping.failure
    {
        let waiting = bytes(shipping.waiting_bytes as f64);
        texts.push(format!("{waiting} wait to be shipped: {failure}"));
    }
    texts
        .iter()
        .flat_map(|text| wrap(text, WARNING, width, 3))
        .collect()
}

fn key_hint((key, action): (&str, &str)) -> Line {
    Line::from(vec![span(key, ACCENT), span(format!(" {action}"), PLAIN)])
}

/// The keys that work now, with `position` at the right.
pub fn footer(app: &App, position: &str, width: usize) -> Line {
    let room = width.saturating_sub(position.len() + 1);
    let freeze = ("Space", if app.frozen { "thaw" } else { "freeze" });
    let filter = if app.filter.is_empty() {
        "filter".to_owned()
    } else {
        format!("filter: {}", elide(&app.filter, 16))
    };
    let sort = format!("sort: {}", app.sort.name());
    let typed = format!("{}▏", tail(&app.filter, room.saturating_sub(4)));
    let keys: &[_] = match app.mode {
        Mode::Help => &[("Esc", "back"), ("q", "quit")],
        Mode::Links | Mode::Ranks => &[
            ("q", "quit"),
            ("?", "help"),
            ("Esc", "back"),
            ("↑↓", "scroll"),
            freeze,
        ],
        Mode::Filter => &[("/", &typed), ("Enter", "keep"), ("Esc", "clear")],
        Mode::Browse if app.opened.is_some() => &[
            ("q", "quit"),
            ("?", "help"),
            ("Esc", "back"),
            ("↑↓", "scroll"),
            freeze,
        ],
        Mode::Browse => &[
            ("q", "quit"),
            ("?", "help"),
            ("/", &filter),
            ("Enter", "open"),
            ("s", &sort),
            freeze,
            ("l", "links"),
            ("c", "ranks"),
            ("r", "reverse"),
        ],
    };
    let mut footer = side_by_side(keys.iter().copied().map(key_hint), room);
    let gap = width.saturating_sub(footer.width() + position.len()).max(1);
    footer.extend([span(" ".repeat(gap), PLAIN), span(position, FAINT)]);
    footer
}
