//! The run that this process is part of: the monitor's plan for it, and the files through which the
//! library answers.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use monitor_vendor::lock;
use monitor_wire::lab::{self, Plan};

pub(crate) struct Run {
    pub(crate) folder: PathBuf,
    pub(crate) plan: Plan,
}

/// `None` in a process that has outlived its run.
pub(crate) static RUN: LazyLock<Option<Run>> = LazyLock::new(|| {
    let folder = PathBuf::from(std::env::var_os(monitor_wire::env::LAB)?);
    let plan: Plan = serde_json::from_slice(&std::fs::read(folder.join(lab::PLAN)).ok()?).ok()?;
    if let Some(wanted) = &plan.wanted
        && let Some(deadline_ns) = wanted.deadline_ns
    {
        end_process_at(deadline_ns);
    }
    Some(Run { folder, plan })
});

/// Ends this process at the deadline. The monitor can end only its own child, and the process that
/// hangs may be a descendant of that.
fn end_process_at(deadline_ns: u64) {
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(Duration::from_nanos(
            deadline_ns.saturating_sub(monitor_wire::now_ns()),
        ));
        // SAFETY: it runs nothing of the program's.
        unsafe { libc::_exit(124) }
    });
}

/// Adds a line to one of the run's files, in one write, since other processes may be adding theirs.
pub(crate) fn append(file: &str, line: &str) -> std::io::Result<()> {
    let run = RUN.as_ref().ok_or(std::io::ErrorKind::NotFound)?;
    File::options()
        .append(true)
        .create(true)
        .open(run.folder.join(file))?
        .write_all(format!("{line}\n").as_bytes())
}

/// Tells the user something, once.
pub(crate) fn note(text: &str) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut said = lock(&SAID);
    if said.len() < 100 && !said.iter().any(|known| known == text) {
        said.push(text.to_owned());
        let _ = append(lab::NOTES, text);
    }
}
