//! What the commands and the daemon say to each other on the control socket: a line of JSON each
//! way.

use monitor_live::snapshot::Snapshot;
use serde::{Deserialize, Serialize};

/// For which processes a snapshot sums up the recent kernels, copies and calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    None,
    Of(i32),
    All,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Snapshot(Detail),
    Pause,
    Resume,
}

/// The state after the request, or why it was refused.
pub type Response = Result<Snapshot, String>;
