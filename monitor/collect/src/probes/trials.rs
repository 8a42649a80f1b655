//! Tries probes on a function of the monitor's own, before any job depends on the answer.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Pid, WaitOptions};

use super::links::{Link, LinkKind, Linker, Program};
use super::{ProbeError, ProbeOptions, Probes};
use crate::discovery::Sideband;
use crate::maps;

pub(super) const ROUNDS: u32 = 8;
const CALLS: u32 = 300;

/// What came of trying all that the probes need.
#[derive(Debug)]
pub struct Trial {
    /// Whether `uprobe_multi` links work. If not, perf links were used.
    pub has_multi_links: bool,
    /// How often a probed function was called.
    pub calls: u32,
    /// How many of those calls came out of the ring.
    pub seen: u32,
    /// What each cost.
    pub trap_ns: f64,
    /// Whether a process under seccomp survives a return probe.
    pub returns_are_safe: bool,
    /// Why the kernel does not report mappings, if it does not.
    pub no_perf_records: Option<io::Error>,
}

impl Trial {
    /// Loads the probes and tries them, on this process and on a child of it.
    pub fn run() -> Result<Self, ProbeError> {
        let mut probes = Probes::load(ProbeOptions {
            links: LinkKind::Auto,
            launch_layer: monitor_wire::api::LaunchLayer::Driver,
            call_times: false,
            stacks: false,
            ring_bytes: 1 << 16,
        })?;
        let (trap_ns, seen) = probes.measure_trap()?;
        Ok(Self {
            has_multi_links: !probes.linker.uses_perf(),
            calls: ROUNDS * CALLS,
            seen,
            trap_ns,
            returns_are_safe: probes.returns_are_safe()?,
            no_perf_records: Sideband::open().err(),
        })
    }
}

// SAFETY: the body keeps to the C calling convention.
#[unsafe(naked)]
extern "C" fn guinea_pig() {
    core::arch::naked_asm!("push rbp", "pop rbp", "ret");
}

/// The file and offset of the guinea pig.
pub(super) fn site() -> Result<(File, u64), ProbeError> {
    let (pid, address) = (std::process::id() as i32, guinea_pig as *const () as u64);
    let code = maps::code_of(pid)
        .map_err(ProbeError::Attach)?
        .into_iter()
        .find(|code| code.addresses.contains(&address));
    let code = code.ok_or(ProbeError::Missing("the monitor's own code"))?;
    // This name holds even after an upgrade has replaced the file. Under an explicit loader it is the loader's.
    let own = File::open("/proc/self/exe")
        .ok()
        .filter(|file| file.metadata().is_ok_and(|it| it.ino() == code.inode));
    Ok((
        own.map_or_else(|| code.open(pid), Ok)
            .map_err(ProbeError::Attach)?,
        address - code.addresses.start + code.offset,
    ))
}

/// The mean nanoseconds of a few hundred calls of the guinea pig.
pub(super) fn time_calls() -> f64 {
    let start = std::time::Instant::now();
    (0..CALLS).for_each(|_| guinea_pig());
    start.elapsed().as_nanos() as f64 / f64::from(CALLS)
}

/// Has a child that may make no system call but `exit_group` return through a probe, which on some kernels from 6.11 kills it.
pub(super) fn child_survives(
    linker: &mut Linker,
    links: &mut Vec<Link>,
) -> Result<bool, ProbeError> {
    let (file, offset) = site()?;
    let (reader, mut writer) = io::pipe().map_err(ProbeError::Attach)?;

    // SAFETY: the child runs only `sacrifice`, which is async-signal-safe.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(ProbeError::Attach(io::Error::last_os_error())),
        0 => sacrifice(reader.as_raw_fd(), writer.as_raw_fd()),
        child => child,
    };
    let attached = linker.attach(Program::Return, &file, &[(offset, 0)], child, links);
    let _ = writer.write_all(b"go");
    drop(writer);
    let status = rustix::io::retry_on_intr(|| {
        rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty())
    });
    attached?;
    Ok(
        status
            .is_ok_and(|status| status.is_some_and(|(_, status)| status.exit_status() == Some(0))),
    )
}

fn sacrifice(reader: i32, writer: i32) -> ! {
    let instruction = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(
            libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
            1,
            libc::SYS_exit_group as u32,
        ),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        instruction(
            libc::BPF_RET | libc::BPF_K,
            0,
            libc::SECCOMP_RET_KILL_PROCESS,
        ),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let mut byte = 0_u8;
    // SAFETY: the pointers are to locals. If the filter is refused, no process can have one.
    unsafe {
        libc::close(writer);
        libc::read(reader, (&raw mut byte).cast(), 1);
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const program,
        );
        guinea_pig();
        libc::_exit(0)
    }
}
