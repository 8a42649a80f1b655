//! `monitor top` in a real terminal, against a real daemon.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::daemon_rig::{Daemon, Job};
use crate::harness::{KillOnDrop, MONITOR, eventually, privileged, signal, sim, skip, wait_until};

/// Runs its arguments, then says how they ended and whether they left the terminal's modes as they
/// were.
const SHELL: &str = r#"before=$(stty -g); sh -c 'echo $$ > pid; exec "$@"' sh "$@"; echo "status $?"
[ "$before" = "$(stty -g)" ] && echo restored; read line"#;

/// `monitor top` on a tmux server of its own.
struct Top(TempDir);

impl Top {
    fn start(daemon: &Daemon, (width, height): (u16, u16), no_color: &str) -> Self {
        let top = Self(tempfile::tempdir().unwrap());
        let width = width.to_string();
        let height = height.to_string();
        let no_color = format!("NO_COLOR={no_color}");
        let socket = daemon.socket();
        let command = [
            "env",
            &no_color,
            MONITOR,
            "top",
            "--interval",
            "100ms",
            "--socket",
            socket.to_str().unwrap(),
        ];
        top.tmux(
            &[
                &[
                    "new-session",
                    "-d",
                    "-x",
                    &width,
                    "-y",
                    &height,
                    "sh",
                    "-c",
                    SHELL,
                    "sh",
                ],
                &command[..],
            ]
            .concat(),
        );
        top.shows(&["monitor top", "RSS"]);
        top
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("tmux"));
        command.current_dir(self.0.path()).env_remove("TMUX");
        command
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        succeeded(self.command().args(arguments).output().unwrap())
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Waits for a screen. The last one that was seen is in the output of a test that fails.
    fn until(&self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        let mut last = LastScreen(String::new());
        eventually(what, || {
            last.0 = self.tmux(&["capture-pane", "-p"]);
            wanted(&last.0).then(|| last.0.clone())
        })
    }

    fn shows(&self, texts: &[&str]) -> String {
        self.until(&format!("{texts:?}"), |screen| {
            texts.iter().all(|text| screen.contains(text))
        })
    }

    fn has_colour(&self) -> bool {
        let screen = self.tmux(&["capture-pane", "-p", "-e"]);
        let styles = screen
            .split("\x1b[")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once('m')?.0));
        styles
            .flat_map(|style| style.split(';'))
            .any(|code| matches!(code.parse(), Ok(30..=38 | 40..=48 | 90..=107)))
    }

    fn ended_cleanly(&self, status: i32) {
        let screen = self.shows(&[&format!("status {status}\n"), "restored"]);
        assert!(!screen.contains("RSS"), "{screen}");
        assert_eq!(
            self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]),
            "0 1\n"
        );
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

struct LastScreen(String);

impl Drop for LastScreen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

/// A daemon, unless the test is skipped.
fn daemon_for_tmux() -> Option<Daemon> {
    if Command::new("tmux").arg("-V").output().is_err() {
        skip("it needs tmux: apt-get install tmux");
        return None;
    }
    if !privileged() {
        return None;
    }
    Some(Daemon::start(&[]))
}

/// Starts a workload under another name, which keeps the command line short.
fn job(
    daemon: &Daemon,
    sim: &Sim,
    hooked: bool,
    name: &str,
    workload: &str,
    arguments: &[&str],
) -> Job {
    let program = sim.workload(workload).unwrap();
    let start = [
        "bash",
        "-c",
        r#"exec -a "$0" "$@""#,
        name,
        program.to_str().unwrap(),
    ];
    daemon.job(sim, hooked, &[&start, arguments].concat())
}

fn steady(daemon: &Daemon, sim: &Sim, name: &str, rate: &str) -> Job {
    job(daemon, sim, true, name, "stress", &["1", "9999999", rate])
}

