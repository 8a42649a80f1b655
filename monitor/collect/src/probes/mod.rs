//! The eBPF side: loading the programs, attaching them to a process, and reading their maps.

mod attachment;
mod closer;
mod exits;
mod links;
mod multi;
pub mod placement;
pub mod sites;
mod trials;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use aya::maps::{Array, HashMap, HashOfMaps, Map, MapData, MapError, RingBuf};
use aya::{Ebpf, EbpfLoader};
use monitor_ebpf::{CallEvent, Counters, MAX_PROCESSES, Recipe, Slot, StackEvent, Thread};
use monitor_wire::api::{self, Api, LaunchLayer, Library};
use monitor_wire::{CLAIM_SYMBOL, HOOK_FILE_STEM};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromBytes;

pub(crate) use self::attachment::{Attachment, Group};
use self::closer::Closer;
pub use self::links::LinkKind;
use self::links::Linker;
use self::sites::Site;
pub use self::trials::Trial;

const MAX_CACHED_FILES: usize = 256;

/// How processes are probed.
#[derive(Clone, Copy, Debug)]
pub struct ProbeOptions {
    /// The kind of link.
    pub links: LinkKind,
    /// The library in which CUDA launches are probed.
    pub launch_layer: LaunchLayer,
    /// Whether launches get a return probe too.
    pub call_times: bool,
    /// Whether the stack of each call that makes work is walked.
    pub stacks: bool,
    /// The size of the ring of calls, a power of two.
    pub ring_bytes: u32,
}

