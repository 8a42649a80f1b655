//! Loads the eBPF programs, attaches them to a process's libraries, and reads their maps.
//!
//! `Probes` belongs to the thread that drains the rings, and touches no file of a job's. It hands
//! out a round of probing (`prober.rs`) for another thread to run.

mod attachment;
mod closer;
mod exits;
mod link_set;
mod links;
mod mappers;
mod multi;
mod prober;
mod seccomp;
pub mod sites;
mod stub;
mod trials;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use aya::maps::{Array, HashMap, HashOfMaps, Map, MapData, MapError, RingBuf};
use aya::{Ebpf, EbpfLoader};
use monitor_ebpf::{ArgumentLayout, CallEvent, Counters, MAX_PROCESSES, Slot, StackEvent, Thread};
use monitor_wire::api::{self, Api, LaunchLayer};
use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

pub(crate) use self::attachment::Attachment;
pub use self::links::LinkKind;
use self::links::Linker;
pub(crate) use self::prober::Outcome;
use self::prober::Prober;
use self::sites::Site;
pub use self::trials::Trial;
use crate::pool::{Pool, lock};
pub use crate::released::placement;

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
type Sites = Arc<[Site<Option<&'static Api>>]>;

/// The loaded programs and their maps.
pub(crate) struct Probes {
    pub(crate) options: ProbeOptions,
    calls: RingBuf<MapData>,
    counters: Array<MapData, Plain<Counters>>,
    threads: HashMap<MapData, u32, Plain<Thread>>,
    mailboxes: Arc<Mutex<HashOfMaps<MapData, u64, Mailbox>>>,
    /// Passes the probes' diagnostics on to the monitor's log.
    log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    prober: Arc<Prober>,
    /// Takes mailboxes out of their map, which waits for the kernel.
    cleaner: Pool,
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
        let linker = match linker {
            Ok(linker) => linker,
            Err(error) if has_privilege() => return Err(error),
            Err(_) => return Err(ProbeError::Privilege),
        };
        let mut ebpf = lock(&linker.ebpf);
        let mut layouts: Array<_, Plain<ArgumentLayout>> = take_map(&mut ebpf, "LAYOUTS")?;
        for api in api::all() {
            layouts.set(api.id.number().into(), Plain(api.registers), 0)?;
        }
        let calls = take_map(&mut ebpf, "CALLS")?;
        let counters = take_map(&mut ebpf, "COUNTERS")?;
        let threads = take_map(&mut ebpf, "THREADS")?;
        let mailboxes = take_map(&mut ebpf, "MAILBOXES")?;
        let log = aya_log::EbpfLogger::init(&mut ebpf).ok();
        drop(ebpf);
        Ok(Self {
            options,
            calls,
            counters,
            threads,
            mailboxes: Arc::new(Mutex::new(mailboxes)),
            log,
            prober: Arc::new(Prober::new(options, linker)),
            cleaner: Pool::new("mailboxes"),
            used_counters: FxHashSet::default(),
            last_watch: 0,
            last_mailbox: 0,
        })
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
        if self.prober.linker.uses_perf() && self.prober.returns_are_safe.get().is_some() {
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
