//! Helpers that all the tests share: they start `monitor run`, query the store that it wrote, and
//! report skips.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use monitor_rig::sim::Sim;
use monitor_rig::vendor::Cupti;
use rustix::process::{Pid, Signal};
use rustix::thread::CapabilitySet;
use serde_json::Value;
use tempfile::TempDir;

pub const MONITOR: &str = env!("CARGO_BIN_EXE_monitor");
/// A release of CUPTI with classic records, and one with user-defined records.
pub const BOTH_PATHS: [Cupti; 2] = [Cupti::V12_8, Cupti::V13_5];

/// Whether the test may use probes and namespaces. If not, it is reported as skipped.
pub fn privileged() -> bool {
    let allowed = rustix::thread::capabilities(None)
        .unwrap()
        .effective
        .contains(CapabilitySet::SYS_ADMIN);
    if !allowed {
        skip("it needs root, for eBPF");
    }
    allowed
}

/// Reports the running test as skipped. Call it on the test's own thread, which has the test's
/// name.
pub fn skip(reason: &str) {
    monitor_rig::skip(std::thread::current().name().unwrap_or("a test"), reason);
}

pub fn sim(version: Cupti) -> Sim {
    Sim::build(version).unwrap()
}

/// A run at `hook` coverage, and one at `full` if the test may use probes.
pub fn at_each_coverage() -> Vec<(&'static str, Run)> {
    let as_root = rustix::process::geteuid().is_root();
    let unprivileged = Run::under(if as_root {
        &["setpriv", "--bounding-set", "-all"]
    } else {
        &[]
    });
    let mut runs = vec![("hook", unprivileged)];
    if privileged() {
        runs.push(("full", Run::new()));
    }
    runs
}

pub fn source(name: &str) -> PathBuf {
    monitor_rig::workspace().join(format!("tests/workloads/{name}.c"))
}

/// The blocks of code in a page of the manual that are marked as of `language`.
pub fn blocks_of(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(monitor_rig::workspace().join("docs").join(page)).unwrap();
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0.to_owned())
        .collect()
}

/// A `PATH` in which `monitor` is the one under test.
pub fn path_with_monitor() -> String {
    format!(
        "{}:{}",
        Path::new(MONITOR).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    )
}

/// Builds a workload that needs no vendor's headers.
pub fn plain_workload(name: &str) -> PathBuf {
    monitor_rig::sim::compile(&[source(name)], &["-ldl"], name).unwrap()
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Repeats `attempt` until it yields a value, and fails the test after two minutes.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(2);
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// As [`eventually`], for a condition that yields no value.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A `monitor run` that is being put together.
pub struct Run {
    pub command: Command,
    store: Store,
}

/// A folder of tables.
pub struct Store(TempDir);

/// A `monitor run` that is under way. It is killed if the test fails.
pub struct Running {
    pub child: KillOnDrop,
    pub stdout: BufReader<ChildStdout>,
    pub store: Store,
}

pub struct KillOnDrop(pub Child);

/// A `monitor run` that has ended.
pub struct Recording {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub store: Store,
}

impl Run {
    pub fn new() -> Self {
        Self::under(&[])
    }

    /// Starts the monitor through other programs, such as `setpriv`.
    pub fn under(wrapper: &[&str]) -> Self {
        let store = Store::new();
        let mut words = wrapper.iter().copied().chain([MONITOR, "run", "-o"]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .arg(store.path())
            .env_remove("CUDA_INJECTION64_PATH")
            .env_remove("CUDA_VISIBLE_DEVICES");
        Self { command, store }
    }

    pub fn on(self, sim: &Sim) -> Self {
        self.env("LD_LIBRARY_PATH", sim.library_path())
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.command.args(flags);
        self
    }

    pub fn start(mut self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Running {
        self.command.arg("--").arg(program).args(arguments);
        // A file, so that a long summary never fills a pipe that nobody reads.
        let stderr = std::fs::File::create(self.store.0.path().join("stderr")).unwrap();
        let mut child = self
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .unwrap();
        Running {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child: KillOnDrop(child),
            store: self.store,
        }
    }

    /// Runs a program, which must succeed.
    pub fn record(self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Recording {
        let recording = self.start(program, arguments).finish();
        assert!(
            recording.status.success(),
            "{}: {}",
            recording.status,
            recording.stderr
        );
        recording
    }

    /// Runs a workload on the simulated driver.
    pub fn workload(self, sim: &Sim, name: &str, arguments: &[&str]) -> Recording {
        self.on(sim).record(sim.workload(name).unwrap(), arguments)
    }
}

impl Running {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.0.id(), which);
    }

    /// Closes the command's stdin and waits for the end.
    pub fn finish(mut self) -> Recording {
        drop(self.child.0.stdin.take());
        let stdout = std::io::read_to_string(self.stdout).unwrap();
        let status = self.child.0.wait().unwrap();
        let stderr = std::fs::read_to_string(self.store.0.path().join("stderr")).unwrap();
        Recording {
            status,
            stdout,
            stderr,
            store: self.store,
        }
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Recording {
    /// The workload's lines of JSON.
    pub fn printed(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn says(&self, text: &str) {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
    }
}

impl std::ops::Deref for Recording {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Store {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("store")
    }

    /// The result of a query, as a list of lists.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        query(&self.path(), sql)
    }

    /// The only row of a query.
    #[track_caller]
    pub fn row(&self, sql: &str) -> Value {
        let mut rows = self.rows(sql);
        assert_eq!(rows.as_array().unwrap().len(), 1, "{sql}: {rows}");
        rows[0].take()
    }

    /// The only value of a query.
    #[track_caller]
    pub fn count(&self, sql: &str) -> i64 {
        self.row(sql)[0].as_i64().unwrap()
    }

    /// The last coverage of each process.
    pub fn coverage(&self) -> Value {
        self.row("select list(coverage order by pid) from (select pid, arg_max(coverage, time_ns) coverage from processes group by process, pid)")[0].take()
    }

    #[track_caller]
    pub fn lost_nothing(&self) {
        assert_eq!(
            self.rows("select stage, reason, count from losses"),
            serde_json::json!([])
        );
    }
}

#[track_caller]
pub fn query(store: &Path, sql: &str) -> Value {
    monitor_rig::duckdb::query(store, sql)
        .unwrap()
        .into_iter()
        .map(Value::Array)
        .collect()
}
