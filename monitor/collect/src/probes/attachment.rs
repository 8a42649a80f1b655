//! The probes of one process: putting them on, taking them off, and its mailbox.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::PoisonError;

use aya::maps::IterableMap;
use monitor_ebpf::{
    CONTROL_SLOT, Cookie, Counters, MAILBOX_FLAGS, MAILBOX_SLOTS, MAX_PROCESSES, Slot, mailbox_key,
};
use monitor_wire::api::{Api, Class, Library};
use monitor_wire::loss::Reason;
use rustc_hash::FxHashSet;

use super::links::{Link, Program};
use super::{Mailbox, Plain, ProbeError, Probes, Sites};
use crate::maps;
use crate::target::Target;

/// No real program maps this many GPU libraries.
const MAX_FILES: usize = 16;

/// Links that are taken off together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Group {
    /// The calls that cannot block, which the governor may take off.
    Launches,
    /// HSA's functions, which come off when HIP is loaded on top of them.
    Hsa,
    Rest,
}

/// The probes on one process.
pub(crate) struct Attachment {
    /// The number that its events carry.
    pub(crate) watch: u32,
    pid: i32,
    /// Indexed by [`Group`].
    pub(super) links: [Vec<Link>; 3],
    /// The files that have been dealt with, by inode and path.
    tried: FxHashSet<(u64, PathBuf)>,
    /// Those of them with launch functions.
    launchers: Vec<(Rc<File>, Sites)>,
    pub(crate) launches_are_on: bool,
    has_hsa: bool,
    /// Whether the hook's marker function is probed, through which threads claim mailbox slots.
    has_marker: bool,
    /// With its generation.
    mailbox: Option<(u32, Mailbox)>,
    /// The counters as they were when losses were last taken.
    counted: Counters,
}

impl Attachment {
    /// Whether a library that all of the process's launches pass has been probed.
    pub(crate) fn sees_launches(&self) -> bool {
        self.has_hsa || !self.launchers.is_empty()
    }

    /// Tells the hook whether the launch probes are off.
    fn tell_hook(&mut self) -> Result<(), ProbeError> {
        let mut control = Slot::default();
        control.id = (!self.launches_are_on).into();
        if let Some((_, mailbox)) = &mut self.mailbox {
            mailbox.set(CONTROL_SLOT, Plain(control), 0)?;
        }
        Ok(())
    }
}

impl Group {
    fn of(function: Option<&Api>) -> Self {
        match function {
            Some(api) if api.library == Library::Hsa => Self::Hsa,
            Some(api) if !api.class.can_block() => Self::Launches,
            _ => Self::Rest,
        }
    }
}

impl Probes {
    /// Reserves counters for a process. Nothing is probed yet.
    pub(crate) fn new_attachment(&mut self, pid: i32) -> Result<Attachment, ProbeError> {
        let mut candidates = (1..=MAX_PROCESSES).map(|step| self.last_watch.wrapping_add(step));
        let watch = candidates
            .find(|watch| !self.used_counters.contains(&(watch % MAX_PROCESSES)))
            .ok_or(ProbeError::Full)?;
        let mut counted = Counters::default();
        // No program makes a call every nanosecond, so an earlier monitor's ids are all lower.
        counted.next_id = monitor_wire::now_ns();
        self.counters
            .set(watch % MAX_PROCESSES, Plain(counted), 0)?;
        self.used_counters.insert(watch % MAX_PROCESSES);
        self.last_watch = watch;
        Ok(Attachment {
            watch,
            pid,
            links: Default::default(),
            tried: FxHashSet::default(),
            launchers: Vec::new(),
            launches_are_on: true,
            has_hsa: false,
            has_marker: false,
            mailbox: None,
            counted,
        })
    }

    /// Probes a library, unless that has been tried.
    pub(crate) fn attach(
        &mut self,
        to: &mut Attachment,
        code: &maps::Code,
        target: Target,
    ) -> Result<(), ProbeError> {
        if to.tried.len() >= MAX_FILES || !to.tried.insert((code.inode, code.path.clone())) {
            return Ok(());
        }
        let file = code.open(to.pid).map_err(|source| ProbeError::Open {
            path: code.path.clone(),
            source,
        })?;
        let sites = self
            .sites_of(&file, target)
            .map_err(|source| ProbeError::Elf {
                path: code.path.clone(),
                source,
            })?;
        self.link(to, &file, &sites, Group::Rest)?;
        self.link(to, &file, &sites, Group::Hsa)?;
        if to.launches_are_on {
            self.link(to, &file, &sites, Group::Launches)?;
        }
        tracing::debug!(
            "probed {} functions of {} in process {}",
            sites.len(),
            code.path.display(),
            to.pid
        );
        to.has_marker |= target == Target::Hook && !sites.is_empty();
        to.has_hsa |= target == Target::Vendor(Library::Hsa);
        if sites
            .iter()
            .any(|site| Group::of(site.function) == Group::Launches)
        {
            to.launchers.push((Rc::new(file), sites));
        }
        Ok(())
    }