fn succeeded(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn piped(socket: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(MONITOR);
    command.args(["top", "--socket"]).arg(socket).args(flags);
    command
}

fn printed(daemon: &Daemon, flags: &[&str]) -> String {
    succeeded(piped(&daemon.socket(), flags).output().unwrap())
}

fn before(screen: &str, first: &str, second: &str) -> bool {
    screen
        .find(first)
        .zip(screen.find(second))
        .is_some_and(|(first, second)| first < second)
}

#[test]
fn the_keys_work_on_a_small_and_a_large_terminal() {
    let Some(daemon) = daemon_for_tmux() else {
        return;
    };
    let sim = sim(Cupti::V12_8);
    let _jobs = [
        steady(&daemon, &sim, "slow", "10"),
        steady(&daemon, &sim, "fast", "500"),
    ];
    for (size, other, late) in [
        ((80, 24), ["200", "50"], "late1"),
        ((200, 50), ["80", "24"], "late2"),
    ] {
        let top = Top::start(&daemon, size, "");
        top.shows(&["slow", "fast", "running", "full", "Compute", "Launch/s"]);
        assert!(top.has_colour());

        top.press(&["s", "s", "s"]);
        top.until("the fastest first", |screen| {
            screen.contains("Launch/s▼") && before(screen, "fast", "slow")
        });
        top.press(&["r"]);
        top.until("the slowest first", |screen| before(screen, "slow", "fast"));

        top.press(&["/", "F", "a", "s", "t", "Enter"]);
        top.until("the filter", |screen| {
            screen.contains("filter: Fast") && !screen.contains("slow")
        });
        top.press(&["Enter"]);
        top.shows(&[
            "Command: fast",
            "Kernels",
            "\nstress ",
            "p99",
            "cuLaunchKernel",
        ]);
        top.press(&["Escape"]);
        top.shows(&["filter: Fast"]);
        top.press(&["Escape"]);
        top.shows(&["slow"]);

        top.press(&["Space"]);
        let frozen = top.shows(&["FROZEN"]);
        let _late = steady(&daemon, &sim, late, "10");
        wait_until("the late job", || printed(&daemon, &[]).contains(late));
        top.press(&["?"]);
        top.shows(&["reverse the order"]);
        top.press(&["Escape"]);
        let body = |screen: &str| screen.lines().take(12).collect::<String>();
        top.until("the frozen view", |screen| body(screen) == body(&frozen));
        top.press(&["p"]);
        top.shows(&[late]);

        top.tmux(&["resize-window", "-x", "1", "-y", "1"]);
        top.tmux(&["resize-window", "-x", other[0], "-y", other[1]]);
        top.until("the new size", |screen| {
            screen
                .lines()
                .last()
                .is_some_and(|line| line.starts_with("q quit"))
                && screen.contains("Copied") == (other[0] == "200")
        });
        top.press(&["q"]);
        top.ended_cleanly(0);
    }
}

#[test]
fn a_hung_job_stands_out_without_colour() {
    let Some(daemon) = daemon_for_tmux() else {
        return;
    };
    let sim = sim(Cupti::V12_8);
    let _jobs = [
        steady(&daemon, &sim, "fine", "10"),
        job(
            &daemon,
            &sim,
            true,
            "long",
            "scenario",
            &["long-kernel", "600000"],
        ),
    ];
    let mut hung = job(&daemon, &sim, true, "hung", "scenario", &["hang", "600000"]);
    hung.close_stdin();
    let top = Top::start(&daemon, (80, 24), "1");
    let screen = top.until("both waits", |screen| {
        let has = |state, name| {
            screen
                .lines()
                .any(|line| line.contains(state) && line.contains(name))
        };
        has("STALLED", "hung") && has("WAITING", "long") && has("running", "fine")
    });
    assert!(
        before(&screen, "hung", "long") && before(&screen, "long", "fine"),
        "{screen}"
    );
    top.shows(&[
        "1 STALLED",
        "└ in cuStreamSynchronize for",
        "last kernel scenario",
    ]);
    assert!(!top.has_colour());
    top.press(&["Enter"]);
    top.shows(&["Command: hung", "Open calls", "Outstanding"]);
    top.press(&["C-c"]);
    top.ended_cleanly(0);
}

#[test]
fn signals_restore_the_terminal_and_a_lost_daemon_leaves_a_stale_picture() {
    let Some(daemon) = daemon_for_tmux() else {
        return;
    };
    let tops =
        [Signal::TERM, Signal::HUP].map(|signal| (Top::start(&daemon, (80, 24), ""), signal));
    drop(daemon);
    for (top, which) in tops {
        top.shows(&["STALE for", "RSS"]);
        signal(
            std::fs::read_to_string(top.0.path().join("pid"))
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
            which,
        );
        top.ended_cleanly(128 + which.as_raw());
    }
}

#[test]
fn odd_names_stay_text() {
    let Some(daemon) = daemon_for_tmux() else {
        return;
    };
    let sim = sim(Cupti::V12_8);
    // The workload ends within a second, so it is repeated until every view has shown it.
    let again = r#"while (exec -a "$0" "$1" names); do :; done"#;
    let scenario = sim.workload("scenario").unwrap();
    let name = "\x1b]2;title\x07\u{9b}\u{202e}";
    let _job = daemon.job(
        &sim,
        true,
        &["bash", "-c", again, name, scenario.to_str().unwrap()],
    );
    let is_control = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';

    for (flags, escaped) in [
        (&["--once"][..], r"\u{1b}]2;title"),
        (&["--once", "--json"], r"\u001b[2J\u001b[31mred\n"),
    ] {
        let text = eventually(escaped, || {
            Some(printed(&daemon, flags)).filter(|text| text.contains(escaped))
        });
        assert!(!text.contains(is_control), "{text:?}");
    }
    let top = Top::start(&daemon, (200, 50), "");
    top.until("the odd names", |screen| {
        if !screen.contains("Command:") {
            top.press(&["Enter"]);
        } else if screen.contains("is gone") {
            top.press(&["Left", "End"]);
        }
        [
            r"\u{1b}]2;title",
            r"\u{1b}[2J\u{1b}[31mred\n",
            r"bad\xff\xfename",
        ]
        .iter()
        .all(|text| screen.contains(text))
    });
    assert_ne!(
        top.tmux(&["display-message", "-p", "#{pane_title}"]),
        "title\n"
    );
}

#[test]
fn without_a_terminal_it_prints_text_or_json() {
    if !privileged() {
        return;
    }
    let daemon = Daemon::start(&[]);
    let sim = sim(Cupti::V12_8);
    let _job = steady(&daemon, &sim, "steady", "100");
    let pid = eventually("the job's kernel", || {
        let snapshot: Value =
            serde_json::from_str(&printed(&daemon, &["--once", "--json"])).unwrap();
        let process = &snapshot["processes"][0];
        (process["detail"]["kernels"][0]["name"] == "stress").then(|| process["pid"].to_string())
    });
    let text = printed(&daemon, &[]);
    assert!(
        text.contains("steady 1 9999999 100") && !text.contains('\x1b'),
        "{text}"
    );
    assert!(printed(&daemon, &["--pid", &pid]).contains("\nstress "));

    let absent = piped(&daemon.socket(), &["--pid", "999999"])
        .output()
        .unwrap();
    assert!(
        !absent.status.success()
            && String::from_utf8_lossy(&absent.stderr).contains("pid 999999 is not")
    );

    let mut command = piped(&daemon.socket(), &["--json", "--interval", "50ms"]);
    let mut stream = KillOnDrop(command.stdout(Stdio::piped()).spawn().unwrap());
    let lines = std::io::BufRead::lines(std::io::BufReader::new(stream.0.stdout.take().unwrap()));
    let snapshots: Vec<Value> = lines
        .take(2)
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect();
    assert!(snapshots[0]["time_ns"].as_i64() < snapshots[1]["time_ns"].as_i64());
    assert!(eventually("the end of the stream", || stream.0.try_wait().unwrap()).success());
}
