//! The layout and the keys, on a terminal in memory.

use std::time::Duration;

use monitor_live::snapshot::{
    Busy, Detail, Device, Finished, Kernel, Loss, OpenCall, Process, Snapshot, State, Stream,
};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::app::App;
use super::screen;

const SECOND: i64 = 1_000_000_000;

fn host(gpus: u32, processes: u32) -> Snapshot {
    let busy = |share| Busy {
        share,
        total_ns: SECOND,
    };
    let device = |device| Device {
        device,
        name: Some("NVIDIA H100 80GB HBM3".into()),
        busy: busy(0.9),
        compute: busy(0.6),
        collective: busy(0.3),
        copy: busy(0.1),
        history: vec![0.0, 0.5, 1.0, 0.0],
        ..Device::default()
    };
    let process = |index: u32| Process {
        process: index.into(),
        pid: 4_000_000 + index as i32,
        command: format!("python train.py --shard {index}"),
        coverage: "full".into(),
        state: State::Running,
        devices: vec![index % gpus.max(1)],
        busy: Some(busy(f64::from(index) / 100.0)),
        launches_per_second: 12_345.0,
        allocated_bytes: 70_000_000_000,
        rank: Some(index.into()),
        ..Process::default()
    };

    Snapshot {
        host: "node".into(),
        devices: (0..gpus).map(device).collect(),
        processes: (0..processes).map(process).collect(),
        ..Snapshot::default()
    }
}

fn stall(snapshot: &mut Snapshot, index: usize) {
    let process = &mut snapshot.processes[index];
    process.state = State::Stalled;
    process.waited_ns = Some(12 * SECOND);
    process.open_calls = vec![OpenCall {
        api: "cuStreamSynchronize".into(),
        age_ns: 12 * SECOND,
        ..OpenCall::default()
    }];
    process.last_kernel = Some(Finished {
        name: Some("gemm".into()),
        duration_ns: 1,
        age_ns: 13 * SECOND,
    });
    process.coverage_reason = Some("a reason ".repeat(20));
    let device = &mut snapshot.devices[process.devices[0] as usize];
    device.stalled = true;
    device.busy = Busy::default();
}

fn showing(snapshot: Snapshot) -> App {
    let mut app = App::new(false, None);
    app.receive(Ok(snapshot));
    app
}

fn press(app: &mut App, keys: &str) {
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            key => KeyCode::Char(key),
        };
        assert!(app.press(code.into()).is_continue());
    }
}

fn draw(app: &mut App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| screen::draw(frame, app, Duration::from_hours(1), true))
        .unwrap();
    let rows = terminal.backend().buffer().content.chunks(width.into());
    rows.map(|row| {
        row.iter()
            .map(ratatui::buffer::Cell::symbol)
            .chain(["\n"])
            .collect::<String>()
    })
    .collect()
}

#[track_caller]
fn shows(app: &mut App, texts: &[&str]) -> String {
    let screen = draw(app, 80, 24);
    for text in texts {
        assert!(screen.contains(text), "no {text:?} in:\n{screen}");
    }
    screen
}

#[test]
fn eight_gpus_and_eight_processes_fit_80_by_24_with_a_stall() {
    let mut snapshot = host(8, 8);
    stall(&mut snapshot, 5);
    let wait = "in cuStreamSynchronize for 12.0 s; last kernel gemm, 13.0 s ago";
    let texts = [
        wait,
        "Compute",
        "Launch/s",
        "Sync",
        "Alloc",
        "Command",
        "Coverage of 4000005",
        "RSS",
        "_▄█!",
    ];
    let screen = shows(&mut showing(snapshot), &texts);
    assert_eq!(
        (
            screen.matches("H100").count(),
            screen.matches("12,345").count()
        ),
        (8, 8),
        "{screen}"
    );
    assert!(
        screen.find("4000005  STALLED").unwrap() < screen.find("4000000").unwrap(),
        "{screen}"
    );
    assert!(
        screen
            .lines()
            .any(|line| line.starts_with("  5") && line.contains("STALLED")),
        "{screen}"
    );
}

