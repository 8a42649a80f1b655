//! Turns the return addresses that the probes walk into rows of `stacks`.

mod symbols;

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use monitor_core::ids::{BootTime, DAY_NS, ProcessId, UnixOffset};
use monitor_core::rows::{Frame, Stack};
use monitor_ebpf::{CallEvent, MAX_FRAMES, StackEvent};
use rustc_hash::{FxHashMap, FxHashSet};

use self::symbols::Module;
use crate::maps::{self, Code};

/// The distinct stacks of one process and date.
const MAX_STACKS: usize = 1 << 14;
/// Of one process, and the open files of all.
const MAX_MAPPINGS: usize = 2048;
const MAX_MODULES: usize = 2 * MAX_MAPPINGS;
/// A file may be on a server that does not answer.
const LAST_WAIT: Duration = Duration::from_secs(10);
/// Work can start on the date after its call, and that date must have the stack too.
const LONGEST_DELAY: Duration = Duration::from_mins(10);
/// Reading the mappings of a large process takes milliseconds, and code made at run time is never among them.
const REREAD_AFTER: [Duration; 2] = [Duration::from_millis(1), Duration::from_secs(2)];

/// An address, and its file and offset.
type Place = (u64, Option<(Arc<Module>, u64)>);
/// Addresses, the file offset of the first, and the inode.
type Mapping = (Range<u64>, u64, u64, Arc<Module>);
type Job = (Stack, Vec<Place>);

/// Reads symbol tables on a thread of its own, since a large one takes longer than a ring can wait.
pub(crate) struct Symboliser {
    jobs: SyncSender<Job>,
    done: Receiver<Stack>,
    offset: UnixOffset,
    /// By device, inode and time of last change. The ranks of a job share their files.
    modules: FxHashMap<(u64, u64, i64), Weak<Module>>,
}

impl Symboliser {
    pub(crate) fn start() -> std::io::Result<Self> {
        let ((jobs, waiting), (finished, done)) = (sync_channel::<Job>(MAX_STACKS), channel());
        let work = move || {
            for (stack, places) in waiting {
                let _ = finished.send(Stack {
                    frames: frames(&places),
                    ..stack
                });
            }
        };
        std::thread::Builder::new()
            .name("symbols".to_owned())
            .spawn(work)?;
        Ok(Self {
            jobs,
            done,
            offset: crate::unix_offset(),
            modules: FxHashMap::default(),
        })
    }

    /// The stacks that are ready.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = Stack> {
        // The wall clock may have been stepped.
        self.offset = crate::unix_offset();
        self.done.try_iter()
    }

    /// Waits for the rest.
    pub(crate) fn finish(self) -> impl Iterator<Item = Stack> {
        drop(self.jobs);
        std::iter::from_fn(move || self.done.recv_timeout(LAST_WAIT).ok())
    }

    fn module(&mut self, code: &Code, pid: i32) -> Option<Arc<Module>> {
        let file = code.open(pid).ok()?;
        let key = file
            .metadata()
            .ok()
            .map(|file| (file.dev(), file.ino(), file.ctime()))?;
        self.modules.get(&key).and_then(Weak::upgrade).or_else(|| {
            self.modules.retain(|_, module| module.strong_count() > 0);
            let module = (self.modules.len() < MAX_MODULES)
                .then(|| Arc::new(Module::new(file, &code.path)))?;
            self.modules.insert(key, Arc::downgrade(&module));
            Some(module)
        })
    }
}

/// The frames of a walk. One that did not reach the thread's start gets a last frame that says so.
fn frames(places: &[Place]) -> Vec<Frame> {
    let frame = |(address, place): &Place| Frame {
        address: Some(*address),
        // The call itself is just before the address that it returns to.
        function: place
            .as_ref()
            .and_then(|(module, offset)| module.function_at(offset.saturating_sub(1))),
        module: place.as_ref().map(|(module, _)| module.path.clone()),
    };
    let mut frames: Vec<_> = places.iter().map(frame).collect();
    let is_start = |frame: &Frame| {
        frame.module.as_deref().is_some_and(|path| {
            ["/libc.so", "/libc-", "/libpthread", "/ld-"]
                .iter()
                .any(|name| path.contains(name))
        }) || matches!(
            frame.function.as_deref(),
            Some("main" | "_start" | "start_thread")
        )
    };
    let cut = if places.len() == MAX_FRAMES {
        Some(Frame::TOO_DEEP)
    } else {
        (!frames.iter().rev().take(2).any(is_start)).then_some(Frame::NO_FRAME_POINTER)
    };
    frames.extend(cut.map(|why| Frame {
        address: None,
        function: Some(why.into()),
        module: None,
    }));
    frames
}

