//! The links of one process. The thread that attaches them adds to the set, and the collector can
//! take them off at any time, even while that thread is stuck. Nobody blocks while holding its lock.

use std::path::PathBuf;
use std::sync::Arc;

use monitor_wire::api::{Api, Library};
use rustc_hash::FxHashSet;

use super::Sites;
use super::links::Link;
use crate::held_file::HeldFile;

/// Links that are taken off together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    /// The calls that cannot block, which the governor may take off.
    Launches,
    /// HSA's functions, which come off when HIP is loaded on top of them.
    Hsa,
    Rest,
}

/// A library with launch functions.
pub(super) struct Launcher {
    pub(super) file: HeldFile,
    pub(super) sites: Sites,
}

#[derive(Default)]
pub(super) struct LinkSet {
    /// How often the set has been emptied. Links that were asked for before that are not kept.
    pub(super) epoch: u32,
    /// Indexed by [`Group`].
    links: [Vec<Link>; 3],
    /// The files that have been dealt with, by inode and path.
    pub(super) tried: FxHashSet<(u64, PathBuf)>,
    pub(super) launchers: Vec<Arc<Launcher>>,
    /// Those of them whose launch probes are on.
    linked: Vec<Arc<Launcher>>,
    pub(super) wants_launches: bool,
    pub(super) has_hsa: bool,
    /// Whether the hook's marker function is probed, through which threads claim mailbox slots.
    pub(super) has_marker: bool,
    /// Each link that is being closed, and whose place a new one may take, holds a clone.
    closing: Arc<()>,
}

impl Group {
    pub(super) fn of(function: Option<&Api>) -> Self {
        match function {
            Some(api) if api.library == Library::Hsa => Self::Hsa,
            Some(api) if !api.class.can_block() => Self::Launches,
            _ => Self::Rest,
        }
    }
}

impl LinkSet {
    pub(super) fn new() -> Self {
        Self {
            wants_launches: true,
            ..Self::default()
        }
    }

    pub(super) fn keep(&mut self, group: Group, links: &mut Vec<Link>) {
        self.links[group as usize].append(links);
    }

    /// Keeps a library's launch probes, unless they are no longer wanted.
    pub(super) fn keep_launches(&mut self, launcher: &Arc<Launcher>, links: &mut Vec<Link>) {
        if self.wants_launches {
            self.keep(Group::Launches, links);
            self.linked.push(launcher.clone());
        }
    }

    pub(super) fn unlinked_launchers(&self) -> Vec<Arc<Launcher>> {
        let mut launchers = self.launchers.clone();
        launchers.retain(|launcher| !self.linked.iter().any(|on| Arc::ptr_eq(on, launcher)));
        launchers
    }

    pub(super) fn take(&mut self, group: Group) -> Vec<Link> {
        std::mem::take(&mut self.links[group as usize])
    }

    /// Gives up the launch probes, until they are wanted again.
    pub(super) fn stop_launches(&mut self) -> Vec<Link> {
        self.wants_launches = false;
        self.linked.clear();
        let links = self.take(Group::Launches);
        self.track(links)
    }

    /// Gives up all links, and forgets what has been tried.
    pub(super) fn empty(&mut self) -> Vec<Link> {
        let next = Self {
            epoch: self.epoch + 1,
            wants_launches: self.wants_launches,
            closing: self.closing.clone(),
            ..Self::default()
        };
        let old = std::mem::replace(self, next);
        self.track(old.links.into_iter().flatten())
    }

    /// Whether links that were given up are still attached. New ones would double their calls.
    pub(super) fn is_closing(&self) -> bool {
        Arc::strong_count(&self.closing) > 1
    }

    fn track(&self, links: impl IntoIterator<Item = Link>) -> Vec<Link> {
        let tracked = |link| Box::new((link, self.closing.clone())) as Link;
        links.into_iter().map(tracked).collect()
    }
}
