//! The rows of `steps`.

use crate::ids::{BootTime, ProcessId};

/// How a step was told. The most trusted comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepMethod {
    /// The job marks it with a range.
    Range,
    /// It is one or more backward passes and an optimizer's step.
    Backward,
    /// It is a launch of a graph.
    Graph,
    /// Its work repeats.
    Period,
}

impl StepMethod {
    /// The `method` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Backward => "backward",
            Self::Graph => "graph",
            Self::Period => "period",
        }
    }

    /// The method that a value of the column stands for.
    pub fn parse(text: &str) -> Option<Self> {
        let all = [Self::Range, Self::Backward, Self::Graph, Self::Period];
        all.into_iter().find(|method| method.as_str() == text)
    }
}

/// One step of a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Whose it is.
    pub process: ProcessId,
    /// It counts from 1, since the watch began.
    pub number: u64,
    /// How it was told.
    pub method: StepMethod,
    /// The start of its first work.
    pub start: BootTime,
    /// The start of the next step, or else the end of its last work.
    pub end: BootTime,
    /// Compute, collectives without compute, and copies without either.
    pub busy_ns: [i64; 3],
    /// How many pieces of work began in it.
    pub activity: u64,
}

impl Step {
    /// How long it took.
    pub fn duration_ns(&self) -> i64 {
        self.end.ns() - self.start.ns()
    }

    /// The time in which none of the process's work ran.
    pub fn idle_ns(&self) -> i64 {
        self.duration_ns() - self.busy_ns.iter().sum::<i64>()
    }
}
