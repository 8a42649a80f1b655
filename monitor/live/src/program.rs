//! The parts of a snapshot that say where a process is in its program: its steps and its Python threads.

use monitor_core::rows::{self, ProcessStatus};
use monitor_core::steps::StepTimes;
use serde::{Deserialize, Serialize};

/// A process's steps since the watch began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steps {
    /// How many there were.
    pub count: u64,
    /// Their time together.
    pub total_ns: i64,
    /// The median of the last 16.
    pub recent_ns: i64,
    /// The median of up to 4,096 before those.
    pub usual_ns: Option<i64>,
}

/// What the hook reads of a process's interpreter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Python {
    /// Whether its frames are read.
    pub is_read: bool,
    /// Its release if they are, and else why not.
    pub text: String,
    /// Where its threads are, once it has made no call for a second.
    pub threads: Vec<PythonThread>,
}

/// A thread of the interpreter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonThread {
    /// Its id, which Python 3.10 does not always tell.
    pub tid: Option<u32>,
    /// The innermost first.
    pub frames: Vec<PythonFrame>,
}

/// One frame of a thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonFrame {
    /// Its function's name.
    pub function: String,
    /// Its file.
    pub file: String,
    /// Its line.
    pub line: u32,
}

impl Steps {
    /// By what share the recent steps are longer than the usual one.
    pub fn growth(&self) -> Option<f64> {
        let usual_ns = self.usual_ns.filter(|ns| *ns > 0)?;
        Some(self.recent_ns as f64 / usual_ns as f64 - 1.0)
    }
}

impl From<StepTimes> for Steps {
    fn from(times: StepTimes) -> Self {
        Self {
            count: times.count,
            total_ns: times.total_ns,
            recent_ns: times.recent_ns,
            usual_ns: times.usual_ns,
        }
    }
}

impl Python {
    pub(crate) fn of(status: &ProcessStatus) -> Option<Self> {
        let found = status.python.as_ref()?;
        let (Ok(text) | Err(text)) = found;
        Some(Self {
            is_read: found.is_ok(),
            text: text.clone(),
            threads: status.python_threads.iter().map(describe_thread).collect(),
        })
    }
}

fn describe_thread(thread: &rows::PythonThread) -> PythonThread {
    let frames = thread.frames.iter().map(|frame| PythonFrame {
        function: frame.function.to_string(),
        file: frame.file.to_string(),
        line: frame.line,
    });
    PythonThread {
        tid: thread.tid,
        frames: frames.collect(),
    }
}
