//! The rows of `collectives` and `positions`.

use std::sync::Arc;

use monitor_wire::collective::Operation;

use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::Name;
use crate::ranks::{Pending, Position, Standing};

/// One operation of a rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Collective {
    /// Whose it is.
    pub process: ProcessId,
    /// The communicator's hash. A kernel that is known only by its name has none.
    pub communicator: Option<u64>,
    /// The process's rank in the communicator.
    pub rank: Option<u32>,
    /// How many ranks that has.
    pub size: Option<u32>,
    /// Its number on its [channel](crate::ranks::Channel).
    pub sequence: Option<u64>,
    /// What it is.
    pub operation: Operation,
    /// The element count of the call times the size of an element.
    pub bytes: Option<u64>,
    /// The other rank of a send or receive, or the root.
    pub peer: Option<u32>,
    /// The call that launched its kernel.
    pub id: Option<CallId>,
    /// Its kernel's node, if that call launched a graph.
    pub node: Option<u64>,
    /// When it was issued.
    pub call_start: BootTime,
    /// Its kernel's name.
    pub name: Option<Arc<Name>>,
    /// The host's index of its device.
    pub device: Option<u32>,
    /// When its kernel started and ended.
    pub times: Option<(BootTime, BootTime)>,
    /// False if it was still unfinished when the watch ended, and None if that cannot be told.
    pub is_finished: Option<bool>,
}

/// One row of a rank's standing at some moment. There is one for each unfinished operation, and for
/// each channel that has none.
#[derive(Clone, Debug, PartialEq)]
pub struct PositionRow {
    /// The moment.
    pub time: BootTime,
    /// Whose it is.
    pub process: ProcessId,
    /// The whole standing.
    pub standing: Arc<Standing>,
    /// Whether the watch of the process ends with it.
    pub is_last: bool,
    position: usize,
    pending: usize,
}

impl PositionRow {
    /// The rows of a standing. There is at least one.
    pub fn all_of(
        time: BootTime,
        process: ProcessId,
        standing: Standing,
        is_last: bool,
    ) -> Vec<Self> {
        let first = Self {
            time,
            process,
            standing: Arc::new(standing),
            is_last,
            position: 0,
            pending: 0,
        };
        let mut rows = Vec::new();
        for (position, each) in first.standing.positions.iter().enumerate() {
            for pending in 0..each.pending.len().max(1) {
                rows.push(Self {
                    position,
                    pending,
                    ..first.clone()
                });
            }
        }
        if rows.is_empty() {
            rows.push(first);
        }
        rows
    }

    /// Whether it is the first row of its moment.
    pub fn is_first(&self) -> bool {
        (self.position, self.pending) == (0, 0)
    }

    /// Its channel's position, unless the rank has no channel.
    pub fn position(&self) -> Option<&Position> {
        self.standing.positions.get(self.position)
    }

    /// Its unfinished operation, if it has one.
    pub fn pending(&self) -> Option<&Pending> {
        self.position()?.pending.get(self.pending)
    }
}