#[test]
fn every_view_survives_every_size() {
    let mut crowded = host(16, 12);
    for index in (0..12).step_by(3) {
        stall(&mut crowded, index);
    }
    crowded.health.losses = vec![Loss::default(); 3];
    for snapshot in [crowded, host(0, 0), host(1, 1)] {
        for keys in ["", "G", "\nG", "?G", "/行列", " "] {
            let mut app = showing(snapshot.clone());
            press(&mut app, keys);
            for width in [1, 2, 13, 40, 80, 250] {
                for height in (1..14).chain([24, 70]) {
                    draw(&mut app, width, height);
                }
            }
        }
    }
}

#[test]
fn a_long_list_scrolls_and_keeps_the_gpus_that_matter() {
    let mut snapshot = host(32, 100);
    stall(&mut snapshot, 31);
    let mut app = showing(snapshot);
    press(&mut app, "G");
    shows(
        &mut app,
        &["4000099", "100/100", "\n 31  ", "GPUs not shown"],
    );
}

#[test]
fn the_selection_follows_its_process() {
    let mut app = showing(host(8, 8));
    press(&mut app, "jjss");
    let mut next = host(8, 8);
    stall(&mut next, 0);
    next.processes.remove(7);
    app.receive(Ok(next));
    press(&mut app, "\n");
    assert_eq!(app.wanted(), Some(4_000_002));
    app.receive(Ok(host(8, 1)));
    shows(&mut app, &["Pid 4000002 is gone", "--shard 2"]);
}

#[test]
fn a_failed_fetch_keeps_the_picture_and_says_so() {
    let mut app = showing(host(1, 1));
    app.receive(Err("the daemon is away".into()));
    shows(&mut app, &["STALE for", "the daemon is away", "4000000"]);
    app.receive(Ok(host(1, 1)));
    assert!(!shows(&mut app, &[]).contains("STALE"));
}

#[test]
fn a_frozen_view_stands_still_but_can_be_opened() {
    let mut app = showing(host(1, 1));
    press(&mut app, "p\n");
    let mut next = host(1, 2);
    let kernels = vec![Kernel {
        name: Some("gemm".into()),
        ..Kernel::default()
    }];
    next.processes[0].detail = Some(Detail {
        kernels,
        ..Detail::default()
    });
    app.receive(Ok(next));
    shows(&mut app, &["FROZEN", "gemm"]);
    press(&mut app, "\x1b");
    assert!(!shows(&mut app, &[]).contains("4000001"));
    press(&mut app, " ");
    shows(&mut app, &["4000001"]);
}

#[test]
fn what_is_not_seen_is_not_zero() {
    let process = Process {
        pid: 7,
        uid: 1,
        coverage: "none".into(),
        command: "job".into(),
        ..Process::default()
    };
    let text = screen::plain(
        &Snapshot {
            processes: vec![process],
            ..Snapshot::default()
        },
        false,
        false,
        200,
    );
    let row = text.lines().find(|line| line.ends_with("job")).unwrap();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>().join(" "),
        "7 1 - none - - - - - - job"
    );
}

#[test]
fn a_stall_outside_any_call_names_its_launches() {
    let mut snapshot = host(1, 1);
    stall(&mut snapshot, 0);
    snapshot.processes[0].open_calls.clear();
    snapshot.processes[0].streams = vec![Stream {
        outstanding: 3,
        ..Stream::default()
    }];
    shows(
        &mut showing(snapshot),
        &["3 launches outstanding for 12.0 s"],
    );
}

#[test]
fn no_text_steers_the_terminal() {
    let odd = || "\x1b[2J\u{9b}\u{202e}\r行".to_owned();
    let mut snapshot = host(1, 1);
    stall(&mut snapshot, 0);
    snapshot.host = odd();
    snapshot.devices[0].name = Some(odd());
    snapshot.health.probe_failure = Some(odd());
    let process = &mut snapshot.processes[0];
    process.command = odd();
    process.job = Some(odd());
    process.container = Some(odd());
    process.pod = Some(odd());
    process.coverage_reason = Some(odd());
    process.open_calls[0].api = odd();
    process.last_kernel = Some(Finished {
        name: Some(odd()),
        ..Finished::default()
    });
    let kernels = vec![Kernel {
        name: Some(odd()),
        category: odd(),
        ..Kernel::default()
    }];
    process.detail = Some(Detail {
        kernels,
        ..Detail::default()
    });
    for opened in [false, true] {
        let text = screen::plain(&snapshot, false, opened, 200);
        assert!(
            text.contains("\\u{1b}[2J") && !text.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']),
            "{text:?}"
        );
    }
}
