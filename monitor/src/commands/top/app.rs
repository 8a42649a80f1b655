//! What the screen shows, and how keys and snapshots change it.

use std::ops::ControlFlow;
use std::time::Instant;

use monitor_live::snapshot::{Process, Snapshot};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::processes::{self, Sort};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Browse,
    /// Keys go to the filter.
    Filter,
    Help,
    Links,
    Ranks,
}

/// The process whose detail is shown.
pub struct Opened {
    pub pid: i32,
    /// As it was last seen. It outlives the process, whose last moments are often the ones of
    /// interest.
    pub last: Option<Process>,
    pub gone: bool,
}

#[derive(Default)]
pub struct App {
    /// Whether `top` collects by itself, for want of a daemon.
    pub own: bool,
    pub snapshot: Snapshot,
    /// When the newest snapshot came, shown or not.
    pub received: Option<Instant>,
    /// Why the last fetch failed.
    pub error: Option<String>,
    pub frozen: bool,
    /// The newest snapshot, while the view is frozen.
    held: Option<Snapshot>,
    pub mode: Mode,
    pub filter: String,
    pub sort: Sort,
    /// The row that is selected.
    pub selected: usize,
    /// The selected process's key and pid. Until a key is pressed there is none, and the most
    /// urgent row stays selected.
    followed: Option<(i64, i32)>,
    pub opened: Option<Opened>,
    /// The first visible row of the table. Drawing keeps this and the next three in range.
    pub first_row: usize,
    pub detail_scroll: usize,
    /// The first visible line of the help, the links or the ranks.
    pub scroll: usize,
    /// How many lines PgUp and PgDn move.
    pub page: usize,
}

impl App {
    pub fn new(own: bool, pid: Option<i32>) -> Self {
        Self {
            own,
            opened: pid.map(|pid| Opened {
                pid,
                last: None,
                gone: false,
            }),
            ..Self::default()
        }
    }

    pub fn listed(&self) -> Vec<&Process> {
        processes::listed(&self.snapshot.processes, &self.filter, self.sort)
    }

    /// The process whose detail is needed.
    pub fn wanted(&self) -> Option<i32> {
        self.opened.as_ref().map(|opened| opened.pid)
    }

    pub fn receive(&mut self, result: Result<Snapshot, String>) {
        let snapshot = match result {
            Ok(snapshot) => snapshot,
            Err(error) => {
                self.error = Some(error);
                return;
            }
        };
        let first = self.received.replace(Instant::now()).is_none();
        self.error = None;
        if first || !self.frozen {
            self.show(snapshot);
            return;
        }
        // A process that is opened in a frozen view still needs its detail, once.
        if let Some(Opened {
            last: Some(last @ Process { detail: None, .. }),
            ..
        }) = &mut self.opened
        {
            let now = snapshot
                .processes
                .iter()
                .find(|process| process.process == last.process);
            last.detail = now.and_then(|process| process.detail.clone());
        }
        self.held = Some(snapshot);
    }

    fn show(&mut self, snapshot: Snapshot) {
        if let Some(opened) = &mut self.opened {
            let now = snapshot
                .processes
                .iter()
                .find(|process| process.pid == opened.pid);
            opened.gone = now.is_none();
            opened.last = now.cloned().or(opened.last.take());
        }
        self.snapshot = snapshot;
        self.follow();
    }

    /// Finds the selected process again. Its key may change when the daemon restarts, but not its
    /// pid.
    fn follow(&mut self) {
        let Some((key, pid)) = self.followed else {
            return;
        };
        let listed = self.listed();
        let by_key = listed.iter().position(|process| process.process == key);
        let row = by_key.or_else(|| listed.iter().position(|process| process.pid == pid));
        self.select(row.unwrap_or(self.selected));
    }

    fn select(&mut self, row: usize) {
        let listed = self.listed();
        let row = row.min(listed.len().saturating_sub(1));
        self.followed = listed
            .get(row)
            .map(|process| (process.process, process.pid))
            .or(self.followed);
        self.selected = row;
    }

    /// Handles a key. Returns `Break` if it asks to quit.
    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let page = self.page.max(1) as isize;
        match (self.mode, key.code) {
            (_, KeyCode::Char('c')) if control => return ControlFlow::Break(()),
            (Mode::Filter, KeyCode::Char('u')) if control => self.filter.clear(),
            (Mode::Filter, KeyCode::Char('h')) if control => {
                self.filter.pop();
            }
            (_, KeyCode::Char(_)) if control => {}
            (Mode::Filter, KeyCode::Char(c)) => self.filter.push(c),
            (Mode::Filter, KeyCode::Backspace) => {
                self.filter.pop();
            }
            (Mode::Filter, KeyCode::Esc) => {
                self.mode = Mode::Browse;
                self.filter.clear();
            }
            (Mode::Filter, KeyCode::Enter)
            | (Mode::Help, KeyCode::Esc | KeyCode::Enter | KeyCode::Char('?'))
            | (Mode::Links, KeyCode::Esc | KeyCode::Char('l'))
            | (Mode::Ranks, KeyCode::Esc | KeyCode::Char('c')) => {
                self.mode = Mode::Browse;
            }
            (_, KeyCode::Char('q')) => return ControlFlow::Break(()),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.step(-1),
            (_, KeyCode::Down | KeyCode::Char('j')) => self.step(1),
            (_, KeyCode::PageUp) => self.step(-page),
            (_, KeyCode::PageDown) => self.step(page),
            (_, KeyCode::Home | KeyCode::Char('g')) => self.step(isize::MIN),
            (_, KeyCode::End | KeyCode::Char('G')) => self.step(isize::MAX),
            (Mode::Browse, code)
            | (Mode::Links | Mode::Ranks, code @ KeyCode::Char(' ' | 'p' | '?')) => {
                self.browse(code);
            }
            _ => {}
        }
        self.follow();
        ControlFlow::Continue(())
    }

    fn browse(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char('?') | KeyCode::F(1) => self.open_page(Mode::Help),
            KeyCode::Char('l') => self.open_page(Mode::Links),
            KeyCode::Char('c') => self.open_page(Mode::Ranks),
            KeyCode::Char(' ' | 'p') => {
                self.frozen = !self.frozen;
                if let Some(snapshot) = self.held.take() {
                    self.show(snapshot);
                }
            }
            KeyCode::Esc | KeyCode::Left if self.opened.is_some() => self.opened = None,
            _ if self.opened.is_some() => {}
            KeyCode::Enter | KeyCode::Right => {
                self.select(self.selected);
                let process = self.listed().get(self.selected).copied().cloned();
                self.opened = process.map(|process| Opened {
                    pid: process.pid,
                    last: Some(process),
                    gone: false,
                });
                self.detail_scroll = 0;
            }
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Char('/') => self.mode = Mode::Filter,
            KeyCode::Char('s') => self.sort = self.sort.next(),
            KeyCode::Char('r') => self.sort = self.sort.reversed(),
            _ => {}
        }
    }

    fn open_page(&mut self, mode: Mode) {
        self.mode = mode;
        self.scroll = 0;
    }

    fn step(&mut self, by: isize) {
        if matches!(self.mode, Mode::Help | Mode::Links | Mode::Ranks) {
            self.scroll = self.scroll.saturating_add_signed(by);
        } else if self.opened.is_some() {
            self.detail_scroll = self.detail_scroll.saturating_add_signed(by);
        } else {
            self.select(self.selected.saturating_add_signed(by));
        }
    }
}