    /// Attaches the programs to those of a file's sites that are in `group`.
    fn link(
        &mut self,
        to: &mut Attachment,
        file: &File,
        sites: &Sites,
        group: Group,
    ) -> Result<(), ProbeError> {
        let may_return = self.returns_are_safe()?;
        let mut entries = Vec::new();
        let mut returns = Vec::new();
        let mut exits = Vec::new();
        for site in sites
            .iter()
            .filter(|site| Group::of(site.function) == group)
        {
            let can_throw = site.function.is_some_and(|api| api.library == Library::Xrt);
            let can_see_return = if can_throw {
                !site.exits.is_empty()
            } else {
                may_return
            };
            let wants_return = site
                .function
                .is_some_and(|api| api.class.can_block() || self.options.call_times);
            let has_return = can_see_return && wants_return;
            let cookie = cookie(to.watch, site.function, has_return, self.options.stacks).pack();
            entries.push((site.offset, cookie));
            if has_return && can_throw {
                exits.extend(site.exits.iter().map(|exit| (*exit, cookie)));
            } else if has_return {
                returns.push((site.offset, cookie));
            }
        }
        let links = &mut to.links[group as usize];
        // Returns first, or a call entered in between would stay open for good.
        self.linker
            .attach(Program::Return, file, &returns, to.pid, links)?;
        self.linker
            .attach(Program::Ret, file, &exits, to.pid, links)?;
        let program = if sites.iter().all(|site| site.function.is_none()) {
            Program::Claim
        } else {
            Program::Entry
        };
        self.linker.attach(program, file, &entries, to.pid, links)
    }

    /// Puts the launch probes on or takes them off. The hook is told to do without them whenever
    /// one may be missing.
    pub(crate) fn switch_launches(
        &mut self,
        of: &mut Attachment,
        on: bool,
    ) -> Result<(), ProbeError> {
        if on {
            for (file, sites) in of.launchers.clone() {
                if let Err(error) = self.link(of, &file, &sites, Group::Launches) {
                    self.detach_group(of, Group::Launches);
                    return Err(error);
                }
            }
        }
        of.launches_are_on = on;
        of.tell_hook()?;
        if !on {
            self.detach_group(of, Group::Launches);
        }
        Ok(())
    }

    /// Gives a process a new mailbox, and returns its generation and descriptor.
    pub(crate) fn open_mailbox(
        &mut self,
        of: &mut Attachment,
    ) -> Result<Option<(u32, OwnedFd)>, ProbeError> {
        self.close_mailbox(of);
        if !of.has_marker {
            return Ok(None);
        }
        let mailbox = Mailbox::create(MAILBOX_SLOTS, MAILBOX_FLAGS)?;
        let file = mailbox
            .map()
            .fd()
            .as_fd()
            .try_clone_to_owned()
            .map_err(ProbeError::Attach)?;
        self.last_mailbox = self.last_mailbox.checked_add(1).unwrap_or(1);
        self.mailboxes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(mailbox_key(of.watch, self.last_mailbox), &mailbox, 0)?;
        of.mailbox = Some((self.last_mailbox, mailbox));
        of.tell_hook()?;
        Ok(Some((self.last_mailbox, file)))
    }

    fn close_mailbox(&mut self, of: &mut Attachment) {
        if let Some((generation, _)) = of.mailbox.take() {
            let mailboxes = self.mailboxes.clone();
            let key = mailbox_key(of.watch, generation);
            self.closer.run(move || {
                if let Ok(mut mailboxes) = mailboxes.lock() {
                    let _ = mailboxes.remove(&key);
                }
            });
        }
    }

    /// Takes a process's probes off, in the background.
    pub(crate) fn detach(&mut self, mut attachment: Attachment) {
        self.close_mailbox(&mut attachment);
        self.used_counters
            .remove(&(attachment.watch % MAX_PROCESSES));
        for link in attachment.links.into_iter().flatten() {
            self.closer.run(move || drop(link));
        }
    }

    /// Takes one group off, in the background. Entries go first, so that no call is left open.
    pub(crate) fn detach_group(&mut self, of: &mut Attachment, group: Group) {
        let links = std::mem::take(&mut of.links[group as usize]);
        if !links.is_empty() {
            self.closer.run(move || {
                for link in links.into_iter().rev() {
                    drop(link);
                }
            });
        }
    }

    /// The calls of a process that were lost since the last look, with the reasons.
    pub(crate) fn take_losses(&self, of: &mut Attachment) -> [(Reason, u64); 3] {
        let now = self
            .counters
            .get(&(of.watch % MAX_PROCESSES), 0)
            .map_or(of.counted, |counters| counters.0);
        let before = std::mem::replace(&mut of.counted, now);
        [
            (Reason::ProbeRingFull, now.ring_full - before.ring_full),
            (
                Reason::ProbeRingFullStacks,
                now.stacks_lost - before.stacks_lost,
            ),
            (
                Reason::TooManyThreads,
                now.threads_full - before.threads_full,
            ),
        ]
    }
}

/// What the probe of a function is told. The hook's marker has no function.
pub(super) fn cookie(watch: u32, function: Option<&Api>, has_return: bool, stacks: bool) -> Cookie {
    let Some(api) = function else {
        return Cookie {
            watch,
            api: 0,
            flags: 0,
        };
    };
    let flags = [
        (has_return, Cookie::RETURNS),
        (api.library.is_driver(), Cookie::DRIVER),
        (api.class.enqueues(), Cookie::ENQUEUES),
        (api.library == Library::Hip, Cookie::CALLS_SIBLINGS),
        (api.class == Class::Sync, Cookie::WAITS),
        (stacks && api.class.enqueues(), Cookie::STACK),
    ];
    Cookie {
        watch,
        api: api.id.number(),
        flags: flags
            .into_iter()
            .filter(|(is_set, _)| *is_set)
            .map(|(_, flag)| flag)
            .sum(),
    }
}
