//! A real daemon in a pid namespace of its own, so that it sees only the jobs of its test.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Output, Stdio};

use monitor_rig::sim::Sim;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{KillOnDrop, MONITOR, Store, eventually, signal, wait_until};

/// A namespace, and the daemon in it if one is running. Dropping it ends all that is inside.
pub struct Daemon {
    running: Option<Job>,
    namespace: KillOnDrop,
    folder: TempDir,
    pub store: Store,
    /// Variables that the daemon gets, and its jobs do not.
    pub environment: Vec<(&'static str, std::ffi::OsString)>,
    /// What the daemon is started through, such as `setpriv`.
    pub wrapper: Vec<String>,
    /// The socket's path within [`Self::folder`].
    pub socket_name: &'static str,
}

/// A program in the namespace.
pub struct Job {
    entry: KillOnDrop,
    stdout: BufReader<ChildStdout>,
}

/// The only child of a process that this test started.
fn child_of(pid: u32) -> Option<u32> {
    std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
        .ok()?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

impl Daemon {
    pub fn start(flags: &[&str]) -> Self {
        let mut daemon = Self::not_yet_started();
        daemon.launch(flags);
        daemon
    }

    pub fn not_yet_started() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args([
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            "echo; read end",
        ]);
        let mut namespace = KillOnDrop(
            unshare
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        namespace
            .0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        let folder = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        Self {
            running: None,
            namespace,
            folder,
            store: Store::new(),
            environment: Vec::new(),
            wrapper: Vec::new(),
            socket_name: "socket",
        }
    }

    /// Starts the daemon, and waits until it answers.
    pub fn launch(&mut self, flags: &[&str]) {
        let mut command = self.enter();
        command
            .args(&self.wrapper)
            .args([MONITOR, "daemon", "--listen", "0", "--socket"])
            .arg(self.socket())
            .arg("-o")
            .arg(self.store.path())
            .args(flags)
            .envs(self.environment.clone());
        self.running = Some(Job::spawn(
            command.stderr(std::fs::File::create(self.folder().join("log")).unwrap()),
        ));
        wait_until("the daemon to start", || {
            assert!(
                self.running
                    .as_mut()
                    .unwrap()
                    .entry
                    .0
                    .try_wait()
                    .unwrap()
                    .is_none(),
                "{}",
                self.log()
            );
            self.log().contains("watching, on")
        });
    }

    /// Signals the daemon and waits for its end. Returns whether its status was 0.
    pub fn stop(&mut self, with: Signal) -> bool {
        let mut daemon = self.running.take().unwrap();
        daemon.signal(with);
        daemon.entry.0.wait().unwrap().success()
    }

    pub fn signal(&self, which: Signal) {
        let daemon = self.running.as_ref().unwrap();
        daemon.signal(which);
        if which == Signal::STOP {
            // `nsenter` stops once its child has. If it were continued before that, it would stay.
            let status = format!("/proc/{}/status", daemon.entry.0.id());
            wait_until("the daemon to stop", || {
                std::fs::read_to_string(&status)
                    .unwrap()
                    .contains("State:\tT")
            });
        }
    }

    /// Waits for the daemon to end by itself, and returns its status.
    pub fn await_end(&mut self) -> Option<i32> {
        let mut daemon = self.running.take().unwrap();
        eventually("the daemon to end", || daemon.entry.0.try_wait().unwrap()).code()
    }

    /// The daemon's own process.
    pub fn running(&self) -> &Job {
        self.running.as_ref().unwrap()
    }

    /// The daemon's pid outside the namespace.
    pub fn pid(&self) -> u32 {
        self.running.as_ref().unwrap().pid()
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join(self.socket_name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder().join("log")).unwrap()
    }

    /// Where the daemon serves HTTP.
    pub fn address(&self) -> String {
        self.log()
            .split_once("http://")
            .unwrap()
            .1
            .split('/')
            .next()
            .unwrap()
            .to_owned()
    }

    /// The head and the body of the answer to a request.
    pub fn get(&self, path: &str) -> (String, String) {
        let mut stream = std::net::TcpStream::connect(self.address()).unwrap();
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
            .unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        answer
            .split_once("\r\n\r\n")
            .map(|(head, body)| (head.to_owned(), body.to_owned()))
            .unwrap()
    }

    /// A command line that runs its program in the namespace.
    pub fn enter(&self) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args([
            "--pid",
            "--mount",
            "--target",
            &child_of(self.namespace.0.id()).unwrap().to_string(),
            "--",
        ]);
        nsenter
            .env_remove("CUDA_INJECTION64_PATH")
            .env_remove("MONITOR_SOCKET");
        nsenter
    }

    /// Like [`Self::enter`], through `monitor env` if `hooked`.
    pub fn enter_job(&self, hooked: bool) -> Command {
        let mut command = self.enter();
        if hooked {
            command
                .args([
                    "sh",
                    "-c",
                    r#"eval "$("$0" env --amd --socket "$1")"; shift; exec "$@""#,
                    MONITOR,
                ])
                .arg(self.socket());
        }
        command
    }

    pub fn job(&self, sim: &Sim, hooked: bool, words: &[impl AsRef<OsStr>]) -> Job {
        Job::spawn(
            self.enter_job(hooked)
                .args(words)
                .env("LD_LIBRARY_PATH", sim.library_path()),
        )
    }

    /// Runs a command of the monitor against this daemon.
    pub fn monitor(&self, words: &[&str]) -> Output {
        self.enter()
            .arg(MONITOR)
            .args(words)
            .arg("--socket")
            .arg(self.socket())
            .output()
            .unwrap()
    }

    pub fn snapshot(&self) -> Value {
        let output = self.monitor(&["top", "--once", "--json"]);
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Waits until a snapshot has a process that satisfies `wanted`, and returns it.
    pub fn process(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || {
            self.snapshot()["processes"]
                .as_array()
                .unwrap()
                .iter()
                .find(|process| wanted(process))
                .cloned()
        })
    }
}

impl Job {
    pub fn spawn(command: &mut Command) -> Self {
        let mut entry = KillOnDrop(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        Self {
            stdout: BufReader::new(entry.0.stdout.take().unwrap()),
            entry,
        }
    }

    /// Its pid outside the namespace.
    pub fn pid(&self) -> u32 {
        eventually("the job to start", || child_of(self.entry.0.id()))
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
        // `nsenter` stops when its child does.
        if which == Signal::CONT {
            signal(self.entry.0.id(), which);
        }
    }

    /// Sends SIGSTOP, and waits until it has had its effect.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let status = format!("/proc/{}/status", self.entry.0.id());
        wait_until("the job to stop", || {
            std::fs::read_to_string(&status)
                .unwrap()
                .contains("(stopped)")
        });
    }

    /// Writes a line to its stdin.
    pub fn say(&mut self, line: &str) {
        let stdin = self.entry.0.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn close_stdin(&mut self) {
        drop(self.entry.0.stdin.take());
    }

    /// Closes its stdin, and returns the rest of its output. It must succeed.
    pub fn finish(mut self) -> String {
        self.close_stdin();
        let rest = std::io::read_to_string(&mut self.stdout).unwrap();
        assert!(self.entry.0.wait().unwrap().success());
        rest
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.entry.0.try_wait().is_ok_and(|status| status.is_none())
            && let Some(pid) = child_of(self.entry.0.id())
                .and_then(|pid| rustix::process::Pid::from_raw(pid as i32))
        {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            // `nsenter` must live to reap its child, or the namespace could never end.
            signal(self.entry.0.id(), Signal::CONT);
            let _ = self.entry.0.wait();
        }
    }
}
