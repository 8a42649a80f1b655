//! Does the clean-up that blocks in the kernel, away from the thread that drains the rings.

use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use super::links::Link;
use crate::pool::lock;

/// Most of a close is a wait for a grace period, which several threads can share.
const THREADS: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

/// A pool of threads, which are started as jobs come.
pub(super) struct Closer {
    sender: Sender<Job>,
    receiver: Arc<Mutex<Receiver<Job>>>,
    threads: Mutex<usize>,
}

impl Closer {
    pub(super) fn new() -> Self {
        let (sender, receiver) = channel();
        Self {
            sender,
            receiver: Arc::new(Mutex::new(receiver)),
            threads: Mutex::new(0),
        }
    }

    /// Takes probes off, the last first. So entries go before returns, and no call is left open.
    pub(super) fn close(&self, links: Vec<Link>) {
        if !links.is_empty() {
            self.run(move || {
                for link in links.into_iter().rev() {
                    drop(link);
                }
            });
        }
    }

    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut threads = lock(&self.threads);
        if *threads < THREADS {
            let receiver = self.receiver.clone();
            let thread = std::thread::Builder::new().name("closer".to_owned());
            if thread.spawn(move || work(&receiver)).is_ok() {
                *threads += 1;
            }
        }
        let _ = self.sender.send(Box::new(job));
    }
}

fn work(receiver: &Mutex<Receiver<Job>>) {
    while let Some(job) = next_job(receiver) {
        job();
    }
}

/// A function of its own, so that the lock is released before the job runs.
fn next_job(receiver: &Mutex<Receiver<Job>>) -> Option<Job> {
    receiver.lock().ok()?.recv().ok()
}

/// Leaves the last close of every descriptor to a child that ends right after this process.
///
/// Perf links close one at a time, which would keep the user waiting for half a minute.
pub(super) fn close_after_exit() {
    let Ok((reader, writer)) = std::io::pipe() else {
        return;
    };
    // SAFETY: the child makes only async-signal-safe calls, on descriptors and a local.
    unsafe {
        if libc::fork() == 0 {
            for descriptor in [0, 1, 2, writer.as_raw_fd()] {
                libc::close(descriptor);
            }
            let mut byte = 0_u8;
            libc::read(reader.as_raw_fd(), (&raw mut byte).cast(), 1);
            libc::_exit(0);
        }
    }
    let _open_until_exit = writer.into_raw_fd();
}
