//! Reads a process's libraries and attaches the probes to them. Every step can block on the job's
//! files, so none of this runs on the thread that drains the rings.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use monitor_wire::CLAIM_SYMBOL;
use monitor_wire::api::{self, Library};
use rustc_hash::FxHashMap;

use super::attachment::cookie;
use super::closer::Closer;
use super::link_set::{Group, Launcher, LinkSet};
use super::links::{Link, Linker, Program};
use super::{ProbeError, ProbeOptions, Sites, exits, seccomp, sites};
use crate::held_file::{HeldFile, Version};
use crate::maps::{self, Code};
use crate::pool::lock;
use crate::target::{self, Target};

const MAX_CACHED_FILES: usize = 256;
/// No real program maps this many GPU libraries.
const MAX_FILES: usize = 16;
const CLOSING_PAUSE: Duration = Duration::from_millis(20);

/// What the threads that attach probes share.
pub(super) struct Prober {
    options: ProbeOptions,
    pub(super) linker: Linker,
    pub(super) closer: Closer,
    /// Unknown until the first process is probed.
    pub(super) returns_are_safe: OnceLock<bool>,
    /// Held while that is being found out.
    trial: Mutex<()>,
    /// One file has other sites under another library's name.
    sites: Mutex<FxHashMap<(Version, Target), Sites>>,
}

/// One round of probing what is new in a process.
pub(crate) struct Round {
    pub(super) prober: Arc<Prober>,
    pub(super) pid: i32,
    pub(super) watch: u32,
    pub(super) set: Arc<Mutex<LinkSet>>,
    /// The set's epoch when the round was asked for.
    pub(super) epoch: u32,
    /// Whether the vendors' libraries are left alone.
    pub(super) only_hook: bool,
}

/// What a round found.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) uses_xrt: bool,
    /// The first failure, unless the process has ended.
    pub(crate) failure: Option<String>,
}

impl Prober {
    pub(super) fn new(options: ProbeOptions, linker: Linker) -> Self {
        Self {
            options,
            linker,
            closer: Closer::new(),
            returns_are_safe: OnceLock::new(),
            trial: Mutex::default(),
            sites: Mutex::default(),
        }
    }

    /// Whether return probes may be used on this kernel. The first call tries one.
    pub(super) fn returns_are_safe(&self) -> Result<bool, ProbeError> {
        let _trial = lock(&self.trial);
        if let Some(known) = self.returns_are_safe.get() {
            return Ok(*known);
        }
        let mut links = Vec::new();
        let safe = seccomp::child_survives(&self.linker, &mut links)?;
        self.closer.close(links);
        if !safe {
            tracing::warn!(
                "on this kernel a return probe kills a process under seccomp, so the probes record no call's end; a kernel update mends it"
            );
        }
        Ok(*self.returns_are_safe.get_or_init(|| safe))
    }

    /// The sites of a file. They are cached, since every rank of a job maps the same files.
    fn sites_of(&self, held: &HeldFile, code: &Code, target: Target) -> Result<Sites, ProbeError> {
        let key = (held.version(), target);
        if let Some(sites) = lock(&self.sites).get(&key) {
            return Ok(sites.clone());
        }
        let file = held.open().map_err(|source| ProbeError::Open {
            path: code.path.clone(),
            source,
        })?;
        let found = sites::find(&file, |name| match target {
            Target::Hook => (name == CLAIM_SYMBOL).then_some(None),
            Target::Vendor(library) => api::by_name(name)
                .filter(|api| api.library == library && api.is_followed(self.options.launch_layer))
                .map(Some),
        });
        let mut sites = found.map_err(|source| ProbeError::Elf {
            path: code.path.clone(),
            source,
        })?;
        if target == Target::Vendor(Library::Xrt) {
            exits::find(&file, &mut sites);
        }
        let sites: Sites = sites.into();
        let mut cache = lock(&self.sites);
        if cache.len() >= MAX_CACHED_FILES {
            cache.clear();
        }
        cache.insert(key, sites.clone());
        Ok(sites)
    }
}

impl Round {
    /// Tries every library that has not been tried, and puts back launch probes that are wanted.
    pub(crate) fn run(self) -> Outcome {
        let mut libraries = target::libraries_of(self.pid);
        let uses_xrt = includes(&libraries, Library::Xrt);
        // Under HIP, a probe of HSA would cost a trap and overwrite the enclosing launch's id.
        if includes(&libraries, Library::Hip) {
            libraries.retain(|(_, target)| *target != Target::Vendor(Library::Hsa));
            let links = lock(&self.set).take(Group::Hsa);
            self.prober.closer.close(links);
        }
        if self.only_hook {
            libraries.retain(|(_, target)| *target == Target::Hook);
        }
        // With the hook's marker probed, the other libraries can follow at any later time.
        libraries.sort_by_key(|(_, target)| *target != Target::Hook);

        let mut result = self.restore_launches();
        for (code, target) in &libraries {
            let attached = self.attach(code, *target);
            result = result.and(attached);
        }
        // A process that ends while it is being probed is not worth a warning.
        let is_alive = || maps::code_of(self.pid).is_ok_and(|code| !code.is_empty());
        let failure = result.err().filter(|_| is_alive());
        Outcome {
            uses_xrt,
            failure: failure.map(|error| error.to_string()),
        }
    }

