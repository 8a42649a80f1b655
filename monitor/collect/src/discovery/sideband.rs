//! The kernel's perf records of executable mappings, forks and execs. They cost other system calls nothing.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use aya_obj::generated::{PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_sw_ids, perf_type_id};
use monitor_wire::mapping::Mapping;
use zerocopy::IntoBytes;

use super::Event;
use crate::probes::Target;

const PAGE_WORDS: usize = 512;
const DATA_WORDS: usize = 16 * PAGE_WORDS;
/// `data_head` and `data_tail` in `perf_event_mmap_page`.
const HEAD: usize = 128;
const TAIL: usize = 129;

const RECORD_MMAP: u32 = 1;
const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_FORK: u32 = 7;
const MISC_COMM_EXEC: u16 = 1 << 13;

/// One ring for each CPU.
pub(crate) struct Sideband(Vec<(OwnedFd, Mapping)>);

impl Sideband {
    /// Follows the whole host. Events that only a job inherits would be copied, for each CPU, to each of its threads.
    pub(crate) fn open() -> io::Result<Self> {
        // SAFETY: all zeroes is a valid `perf_event_attr`.
        let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
        attr.size = size_of::<perf_event_attr>() as u32;
        attr.type_ = perf_type_id::PERF_TYPE_SOFTWARE as u32;
        attr.config = perf_sw_ids::PERF_COUNT_SW_DUMMY as u64;
        for set in [
            perf_event_attr::set_exclude_kernel,
            perf_event_attr::set_mmap,
            perf_event_attr::set_task,
            perf_event_attr::set_comm,
            perf_event_attr::set_comm_exec,
        ] {
            set(&mut attr, 1);
        }
        let open = |cpu: u32| {
            // SAFETY: `attr` is as long as it says, and a descriptor that comes back is new and ours.
            let event = unsafe {
                match libc::syscall(
                    libc::SYS_perf_event_open,
                    &raw const attr,
                    -1,
                    cpu,
                    -1,
                    PERF_FLAG_FD_CLOEXEC,
                ) {
                    -1 => return Err(io::Error::last_os_error()),
                    fd => OwnedFd::from_raw_fd(fd as i32),
                }
            };
            let ring = Mapping::new(event.as_fd(), (PAGE_WORDS + DATA_WORDS) * 8, false)?;
            Ok((event, ring))
        };
        aya::util::online_cpus()
            .map_err(|(_, error)| error)?
            .into_iter()
            .map(open)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Adds the events since the last call. Returns false if some may have been lost.
    pub(super) fn drain(&self, events: &mut Vec<Event>) -> bool {
        let mut complete = true;
        let mut record = Vec::new();
        for (_, ring) in &self.0 {
            let (control, data) = ring.words().split_at(PAGE_WORDS);
            let word = |at: usize| data[at % DATA_WORDS].load(Relaxed);
            let (head, mut tail) = (
                control[HEAD].load(Acquire) as usize / 8,
                control[TAIL].load(Relaxed) as usize / 8,
            );
            // The kernel tells of a loss only with the next record, which may never come.
            complete &= head - tail < DATA_WORDS - 2 * PAGE_WORDS;
            while tail < head {
                let header = word(tail);
                let end = tail + (header >> 51).max(1) as usize;
                record.clear();
                record.extend((tail + 1..end).map(word));
                complete &= header as u32 != RECORD_LOST;
                events.extend(parse(header as u32, (header >> 32) as u16, &record));
                tail = end;
            }
            control[TAIL].store(head as u64 * 8, Release);
        }
        complete
    }
}

fn parse(kind: u32, misc: u16, body: &[u64]) -> Option<Event> {
    let (pid, second) = body
        .first()
        .map(|word| (*word as i32, (word >> 32) as i32))?;
    match kind {
        RECORD_MMAP => {
            let path = CStr::from_bytes_until_nul(body.get(4..)?.as_bytes()).ok()?;
            Target::of(Path::new(OsStr::from_bytes(path.to_bytes()))).map(|_| Event::Mapped(pid))
        }
        RECORD_COMM if misc & MISC_COMM_EXEC != 0 => Some(Event::Exec(pid)),
        // A new thread is a fork within the same process.
        RECORD_FORK if pid != second => Some(Event::Fork {
            child: pid,
            parent: second,
        }),
        _ => None,
    }
}
