//! Runs the user's command as a child. Signals are passed on to it and its exit status is passed
//! back, so that the caller sees no difference from running it directly.

pub mod witness;

use std::ffi::{OsStr, OsString, c_int};
use std::io::{self, ErrorKind};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use monitor_core::text::printable;
use rustix::process::{DumpableBehavior, Pid, Resource, WaitId, WaitIdOptions};
use tokio::io::unix::AsyncFd;

use self::witness::Witness;
use crate::runtime::limits::{Inherited, POLARS_THREADS};

/// The signals that are passed on, besides the real-time ones.
const SIGNALS: [c_int; 11] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGURG,
    libc::SIGWINCH,
    libc::SIGXCPU,
    libc::SIGXFSZ,
];

/// Starts the command with the signal mask and the limits that the monitor itself was given.
pub struct Launcher {
    signals: OwnedFd,
    taken: libc::sigset_t,
    mask: libc::sigset_t,
    on_child: libc::sighandler_t,
    inherited: Inherited,
}

/// A command that did not start.
pub struct SpawnFailure {
    pub message: String,
    /// 127 or 126, as from a shell.
    pub status: u8,
}

pub struct Child {
    process: std::process::Child,
    witness: Option<Witness>,
    signals: OwnedFd,
}

impl Launcher {
    /// Takes over the signals. There must be only one thread.
    pub fn before_any_thread(inherited: Inherited) -> Result<Self> {
        let set = signal_set(
            SIGNALS
                .into_iter()
                .chain([libc::SIGCHLD])
                .chain(libc::SIGRTMIN()..=libc::SIGRTMAX()),
        );
        let mut mask = signal_set([]);
        // SAFETY: the sets are initialised, and a descriptor that comes back is new and ours.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, &raw mut mask);
            // If SIGCHLD stayed ignored, the kernel would discard the command's exit status.
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()).context("cannot take over signals"),
                fd => Ok(Self {
                    signals: OwnedFd::from_raw_fd(fd),
                    taken: set,
                    mask,
                    on_child,
                    inherited,
                }),
            }
        }
    }

    pub fn spawn(
        self,
        words: &[OsString],
        environment: Vec<(&str, OsString)>,
    ) -> Result<Child, SpawnFailure> {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .envs(environment)
            .env_remove(POLARS_THREADS)
            .envs(
                self.inherited
                    .polars_threads
                    .map(|value| (POLARS_THREADS, value)),
            );
        let mask = self.mask;
        let on_child = self.on_child;
        let open_files = self.inherited.open_files;
        // SAFETY: the closure makes only system calls that are async-signal-safe, on its own
        // copies.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, on_child);
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const mask, std::ptr::null_mut());
                Ok(rustix::process::setrlimit(Resource::Nofile, open_files)?)
            });
        }
        let process = command
            .spawn()
            .map_err(|error| SpawnFailure::new(&words[0], &error))?;
        Ok(Child {
            process,
            witness: Witness::start(self.taken).ok(),
            signals: self.signals,
        })
    }
}

impl SpawnFailure {
    fn new(program: &OsStr, error: &io::Error) -> Self {
        let remedy = match error.kind() {
            ErrorKind::NotFound => {
                "no such command; check its spelling and PATH, or give its full path".to_owned()
            }
            ErrorKind::PermissionDenied => {
                "permission denied; make it executable with `chmod +x`, or run it through its \
                 interpreter"
                    .to_owned()
            }
            _ => error.to_string(),
        };
        Self {
            message: format!(
                "cannot run {}: {remedy}",
                printable(&program.to_string_lossy())
            ),
            status: if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            },
        }
    }
}

/// A signal, as read from a signalfd.
struct Received {
    signal: c_int,
    /// The sender's pid, or 0 for the kernel.
    sender: c_int,
}

impl Received {
    fn parse(info: &[u8]) -> Self {
        let member = |offset: usize| c_int::from_ne_bytes(info[offset..].as_chunks().0[0]);
        Self {
            signal: member(offset_of!(libc::signalfd_siginfo, ssi_signo)),
            sender: member(offset_of!(libc::signalfd_siginfo, ssi_pid)),
        }
    }

    /// Whether it says that the monitor has hit a resource limit, which is not the command's
    /// affair.
    fn is_own_limit(&self) -> bool {
        matches!(self.signal, libc::SIGXCPU | libc::SIGXFSZ)
            && (self.sender == 0 || self.sender == std::process::id() as c_int)
    }
}

/// The status of a child that has ended, without reaping it.
fn peek_status(pid: Pid) -> io::Result<Option<ExitStatus>> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let Some(end) = rustix::process::waitid(WaitId::Pid(pid), options)? else {
        return Ok(None);
    };
    let raw = match end.terminating_signal() {
        Some(signal) => signal,
        None => end.exit_status().unwrap_or(0) << 8,
    };
    Ok(Some(ExitStatus::from_raw(raw)))
}

impl Child {
    /// Passes signals on until the command ends. It stays a zombie, so that its status can be
    /// recorded.
    pub async fn wait(&self) -> io::Result<ExitStatus> {
        // SAFETY: the descriptor is borrowed, so it stays open for as long as it is registered.
        let signals = unsafe { AsyncFd::register(self.signals.as_fd()) }?;
        let pid = Pid::from_child(&self.process);
        let mut witness = self.witness.as_ref();
        loop {
            let mut info = [0; size_of::<libc::signalfd_siginfo>()];
            signals
                .async_io(tokio::io::Interest::READABLE, |signals| {
                    Ok(rustix::io::read(signals, &mut info)?)
                })
                .await?;
            let received = Received::parse(&info);
            let signal = received.signal;
            if signal == libc::SIGCHLD {
                if let Some(status) = peek_status(pid)? {
                    return Ok(status);
                }
                continue;
            }
            let answer = witness.and_then(|witness| witness.also_got(signal).ok());
            if answer.is_none() {
                // A late answer would be taken for that of the next signal, so stop asking.
                witness = None;
            }
            let went_to_group = answer == Some(true);
            let has_had_it = went_to_group
                && rustix::process::getpgid(Some(pid)) == Ok(rustix::process::getpgrp());
            if !received.is_own_limit() && !has_had_it {
                // SAFETY: the pid is our unreaped child's.
                unsafe { libc::kill(pid.as_raw_pid(), signal) };
            }
        }
    }

    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        self.process.kill()?;
        self.process.wait()
    }

    /// Reaps the command and ends as it did: with its code, or by its signal.
    pub fn exit_alike(mut self, status: ExitStatus) -> ExitCode {
        let _ = self.process.wait();
        let Some(signal) = status.signal() else {
            return ExitCode::from(status.code().unwrap_or(1) as u8);
        };
        // A core dump of the monitor would overwrite the command's.
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        unblock(&signal_set([signal]));
        // SAFETY: the default action runs no code of ours.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        // Reached only as pid 1, which no signal of its own can end.
        ExitCode::from(128 + signal as u8)
    }
}

/// Lets an interrupt end the monitor from some time on, in case the disk hangs.
pub fn allow_interrupts_after(delay: std::time::Duration) {
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(delay);
        unblock(&signal_set([libc::SIGINT, libc::SIGTERM]));
        std::thread::sleep(std::time::Duration::MAX);
    });
}

fn unblock(set: &libc::sigset_t) {
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, set, std::ptr::null_mut()) };
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
