//! Starts the command and stands in for it, so that its caller cannot tell the difference.

use std::ffi::{OsString, c_int};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use monitor_core::text::printable;
use rustix::process::{DumpableBehavior, Pid, Resource, WaitId, WaitIdOptions};
use tokio::io::unix::AsyncFd;

use super::witness::Witness;
use crate::runtime::limits::{Inherited, POLARS_THREADS};

/// Those that are passed on, besides the real-time ones.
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

/// What the monitor changes in itself, as it was before. The command gets it back.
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
            // Left ignored, it would take the command's status with it.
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
        let (mask, on_child, open_files) = (self.mask, self.on_child, self.inherited.open_files);
        // SAFETY: the closure makes only system calls that are async-signal-safe, on its own copies.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, on_child);
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const mask, std::ptr::null_mut());
                Ok(rustix::process::setrlimit(Resource::Nofile, open_files)?)
            });
        }
        command.spawn().map(|process| Child { process, witness: Witness::start(self.taken).ok(), signals: self.signals }).map_err(|error| {
            let (status, remedy) = match error.kind() {
                ErrorKind::NotFound => (127, "no such command; check its spelling and PATH, or give its full path".to_owned()),
                ErrorKind::PermissionDenied => (126, "permission denied; make it executable with `chmod +x`, or run it through its interpreter".to_owned()),
                _ => (126, error.to_string()),
            };
            SpawnFailure { message: format!("cannot run {}: {remedy}", printable(&words[0].to_string_lossy())), status }
        })
    }
}

impl Child {
    /// Passes signals on until the command ends. It stays a zombie, so that its status can be recorded.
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
            let member = |offset: usize| c_int::from_ne_bytes(info[offset..].as_chunks().0[0]);
            let signal = member(std::mem::offset_of!(libc::signalfd_siginfo, ssi_signo));
            if signal == libc::SIGCHLD {
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
                if let Some(end) = rustix::process::waitid(WaitId::Pid(pid), options)? {
                    return Ok(ExitStatus::from_raw(
                        end.terminating_signal()
                            .unwrap_or(end.exit_status().unwrap_or(0) << 8),
                    ));
                }
                continue;
            }
            let is_our_own_limit = [libc::SIGXCPU, libc::SIGXFSZ].contains(&signal)
                && [0, std::process::id() as c_int].contains(&member(std::mem::offset_of!(
                    libc::signalfd_siginfo,
                    ssi_pid
                )));
            let went_to_group = witness.map(|witness| witness.also_got(signal));
            // An answer that is late would be taken for the next one.
            witness = witness.filter(|_| matches!(went_to_group, Some(Ok(_))));
            let has_had_it = matches!(went_to_group, Some(Ok(true)))
                && rustix::process::getpgid(Some(pid)) == Ok(rustix::process::getpgrp());
            if !is_our_own_limit && !has_had_it {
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
        // Our core must not take the place of the command's.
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

pub fn signal_set(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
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