    /// Runs `change` on the process's set, unless its probes have been taken off since this round
    /// was asked for.
    fn with_set<T>(&self, change: impl FnOnce(&mut LinkSet) -> T) -> Option<T> {
        let mut set = lock(&self.set);
        (set.epoch == self.epoch).then(|| change(&mut set))
    }

    /// Probes a library, unless that has been tried.
    fn attach(&self, code: &Code, target: Target) -> Result<(), ProbeError> {
        let is_new = self.with_set(|set| {
            set.tried.len() < MAX_FILES && set.tried.insert((code.inode, code.path.clone()))
        });
        if is_new != Some(true) {
            return Ok(());
        }
        // The trial forks. It comes before any library is open, or its child would have to close
        // that.
        self.prober.returns_are_safe()?;
        let file = code.hold(self.pid).map_err(|source| ProbeError::Open {
            path: code.path.clone(),
            source,
        })?;
        let sites = self.prober.sites_of(&file, code, target)?;
        self.link(&file, &sites, Group::Rest)?;
        self.link(&file, &sites, Group::Hsa)?;
        let has_launches = sites
            .iter()
            .any(|site| Group::of(site.function) == Group::Launches);
        if has_launches {
            let launcher = Arc::new(Launcher {
                file,
                sites: sites.clone(),
            });
            self.link_launches(&launcher)?;
            self.with_set(|set| set.launchers.push(launcher));
        }
        self.with_set(|set| {
            set.has_marker |= target == Target::Hook && !sites.is_empty();
            set.has_hsa |= target == Target::Vendor(Library::Hsa);
        });
        tracing::debug!(
            "probed {} functions of {} in process {}",
            sites.len(),
            code.path.display(),
            self.pid
        );
        Ok(())
    }

    /// Puts the launch probes back on. After a failure, none is on and none is wanted.
    fn restore_launches(&self) -> Result<(), ProbeError> {
        let missing = self.with_set(|set| set.unlinked_launchers());
        for launcher in missing.unwrap_or_default() {
            if let Err(error) = self.link_launches(&launcher) {
                let links = self.with_set(LinkSet::stop_launches);
                self.prober.closer.close(links.unwrap_or_default());
                return Err(error);
            }
        }
        Ok(())
    }

    fn link_launches(&self, launcher: &Arc<Launcher>) -> Result<(), ProbeError> {
        if self.with_set(|set| set.wants_launches) != Some(true) {
            return Ok(());
        }
        let mut links = Vec::new();
        let result = self.make_links(&launcher.file, &launcher.sites, Group::Launches, &mut links);
        if result.is_ok() {
            self.with_set(|set| set.keep_launches(launcher, &mut links));
        }
        self.prober.closer.close(links);
        result
    }

    fn link(&self, file: &HeldFile, sites: &Sites, group: Group) -> Result<(), ProbeError> {
        let mut links = Vec::new();
        let result = self.make_links(file, sites, group, &mut links);
        self.with_set(|set| set.keep(group, &mut links));
        self.prober.closer.close(links);
        result
    }

    /// Attaches the programs to those of a file's sites that are in `group`.
    fn make_links(
        &self,
        file: &HeldFile,
        sites: &Sites,
        group: Group,
        links: &mut Vec<Link>,
    ) -> Result<(), ProbeError> {
        loop {
            match self.with_set(|set| set.is_closing()) {
                Some(true) => std::thread::sleep(CLOSING_PAUSE),
                Some(false) => break,
                None => return Ok(()),
            }
        }
        let may_return = self.prober.returns_are_safe()?;
        let options = &self.prober.options;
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
                .is_some_and(|api| api.class.can_block() || options.call_times);
            let has_return = can_see_return && wants_return;
            let cookie = cookie(self.watch, site.function, has_return, options.stacks).pack();
            entries.push((site.offset, cookie));
            if has_return && can_throw {
                exits.extend(site.exits.iter().map(|exit| (*exit, cookie)));
            } else if has_return {
                returns.push((site.offset, cookie));
            }
        }
        let linker = &self.prober.linker;
        // Returns first, or a call entered in between would stay open for good.
        linker.attach(Program::Return, file, &returns, self.pid, links)?;
        linker.attach(Program::Ret, file, &exits, self.pid, links)?;
        let program = if sites.iter().all(|site| site.function.is_none()) {
            Program::Claim
        } else {
            Program::Entry
        };
        linker.attach(program, file, &entries, self.pid, links)
    }
}

fn includes(libraries: &[(Code, Target)], library: Library) -> bool {
    libraries
        .iter()
        .any(|(_, target)| *target == Target::Vendor(library))
}
