//! Keeps a watched process's job, rank, pod and command up to date.

use std::time::Duration;

use monitor_core::identity::Variables;
use monitor_core::ids::BootTime;
use monitor_core::rows::Process;

use crate::identity::{self, Labels};

/// How long a process that has made no call may be a launcher that has yet to start its ranks.
const UNDECIDED: Duration = Duration::from_secs(2);
/// How often a process is looked at for children.
const PERIOD: Duration = Duration::from_secs(1);

/// Each title is a row, and some servers put their progress in it.
const MAX_TITLES: u32 = 8;

#[expect(
    clippy::struct_excessive_bools,
    reason = "each is independent of the others"
)]
pub(super) struct Identity {
    labels: Labels,
    /// Whether the labels have been read from the program that it runs.
    has_labels: bool,
    /// Whether the variables are the hook's, which are better than those read from outside.
    has_hooks_variables: bool,
    first_seen: BootTime,
    /// Whether the watch began after the process did, so that it may have worked unseen.
    was_found_running: bool,
    has_worked: bool,
    has_children: bool,
    /// How often its title has changed.
    titles: u32,
    looked_at: Option<BootTime>,
}

impl Identity {
    pub(super) fn new(labels: Labels, was_found_running: bool, now: BootTime) -> Self {
        Self {
            labels,
            has_labels: false,
            has_hooks_variables: false,
            first_seen: now,
            was_found_running,
            has_worked: false,
            has_children: false,
            titles: 0,
            looked_at: None,
        }
    }

    /// Starts again for another program. The old labels stand until the new ones are read.
    pub(super) fn start_over(&mut self, now: BootTime) {
        *self = Self::new(std::mem::take(&mut self.labels), false, now);
    }

    pub(super) fn lacks_labels(&self) -> bool {
        !self.has_labels
    }

    /// Whether a new title would be recorded.
    pub(super) fn follows_title(&self) -> bool {
        self.titles < MAX_TITLES
    }

    /// Takes the command line or title, and the labels if they were read with it.
    pub(super) fn set_command(
        &mut self,
        row: &mut Process,
        command: String,
        labels: Option<Labels>,
    ) {
        if let Some(mut labels) = labels {
            if self.has_hooks_variables {
                labels.variables = std::mem::take(&mut self.labels.variables);
            }
            self.labels = labels;
            self.has_labels = true;
            row.command = command;
        } else if self.follows_title() {
            self.titles += u32::from(command != row.command);
            row.command = command;
        }
    }

    /// Takes the variables as the hook reads them, from inside the process.
    pub(super) fn set_variables(&mut self, variables: Variables, has_worked: bool) {
        self.labels.variables = variables;
        self.has_hooks_variables = true;
        self.has_worked |= has_worked;
        // The hook knows the process's whole life.
        self.was_found_running = false;
    }

    pub(super) fn note_work(&mut self) {
        self.has_worked = true;
    }

    /// Notes that it has started another watched process.
    pub(super) fn note_watched_child(&mut self) {
        self.has_children = true;
    }

    /// Fills in the row. A launcher gets no rank: it has a rank's variables too, but it starts
    /// processes and does no GPU work.
    ///
    /// Returns false while a rank is withheld because it is too early to tell.
    pub(super) fn describe(&mut self, row: &mut Process, has_called: bool, now: BootTime) -> bool {
        if row.end.is_none() && self.looked_at.is_none_or(|then| now.since(then) >= PERIOD) {
            self.looked_at = Some(now);
            self.look_for_children(row.id.pid);
        }
        self.labels.describe(row);
        if self.has_worked {
            return true;
        }
        let is_new = now.since(self.first_seen) < UNDECIDED && !self.was_found_running;
        let is_early = is_new && !has_called && row.end.is_none();
        let is_settled = !is_early || row.rank.is_none();
        if self.has_children || is_early {
            row.rank = None;
            row.world_size = None;
        }
        is_settled
    }

    fn look_for_children(&mut self, pid: i32) {
        // A rank that hung before it was found has children too: its data loader's.
        if !self.has_worked && !self.has_children && !self.was_found_running {
            self.has_children = identity::has_children(pid);
        }
    }
}
