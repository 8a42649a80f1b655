//! Demangles the jobs' symbols in a process of its own.
//!
//! The grammar of C++ symbols needs backtracking, so a symbol of 200 bytes can take hours to parse.
//! A thread cannot be stopped meanwhile, but a process can. Such a symbol stays mangled.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use monitor_core::quota::{Allowance, Owner};
use monitor_core::{decode, name, text};
use rustc_hash::{FxBuildHasher, FxHashMap};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::time::{ClockId, clock_gettime};

use crate::clock::now;

/// After this much CPU time for one symbol, the kernel ends the helper.
const LIMIT: Duration = Duration::from_millis(100);
const ANSWER_WAIT: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};
/// Real symbols take less than this. Only what is over it counts against their owner.
const USUAL: Duration = Duration::from_millis(1);
/// An owner may use so many milliseconds at once, and then a twentieth of the time.
const OWNER_MS: u64 = 2000;
const OWNER_INTERVAL: Duration = Duration::from_millis(20);

/// What the helper is started as.
pub const NAME: &str = "monitor-demangler";

thread_local! {
    /// Only the thread that reads the rings has one.
    static DEMANGLER: RefCell<Option<Demangler>> = const { RefCell::new(None) };
}

struct Demangler {
    command: Command,
    helper: Option<Helper>,
    /// The hash of the owner whose records are being read.
    owner: u64,
    /// Of the owners that have had slow symbols of late.
    allowances: FxHashMap<u64, Allowance>,
}

struct Helper {
    child: Child,
    answers: BufReader<ChildStdout>,
    /// Whether the last symbol's answer has yet to come.
    is_overdue: bool,
}

/// From here on, this thread has its symbols demangled by a helper. That is this very program,
/// which must call [`serve`] if it is started as [`NAME`].
pub fn use_helper() {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(NAME)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    DEMANGLER.set(Some(Demangler {
        // After a failure, the first symbol tries again.
        helper: Helper::start(&mut command).ok(),
        command,
        owner: 0,
        allowances: FxHashMap::default(),
    }));
    decode::set_demangler(|symbol| {
        DEMANGLER.with_borrow_mut(|demangler| match demangler {
            Some(demangler) => demangler.demangle(symbol),
            None => name::demangled(symbol),
        })
    });
}

/// Says whose symbols the next ones are.
pub(crate) fn set_owner(owner: &Owner) {
    DEMANGLER.with_borrow_mut(|demangler| {
        if let Some(demangler) = demangler {
            demangler.owner = FxBuildHasher.hash_one(owner);
        }
    });
}

/// Answers the symbols on standard input until that ends.
pub fn serve() -> io::Result<()> {
    // These go to the daemon's whole group, and the daemon has last records to read after them.
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let mut symbols = io::stdin().lock();
    let mut answers = io::stdout().lock();
    while !symbols.fill_buf()?.is_empty() {
        let symbol = receive(&mut symbols)?;
        end_after(LIMIT);
        let began = cpu_time();
        let text = name::demangled(&symbol);
        let micros = cpu_time().saturating_sub(began).as_micros() as u32;
        end_after(Duration::ZERO);
        send(
            &mut answers,
            &[&micros.to_ne_bytes(), text.as_bytes()].concat(),
        )?;
    }
    Ok(())
}

impl Demangler {
    fn demangle(&mut self, symbol: &[u8]) -> String {
        let allowance = self.allowances.get(&self.owner);
        if allowance.is_some_and(|allowance| !allowance.has_left(now())) {
            return text::from_bytes(symbol);
        }
        let (taken, name) = self.ask(symbol).unwrap_or_else(|error| {
            tracing::debug!("a symbol stays mangled: {error}");
            self.helper = None;
            (LIMIT, text::from_bytes(symbol))
        });
        if taken > USUAL {
            let now = now();
            self.allowances.retain(|_, kept| kept.spent(now) > 0);
            self.allowances
                .entry(self.owner)
                .or_insert_with(|| Allowance::new(OWNER_MS, OWNER_INTERVAL))
                .spend(taken.saturating_sub(USUAL).as_millis() as u64, now);
        }
        name
    }

    /// The CPU time that the symbol took, and its text.
    fn ask(&mut self, symbol: &[u8]) -> io::Result<(Duration, String)> {
        let helper = match &mut self.helper {
            Some(helper) => helper,
            none => none.insert(Helper::start(&mut self.command)?),
        };
        let Some(answer) = helper.ask(symbol)? else {
            return Ok((Duration::ZERO, text::from_bytes(symbol)));
        };
        let (micros, text) = answer
            .split_first_chunk()
            .ok_or(io::ErrorKind::InvalidData)?;
        let taken = Duration::from_micros(u32::from_ne_bytes(*micros).into());
        Ok((taken, String::from_utf8_lossy(text).into_owned()))
    }
}

impl Helper {
    fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.spawn()?;
        let answers = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            child,
            answers: BufReader::new(answers),
            is_overdue: false,
        })
    }

    /// There is no answer while the helper is held up. As it starts, it has to close whatever file
    /// of a job's another thread has open.
    fn ask(&mut self, symbol: &[u8]) -> io::Result<Option<Vec<u8>>> {
        if self.is_overdue {
            if !self.answers_within(Timespec::default()) {
                return Ok(None);
            }
            self.is_overdue = false;
            receive(&mut self.answers)?;
        }
        let symbols = self.child.stdin.as_mut();
        send(symbols.ok_or(io::ErrorKind::BrokenPipe)?, symbol)?;
        self.is_overdue = !self.answers_within(ANSWER_WAIT);
        if self.is_overdue {
            return Ok(None);
        }
        receive(&mut self.answers).map(Some)
    }

    fn answers_within(&self, limit: Timespec) -> bool {
        let mut polled = [PollFd::new(self.answers.get_ref(), PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&limit))) == Ok(1)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        if !self.is_overdue {
            let _ = self.child.wait();
        }
    }
}

fn send(pipe: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    pipe.write_all(&[&(bytes.len() as u32).to_ne_bytes(), bytes].concat())?;
    pipe.flush()
}

fn receive(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_ne_bytes(length) as usize];
    pipe.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// Has SIGPROF end this process after so much more CPU time, which is under a second. Zero calls
/// that off.
fn end_after(time: Duration) {
    let span = |time: Duration| libc::timeval {
        tv_sec: 0,
        tv_usec: time.subsec_micros().into(),
    };
    let timer = libc::itimerval {
        it_interval: span(Duration::ZERO),
        it_value: span(time),
    };
    // SAFETY: the first pointer is to a local, and the second may be null.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &raw const timer, std::ptr::null_mut()) };
}
