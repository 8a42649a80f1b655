//! The rows of `stalls`.

use std::sync::Arc;

use monitor_wire::api::Vendor;

use super::{Call, Caller};
use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::Name;

/// What was known, at some moment, of a process whose device had work and made no progress.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// The moment.
    pub time: BootTime,
    /// Whose it is.
    pub process: ProcessId,
    /// The last progress, or the launch of the stuck work if that is later. All rows of one stall
    /// share it.
    pub start: BootTime,
    /// How and when it ended, once it has.
    pub ending: Option<(Outcome, BootTime)>,
    /// The work that is stuck, if any is known to be outstanding.
    pub stuck: Option<Stuck>,
    /// The launches whose work has not been reported.
    pub outstanding: u64,
    /// The call that the process has been in longest.
    pub call: Option<Call>,
}

/// How a stall ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The work went on.
    Recovered,
    /// The process or the recording ended first.
    Unresolved,
    /// It was no stall after all: records that came late showed progress all along.
    Refuted,
}

/// The launch that a device does not get past.
#[derive(Clone, Debug, PartialEq)]
pub struct Stuck {
    /// Its kernel, if the hook gave a name.
    pub name: Option<Arc<Name>>,
    /// How many launches could be the stuck one. This is the likeliest of them.
    pub candidates: u32,
    /// Whether it holds back records of other work, so that the last kernel to be reported was not
    /// the last to run.
    pub hides_others: bool,
    /// Whose device it is on.
    pub vendor: Vendor,
    /// The host's index, if its stream has ever finished work.
    pub device: Option<u32>,
    /// The id of its stream, if that is known.
    pub stream: Option<u32>,
    /// The call that launched it.
    pub launch: Option<(CallId, Caller)>,
    /// The innermost range at that call.
    pub range: Option<Arc<Name>>,
}

impl Stall {
    /// Its length so far, or in all once it has ended.
    pub fn duration_ns(&self) -> i64 {
        self.ending
            .map_or(self.time, |(_, end)| end)
            .since(self.start)
            .as_nanos() as i64
    }
}

impl Outcome {
    const ALL: [Self; 3] = [Self::Recovered, Self::Unresolved, Self::Refuted];

    /// The `outcome` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Recovered => "recovered",
            Self::Unresolved => "unresolved",
            Self::Refuted => "refuted",
        }
    }

    /// The outcome that a value of the column stands for.
    pub fn from_column(text: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|outcome| outcome.as_str() == text)
    }
}
