//! Loads the eBPF programs, attaches them to a process's libraries, and reads their maps.

mod attachment;
mod closer;
mod exits;
mod links;
mod multi;
mod seccomp;
pub mod sites;
mod stub;
mod trials;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use aya::maps::{Array, HashMap, HashOfMaps, Map, MapData, MapError, RingBuf};
use aya::{Ebpf, EbpfLoader};
use monitor_ebpf::{ArgumentLayout, CallEvent, Counters, MAX_PROCESSES, Slot, StackEvent, Thread};
use monitor_wire::CLAIM_SYMBOL;
use monitor_wire::api::{self, Api, LaunchLayer, Library};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromBytes;

pub(crate) use self::attachment::{Attachment, Group};
use self::closer::Closer;
pub use self::links::LinkKind;
use self::links::Linker;
use self::sites::Site;
pub use self::trials::Trial;
pub use crate::released::placement;
use crate::target::Target;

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

/// An error and all of its causes, on one line.
fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        text.push_str(": ");
        text.push_str(&cause.to_string());
        source = cause.source();
    }
    text
}

/// What the probes emit.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    Call(&'a CallEvent),
    Stack(&'a StackEvent),
}

/// Lets a type of `monitor-ebpf` be the value of one of aya's maps.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);
// SAFETY: `FromBytes` types are valid for any bits, and `IntoBytes` types have no padding.
unsafe impl<T: FromBytes + zerocopy::IntoBytes + Copy + 'static> aya::Pod for Plain<T> {}

type Mailbox = Array<MapData, Plain<Slot>>;
/// The sites of one file. The hook's marker is the one without a function.
type Sites = Rc<[Site<Option<&'static Api>>]>;

/// The loaded programs and their maps.
pub(crate) struct Probes {
    pub(crate) options: ProbeOptions,
    linker: Linker,
    calls: RingBuf<MapData>,
    counters: Array<MapData, Plain<Counters>>,
    threads: HashMap<MapData, u32, Plain<Thread>>,
    mailboxes: Arc<Mutex<HashOfMaps<MapData, u64, Mailbox>>>,
    /// Passes the probes' diagnostics on to the monitor's log.
    log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    closer: Closer,
    /// Unknown until the first process is probed.
    returns_are_safe: Option<bool>,
    /// By device, inode and time of last change.
    sites: FxHashMap<(u64, u64, i64, i64), Sites>,
    used_counters: FxHashSet<u32>,
    last_watch: u32,
    last_mailbox: u32,
}

impl Probes {
    pub(crate) fn load(options: ProbeOptions) -> Result<Self, ProbeError> {
        // Checked first, because the loader's own error would name whichever map it tried first.
        if let Err(MapError::CreateError { io_error, .. }) = Array::<MapData, u32>::create(1, 0)
            && io_error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(ProbeError::Privilege);
        }
        // The verifier treats the diagnostics above this level as dead code, and so need not
        // follow them from every place that calls them.
        let log_level = log::max_level() as u8;
        let loaded = EbpfLoader::new()
            .override_global(aya_log::LEVEL, &log_level, false)
            .btf(None)
            .map_max_entries("CALLS", options.ring_bytes)
            .load(monitor_ebpf::OBJECT);
        let linker = loaded
            .map_err(ProbeError::from)
            .and_then(|ebpf| Linker::new(ebpf, options.links));
        let mut linker = match linker {
            Ok(linker) => linker,
            Err(error) if has_privilege() => return Err(error),
            Err(_) => return Err(ProbeError::Privilege),
        };
        let ebpf = &mut linker.ebpf;
        let mut layouts: Array<_, Plain<ArgumentLayout>> = take_map(ebpf, "LAYOUTS")?;
        for api in api::all() {
            layouts.set(api.id.number().into(), Plain(api.registers), 0)?;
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

    /// The sites of a file. They are cached, since every rank of a job maps the same files.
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
        if let Some(key) = key {
            self.sites.insert(key, sites.clone());
        }
        Ok(sites)
    }

    /// Whether return probes may be used on this kernel. The first call tries one.
    fn returns_are_safe(&mut self) -> Result<bool, ProbeError> {
        if let Some(known) = self.returns_are_safe {
            return Ok(known);
        }
        let mut links = Vec::new();
        let safe = seccomp::child_survives(&mut self.linker, &mut links)?;
        self.closer.run(move || drop(links));
        if !safe {
            tracing::warn!(
                "on this kernel a return probe kills a process under seccomp, so the probes record no call's end; a kernel update mends it"
            );
        }
        self.returns_are_safe = Some(safe);
        Ok(safe)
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
