//! Finds out whether a process under seccomp survives a return probe.
//!
//! From Linux 6.11 a return probe makes a system call on the process's behalf, and some kernels
//! let the process's seccomp filter kill it for that.

use std::io::{self, Write};
use std::os::fd::AsRawFd;

use rustix::process::{Pid, WaitOptions};

use super::links::{Link, Linker, Program};
use super::{ProbeError, stub};
use crate::arch;

/// Has a child return through a probe, while it may make no system call but `exit_group`.
pub(super) fn child_survives(linker: &Linker, links: &mut Vec<Link>) -> Result<bool, ProbeError> {
    let (file, offset) = stub::site()?;
    let (reader, mut writer) = io::pipe().map_err(ProbeError::Attach)?;

    // SAFETY: the child runs only `run_child`, which is async-signal-safe.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(ProbeError::Attach(io::Error::last_os_error())),
        0 => run_child(reader.as_raw_fd(), writer.as_raw_fd()),
        child => child,
    };
    let attached = linker.attach(Program::Return, &file, &[(offset, 0)], child, links);
    let _ = writer.write_all(b"go");
    drop(writer);
    let status = rustix::io::retry_on_intr(|| {
        rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty())
    });
    attached?;
    Ok(matches!(status, Ok(Some((_, status))) if status.exit_status() == Some(0)))
}

/// Waits until the probe is attached, installs the filter, and calls the probed function.
fn run_child(reader: i32, writer: i32) -> ! {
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
        arch::trial_stub();
        libc::_exit(0)
    }
}

/// One instruction of a seccomp filter. A comparison that fails skips `skip` instructions.
fn instruction(code: u32, skip: u8, operand: u32) -> libc::sock_filter {
    libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip,
        k: operand,
    }
}
