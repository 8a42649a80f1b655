//! The live screen's loop. Keys, signals and snapshots each have a thread, so none waits for
//! another.

use std::io::{self, stdout};
use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use monitor_live::snapshot::Snapshot;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyEvent};
use ratatui::crossterm::{cursor, execute, terminal};
use tokio::signal::unix::{SignalKind, signal};

use super::app::{App, Mode};
use super::screen;
use super::source::Source;
use crate::runtime::control::Detail;
use crate::runtime::log;

/// The longest time between drawings, which keeps the age of a stale picture current.
const TICK: Duration = Duration::from_secs(1);
/// How long the source gets to clean up. One that is stuck must not hold up the exit.
const GRACE: Duration = Duration::from_secs(2);
const PANIC_STATUS: u8 = 101;

enum Message {
    Key(KeyEvent),
    Resized,
    Fetched(Box<Result<Snapshot, String>>),
    Exit(u8),
    Failed(io::Error),
}

pub fn run(source: Source, arguments: &super::Arguments) -> Result<ExitCode> {
    let mut app = App::new(source.is_own(), arguments.pid);
    let interval = arguments.interval;
    let pid = arguments.pid;
    if arguments.links {
        app.mode = Mode::Links;
    } else if arguments.ranks {
        app.mode = Mode::Ranks;
    }
    let (sender, messages) = mpsc::channel();
    let (requests, inbox) = mpsc::channel();
    // Nothing is sent on this one. It closes once the source has cleaned up.
    let (fetching, ended) = mpsc::channel::<()>();
    forward_signals(&sender).context("cannot take over signals")?;
    log::mute();
    let fetched = sender.clone();
    thread::spawn(move || {
        fetch(&source, interval, pid, &inbox, &fetched);
        drop(source);
        drop(fetching);
    });

    let report = std::panic::take_hook();
    let panicked = sender.clone();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report(panic);
        let _ = panicked.send(Message::Exit(PANIC_STATUS));
    }));
    let result = terminal::enable_raw_mode().and_then(|()| {
        execute!(
            stdout(),
            terminal::EnterAlternateScreen,
            terminal::Clear(terminal::ClearType::All)
        )?;
        thread::spawn(move || forward_keys(&sender));
        show(app, interval, &messages, &requests)
    });
    restore();
    drop(requests);
    let _ = ended.recv_timeout(GRACE);
    result
        .map(ExitCode::from)
        .context("cannot use the terminal; --once prints the screen as text")
}

fn show(
    mut app: App,
    interval: Duration,
    messages: &Receiver<Message>,
    requests: &Sender<Option<i32>>,
) -> io::Result<u8> {
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // Its drop would panic on a terminal that has hung up, and `restore` does the same work.
    let mut terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
    loop {
        // Another thread's panic restores the terminal, and no drawing may follow or overlap that.
        let drawing = stdout().lock();
        if terminal::is_raw_mode_enabled()? {
            terminal.draw(|frame| screen::draw(frame, &mut app, interval, colour))?;
        }
        drop(drawing);
        let wanted = app.wanted();
        // All that has come is handled before the next drawing.
        let mut next = messages.recv_timeout(TICK).ok();
        while let Some(message) = next {
            match message {
                Message::Key(key) if app.press(key).is_break() => return Ok(0),
                Message::Key(_) | Message::Resized => {}
                Message::Fetched(result) => app.receive(*result),
                Message::Exit(status) => return Ok(status),
                Message::Failed(error) => return Err(error),
            }
            next = messages.try_recv().ok();
        }
        if app.wanted() != wanted {
            let _ = requests.send(app.wanted());
        }
    }
}

/// Gives the terminal back, once: leaving the alternate screen again would move the cursor.
fn restore() {
    let mut out = stdout().lock();
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(out, terminal::LeaveAlternateScreen, cursor::Show);
    }
}

/// Fetches at each interval, and at once when another process's detail is requested.
fn fetch(
    source: &Source,
    interval: Duration,
    mut pid: Option<i32>,
    requests: &Receiver<Option<i32>>,
    out: &Sender<Message>,
) {
    loop {
        let started = Instant::now();
        let result = source.snapshot(pid.map_or(Detail::None, Detail::Of));
        let _ = out.send(Message::Fetched(Box::new(
            result.map_err(|error| format!("{error:#}")),
        )));
        match requests.recv_timeout(interval.saturating_sub(started.elapsed())) {
            Ok(first) => pid = requests.try_iter().last().unwrap_or(first),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn forward_keys(out: &Sender<Message>) {
    loop {
        let _ = match event::read() {
            Ok(Event::Key(key)) if !key.is_release() => out.send(Message::Key(key)),
            Ok(Event::Resize(..)) => out.send(Message::Resized),
            Ok(_) => Ok(()),
            Err(error) => {
                let _ = out.send(Message::Failed(error));
                return;
            }
        };
    }
}

/// Turns the signals that would end the process into an exit, with the status that a shell would
/// report.
fn forward_signals(out: &Sender<Message>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        let _context = runtime.enter();
        let mut signal = signal(SignalKind::from_raw(number))?;
        let out = out.clone();
        runtime.spawn(async move {
            signal.recv().await;
            let _ = out.send(Message::Exit(128 + number as u8));
        });
    }
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}
