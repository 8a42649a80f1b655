//! The table of watched processes.

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::watched::Watched;

/// The watched processes, found by pid or by the number that their probes' events carry.
#[derive(Default)]
pub(super) struct Processes {
    by_pid: FxHashMap<i32, Watched>,
    pid_of_watch: FxHashMap<u32, i32>,
}

impl Processes {
    pub(super) fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub(super) fn pids(&self) -> Vec<i32> {
        self.by_pid.keys().copied().collect()
    }

    pub(super) fn get(&self, pid: i32) -> Option<&Watched> {
        self.by_pid.get(&pid)
    }

    pub(super) fn get_mut(&mut self, pid: i32) -> Option<&mut Watched> {
        self.by_pid.get_mut(&pid)
    }

    #[inline]
    pub(super) fn by_watch(&mut self, watch: u32) -> Option<&mut Watched> {
        self.by_pid.get_mut(self.pid_of_watch.get(&watch)?)
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Watched> {
        self.by_pid.values_mut()
    }

    pub(super) fn count_of_user(&self, uid: u32) -> usize {
        self.by_pid
            .values()
            .filter(|process| process.uid == uid)
            .count()
    }

    /// Adds a process. Its watched ancestors learn that they have a watched child, and so does the
    /// process itself if one of its descendants was found first.
    pub(super) fn insert(&mut self, pid: i32, mut process: Watched) {
        for ancestor in &process.ancestors {
            if let Some(ancestor) = self.by_pid.get_mut(ancestor) {
                ancestor.note_watched_child();
            }
        }
        if self
            .by_pid
            .values()
            .any(|other| other.ancestors.contains(&pid))
        {
            process.note_watched_child();
        }
        if let Some(watch) = process.watch() {
            self.pid_of_watch.insert(watch, pid);
        }
        self.by_pid.insert(pid, process);
    }

    pub(super) fn remove(&mut self, pid: i32) -> Option<Watched> {
        let process = self.by_pid.remove(&pid)?;
        if let Some(watch) = process.watch() {
            self.pid_of_watch.remove(&watch);
        }
        Some(process)
    }

    /// The pids of those that have ended.
    pub(super) fn ended(&self) -> Vec<i32> {
        let mut polls: Vec<_> = self
            .by_pid
            .values()
            .map(|process| PollFd::new(&process.pidfd, PollFlags::IN))
            .collect();
        if polls.is_empty()
            || rustix::event::poll(&mut polls, Some(&Timespec::default())).unwrap_or(0) == 0
        {
            return Vec::new();
        }
        self.by_pid
            .keys()
            .zip(&polls)
            .filter(|(_, poll)| !poll.revents().is_empty())
            .map(|(pid, _)| *pid)
            .collect()
    }
}
