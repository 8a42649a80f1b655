//! Tells a signal that was sent to the monitor alone from one that was sent to its whole process
//! group.
//!
//! The first must be passed on to the command. The second has reached it already, and many programs
//! take a second interrupt as "stop without saving". The kernel does not say which it was, but an
//! idle process in the group gets only the second.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::signal_set;

/// The witness process has a name of its own, so that `pkill monitor` does not pass for a signal to
/// the group.
pub const NAME: &str = "signal-witness";
/// How long the witness waits for a signal, since a service manager signals the processes of a unit
/// one after another.
const WAIT: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

/// The monitor's end of the connection. The witness exits when it is closed.
pub struct Witness(UnixStream);

impl Witness {
    /// Starts the witness, in which the `blocked` signals stay pending until it is asked.
    pub fn start(blocked: libc::sigset_t) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_secs(1)))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null());
        // SAFETY: the closure makes one async-signal-safe call, on its own copy of the set.
        unsafe {
            command.pre_exec(move || {
                libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, std::ptr::null_mut());
                Ok(())
            });
        }
        command.spawn().map(|_| Self(ours))
    }

    /// Whether the witness got `signal` too.
    pub fn also_got(&self, signal: c_int) -> io::Result<bool> {
        let mut answer = [0];
        (&self.0).write_all(&[signal as u8])?;
        (&self.0).read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

/// The witness's `main`: reads signal numbers, and answers whether each is pending.
pub fn serve() -> io::Result<()> {
    for signal in io::stdin().lock().bytes() {
        let set = signal_set([signal?.into()]);
        // SAFETY: the set and the time are initialised, and no details are asked for.
        let got = unsafe { libc::sigtimedwait(&raw const set, std::ptr::null_mut(), &WAIT) } > 0;
        io::stdout().write_all(&[got.into()])?;
        io::stdout().flush()?;
    }
    Ok(())
}