/// Why there are no probes, at all or on one process.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The monitor lacks the privilege.
    #[error("no privilege for eBPF probes; for them, run as root or with CAP_BPF and CAP_PERFMON")]
    Privilege,
    /// The kernel refused the object.
    #[error("cannot load the probes, which need Linux 5.15 or later: {}", chain(.0))]
    Load(#[from] aya::EbpfError),
    /// The kernel refused a program or a perf link.
    #[error("cannot set up a probe: {}", chain(.0))]
    Program(#[from] aya::programs::ProgramError),
    /// The kernel refused a change to a map.
    #[error("cannot use a BPF map: {}", chain(.0))]
    Map(#[from] MapError),
    /// The kernel has no working multi links.
    #[error("uprobe_multi links do not work on this kernel ({0}); use --links perf")]
    Multi(io::Error),
    /// The kernel refused a link.
    #[error("cannot attach probes: {0}")]
    Attach(io::Error),
    /// The process's libraries are out of reach.
    #[error("cannot open {}: {source}; another user's files need CAP_SYS_PTRACE", path.display())]
    Open {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A library is not what its name says.
    #[error("cannot probe {}: {source}", path.display())]
    Elf {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: sites::ElfError,
    },
    /// All of the probes' process slots are taken.
    #[error("{MAX_PROCESSES} processes are being probed already")]
    Full,
    /// The embedded object does not fit this code.
    #[error("the probes lack {0}")]
    Missing(&'static str),
}

fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// What a mapped file is to the probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Vendor(Library),
    Hook,
}

impl Target {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        if name.starts_with(HOOK_FILE_STEM) {
            Some(Self::Hook)
        } else {
            Library::of_file(name).map(Self::Vendor)
        }
    }
}

/// What the probes emit.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    Call(&'a CallEvent),
    Stack(&'a StackEvent),
}

/// A type of the probes, as aya wants it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);
// SAFETY: `FromBytes` types are valid for any bits, and `IntoBytes` types have no padding.
unsafe impl<T: FromBytes + zerocopy::IntoBytes + Copy + 'static> aya::Pod for Plain<T> {}

type Mailbox = Array<MapData, Plain<Slot>>;
/// A site's function, or none for the hook's marker.
type Sites = Rc<[Site<Option<&'static Api>>]>;

/// The loaded programs and their maps.
pub(crate) struct Probes {
    pub(crate) options: ProbeOptions,
    linker: Linker,
    calls: RingBuf<MapData>,
    counters: Array<MapData, Plain<Counters>>,
    threads: HashMap<MapData, u32, Plain<Thread>>,
    mailboxes: Arc<Mutex<HashOfMaps<MapData, u64, Mailbox>>>,
    log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    closer: Closer,
    returns_are_safe: Option<bool>,
    /// By device, inode and time of last change.
    sites: FxHashMap<(u64, u64, i64, i64), Sites>,
    used_counters: FxHashSet<u32>,
    last_watch: u32,
    last_mailbox: u32,
}

impl Probes {
    pub(crate) fn load(options: ProbeOptions) -> Result<Self, ProbeError> {
        // Asked first, because the loader's own complaint would be about whichever map it tried first.
        match Array::<MapData, u32>::create(1, 0) {
            Err(MapError::CreateError { io_error, .. })
                if io_error.kind() == io::ErrorKind::PermissionDenied =>
            {
                return Err(ProbeError::Privilege);
            }
            _ => {}
        }
        let loaded = EbpfLoader::new()
            .btf(None)
            .map_max_entries("CALLS", options.ring_bytes)
            .load(monitor_ebpf::OBJECT);
        let linker = loaded
            .map_err(ProbeError::from)
            .and_then(|ebpf| Linker::new(ebpf, options.links));
        let mut linker = linker.map_err(|error| {
            if has_privilege() {
                error
            } else {
                ProbeError::Privilege
            }
        })?;
        let ebpf = &mut linker.ebpf;
        let mut recipes: Array<_, Plain<Recipe>> = take_map(ebpf, "RECIPES")?;
        for api in api::all() {
            recipes.set(api.id.number().into(), Plain(api.registers), 0)?;
        }
        Ok(Self {
            options,
            calls: take_map(ebpf, "CALLS")?,
            counters: take_map(ebpf, "COUNTERS")?,
            threads: take_map(ebpf, "THREADS")?,
            mailboxes: Arc::new(Mutex::new(take_map(ebpf, "MAILBOXES")?)),
            log: aya_log::EbpfLogger::init(ebpf).ok(),
            linker,
            closer: Closer::new(),
            returns_are_safe: None,
            sites: FxHashMap::default(),
            used_counters: FxHashSet::default(),
            last_watch: 0,
            last_mailbox: 0,
        })
    }

    fn sites_of(&mut self, file: &File, target: Target) -> Result<Sites, sites::ElfError> {
        let key = file
            .metadata()
            .ok()
            .map(|file| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()));
        if let Some(sites) = key.and_then(|key| self.sites.get(&key)) {
            return Ok(sites.clone());
        }
        let mut sites = sites::find(file, |name| match target {
            Target::Hook => (name == CLAIM_SYMBOL).then_some(None),
            Target::Vendor(library) => api::by_name(name)
                .filter(|api| api.library == library && api.is_followed(self.options.launch_layer))
                .map(Some),
        })?;
        if target == Target::Vendor(Library::Xrt) {
            exits::find(file, &mut sites);
        }
        let sites: Sites = sites.into();
        if self.sites.len() >= MAX_CACHED_FILES {
            self.sites.clear();
        }
        self.sites.extend(key.map(|key| (key, sites.clone())));
        Ok(sites)
    }

    fn returns_are_safe(&mut self) -> Result<bool, ProbeError> {
        if let Some(known) = self.returns_are_safe {
            return Ok(known);
        }
        let mut links = Vec::new();
        let safe = trials::child_survives(&mut self.linker, &mut links)?;
        self.closer.run(move || drop(links));
        if !safe {
            tracing::warn!(
                "on this kernel a return probe kills a process under seccomp, so the probes record no call's end; a kernel update mends it"
            );
        }
        Ok(*self.returns_are_safe.insert(safe))
    }

    /// Hands over the calls in the ring, at most one ring's worth.
    pub(crate) fn drain(&mut self, mut each: impl FnMut(Event<'_>)) {
        for _ in 0..self.options.ring_bytes as usize / size_of::<CallEvent>() {
            let Some(item) = self.calls.next() else { break };
            if let Ok(event) = CallEvent::ref_from_bytes(&item) {
                each(Event::Call(event));
            } else if let Ok(event) = StackEvent::ref_from_bytes(&item) {
                each(Event::Stack(event));
            }
        }
        if let Some(log) = &mut self.log {
            log.flush();
        }
    }

    /// The return-probed calls that are in progress.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = CallEvent> {
        self.threads
            .iter()
            .flatten()
            .filter(|(_, thread)| thread.0.open_sp != 0)
            .map(|(_, thread)| thread.0.open)
    }

    /// Makes sure that the links do not hold up this process's exit.
    pub(crate) fn prepare_exit(&self) {
        if self.linker.uses_perf() && self.returns_are_safe.is_some() {
            closer::close_after_exit();
        }
    }
}

fn take_map<T: TryFrom<Map, Error = MapError>>(
    ebpf: &mut Ebpf,
    name: &'static str,
) -> Result<T, ProbeError> {
    Ok(ebpf
        .take_map(name)
        .ok_or(ProbeError::Missing(name))?
        .try_into()?)
}

fn has_privilege() -> bool {
    use rustix::thread::CapabilitySet as Set;
    rustix::thread::capabilities(None).is_ok_and(|sets| {
        sets.effective.contains(Set::SYS_ADMIN) || sets.effective.contains(Set::BPF | Set::PERFMON)
    })
}