/// One program's code and the stacks that it has shown.
#[derive(Default)]
pub(crate) struct ProcessStacks {
    /// The files are held open, so they outlive the process.
    mappings: Vec<Mapping>,
    read_at: Option<BootTime>,
    /// How long an unknown address waits for the next reading. It grows while those find nothing new.
    patience: Duration,
    /// With the date that each has been given out for.
    seen: FxHashSet<(NonZeroU64, i64)>,
    today: i64,
    generation: u32,
    /// By thread: the call that has yet to be reported, and its stack.
    pending: FxHashMap<u32, (u64, NonZeroU64)>,
    /// The calls that got no stack because there were too many distinct ones.
    pub(crate) lost: u64,
}

impl ProcessStacks {
    /// Notes the code that the process has now. What it had is kept if it has ended.
    pub(crate) fn read_mappings(&mut self, pid: i32, symboliser: &mut Symboliser, now: BootTime) {
        self.read_at = Some(now);
        let mut has_news = false;
        let mapping = |code: Code| {
            let at = self
                .mappings
                .partition_point(|(addresses, ..)| addresses.start < code.addresses.start);
            let known = self.mappings.get(at).filter(|(addresses, _, inode, _)| {
                *addresses == code.addresses && *inode == code.inode
            });
            let module = known
                .map(|(.., module)| module.clone())
                .or_else(|| symboliser.module(&code, pid))?;
            has_news |= known.is_none();
            Some((code.addresses, code.offset, code.inode, module))
        };
        let mappings: Vec<_> = maps::code_of(pid)
            .unwrap_or_default()
            .into_iter()
            .take(MAX_MAPPINGS)
            .filter_map(mapping)
            .collect();
        let [least, most] = REREAD_AFTER;
        self.patience = if has_news {
            least
        } else {
            (2 * self.patience).clamp(least, most)
        };
        if !mappings.is_empty() {
            self.mappings = mappings;
        }
    }

    /// After `exec`, the same addresses may be other code.
    pub(crate) fn forget_program(&mut self) {
        *self = Self {
            generation: self.generation + 1,
            ..Self::default()
        };
    }

    pub(crate) fn add(
        &mut self,
        process: ProcessId,
        event: &StackEvent,
        symboliser: &mut Symboliser,
        now: BootTime,
    ) {
        match self.identify(
            process,
            &event.frames[..MAX_FRAMES.min(event.depth as usize)],
            symboliser,
            now,
        ) {
            Some(stack) => drop(self.pending.insert(event.tid, (event.id, stack))),
            None => self.lost += 1,
        }
    }

    /// The id of a call's stack.
    #[inline]
    pub(crate) fn take(&mut self, call: &CallEvent) -> Option<NonZeroU64> {
        if self.pending.is_empty() {
            return None;
        }
        self.pending
            .remove(&call.tid)
            .filter(|(id, _)| *id == call.id)
            .map(|(_, stack)| stack)
    }

    /// The id of a stack, which gets its rows if it is new. There is none if too many are.
    fn identify(
        &mut self,
        process: ProcessId,
        addresses: &[u64],
        symboliser: &mut Symboliser,
        now: BootTime,
    ) -> Option<NonZeroU64> {
        let age = self.read_at.map_or(Duration::MAX, |then| now.since(then));
        // By age too, since another library may have taken the place of one.
        if age >= REREAD_AFTER[1]
            || age >= self.patience
                && addresses
                    .iter()
                    .any(|address| self.mapping(*address).is_none())
        {
            self.read_mappings(process.pid, symboliser, now);
        }
        // Without a frame pointer, what the walk took for a return address is some other value.
        let last = addresses
            .iter()
            .rposition(|address| self.mapping(*address).is_some());
        let addresses = &addresses[..addresses.len().min(last.unwrap_or(0) + 1)];
        // Below 2^53, as `process` is.
        let id = NonZeroU64::new(
            std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new()
                .hash_one((self.generation, addresses))
                >> 11,
        )?;
        let offset = symboliser.offset;
        let date = |time: BootTime| time.unix(offset).div_euclid(DAY_NS);
        for time in [now, now + LONGEST_DELAY] {
            if self.seen.contains(&(id, date(time))) {
                continue;
            }
            if std::mem::replace(&mut self.today, date(now)) != date(now) {
                self.seen.retain(|(_, its)| *its >= date(now));
            }
            if self.seen.len() >= MAX_STACKS {
                return None;
            }
            let places = addresses
                .iter()
                .map(|address| self.place(*address))
                .collect();
            symboliser
                .jobs
                .try_send((
                    Stack {
                        time,
                        process,
                        id,
                        frames: Vec::new(),
                    },
                    places,
                ))
                .ok()?;
            self.seen.insert((id, date(time)));
        }
        Some(id)
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        let at = self
            .mappings
            .partition_point(|(addresses, ..)| addresses.end <= address);
        self.mappings
            .get(at)
            .filter(|(addresses, ..)| addresses.contains(&address))
    }

    fn place(&self, address: u64) -> Place {
        let locate = |(addresses, offset, _, module): &Mapping| {
            (module.clone(), address - addresses.start + offset)
        };
        (address, self.mapping(address).map(locate))
    }
}
