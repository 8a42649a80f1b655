//! Threads for work that a job can hold up for ever, such as reading its libraries from a file
//! server that is down, or its `/proc/PID/environ` while it holds its address space's lock.
//!
//! Few threads work at once. One that takes long no longer counts as working, so another takes its
//! place. A user's stuck work can take only a share of the threads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 256;
const MAX_THREADS_PER_USER: usize = 64;
/// How many threads work at once, besides those that are slow.
const WIDTH: usize = 4;
/// Work that has taken this long is probably waiting.
const SLOW: Duration = Duration::from_millis(100);
/// A thread ends after this long without work.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// A queue of work, and the threads that are started for it. They are never joined.
pub(crate) struct Pool {
    name: &'static str,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Work>,
    /// The user and the start of each piece of work that is being done.
    running: Vec<(u32, Instant)>,
    threads: usize,
}

struct Work {
    user: u32,
    /// Dangles once nobody waits for the result. It is absent if the work has no result.
    awaited: Option<Weak<dyn Send + Sync>>,
    run: Box<dyn FnOnce() + Send>,
}

/// The result of work that may never end. Dropping it cancels work that has not begun.
pub(crate) struct Task<T> {
    result: Arc<Mutex<Option<T>>>,
    asked: Instant,
}

impl<T> Task<T> {
    /// The result, if it has come. It is given once.
    pub(crate) fn take(&self) -> Option<T> {
        lock(&self.result).take()
    }

    /// The time since the work was asked for.
    pub(crate) fn age(&self) -> Duration {
        self.asked.elapsed()
    }
}

/// Takes the result of the task in `slot` if it has come, and then empties the slot.
pub(crate) fn finished<T>(slot: &mut Option<Task<T>>) -> Option<T> {
    let result = slot.as_ref()?.take()?;
    *slot = None;
    Some(result)
}

impl Pool {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            shared: Arc::default(),
        }
    }

    /// Queues work that concerns a process of `user`.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        user: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let result = Arc::new(Mutex::new(None));
        let slot = Arc::downgrade(&result);
        let awaited: Weak<dyn Send + Sync> = slot.clone();
        let run = move || {
            let value = work();
            if let Some(slot) = slot.upgrade() {
                *lock(&slot) = Some(value);
            }
        };
        self.push(Work {
            user,
            awaited: Some(awaited),
            run: Box::new(run),
        });
        Task {
            result,
            asked: Instant::now(),
        }
    }

    /// Queues work that nobody waits for.
    pub(crate) fn run(&self, user: u32, work: impl FnOnce() + Send + 'static) {
        self.push(Work {
            user,
            awaited: None,
            run: Box::new(work),
        });
    }

    /// Forgets cancelled work, and replaces threads that have become slow. Call it regularly.
    pub(crate) fn maintain(&self) {
        let mut state = lock(&self.shared.state);
        state.queue.retain(Work::is_wanted);
        for _ in 0..WIDTH {
            self.staff(&mut state);
        }
    }

    fn push(&self, work: Work) {
        let mut state = lock(&self.shared.state);
        state.queue.push_back(work);
        self.staff(&mut state);
    }

    /// Wakes a thread for the queue, and starts one if too few are free.
    fn staff(&self, state: &mut State) {
        if state.queue.is_empty() {
            return;
        }
        self.shared.has_work.notify_one();
        let free = state.threads - state.running.len();
        let is_working = |(_, start): &&(u32, Instant)| start.elapsed() < SLOW;
        let working = state.running.iter().filter(is_working).count();
        if free >= state.queue.len() || free + working >= WIDTH || state.threads >= MAX_THREADS {
            return;
        }
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new().name(self.name.to_owned());
        // After a failure, the next call tries again.
        if thread.spawn(move || serve(&shared)).is_ok() {
            state.threads += 1;
        }
    }
}

impl Work {
    fn is_wanted(&self) -> bool {
        self.awaited
            .as_ref()
            .is_none_or(|result| result.strong_count() > 0)
    }
}

impl State {
    /// The oldest work whose user may have another thread.
    fn next(&mut self) -> Option<Work> {
        let mut full = Vec::new();
        let index = self.queue.iter().position(|work| {
            if full.contains(&work.user) {
                return false;
            }
            let of_user = self.running.iter().filter(|(user, _)| *user == work.user);
            let has_room = of_user.count() < MAX_THREADS_PER_USER;
            if !has_room {
                full.push(work.user);
            }
            has_room
        })?;
        self.queue.remove(index)
    }
}

fn serve(shared: &Shared) {
    let mut state = lock(&shared.state);
    let mut idle_since = Instant::now();
    loop {
        if let Some(work) = state.next() {
            let entry = (work.user, Instant::now());
            state.running.push(entry);
            drop(state);
            do_work(work);
            state = lock(&shared.state);
            if let Some(index) = state.running.iter().position(|other| *other == entry) {
                state.running.swap_remove(index);
            }
            idle_since = Instant::now();
        } else if idle_since.elapsed() >= IDLE_LIMIT {
            state.threads -= 1;
            return;
        } else {
            let woken = shared.has_work.wait_timeout(state, IDLE_LIMIT);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Work that panics, say over a malformed library, gives no result and costs no thread.
fn do_work(work: Work) {
    if work.is_wanted() {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work.run));
    }
}

/// Locks a mutex, even if a thread has panicked while it held it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn wait_until(pool: &Pool, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < Duration::from_mins(2));
            pool.maintain();
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn one_users_stuck_work_takes_its_share_of_the_threads_and_no_more() {
        let pool = Pool::new("test");
        let server = Arc::new(RwLock::new(()));
        let outage = server.write().unwrap();
        let begun = Arc::new(AtomicUsize::new(0));
        let mut stuck = Vec::new();
        for _ in 0..MAX_THREADS_PER_USER + 10 {
            let server = server.clone();
            let begun = begun.clone();
            stuck.push(pool.spawn(1000, move || {
                begun.fetch_add(1, Ordering::Relaxed);
                drop(server.read());
            }));
        }
        let other = pool.spawn(1001, || 7);
        wait_until(&pool, || other.take() == Some(7));
        wait_until(&pool, || {
            begun.load(Ordering::Relaxed) == MAX_THREADS_PER_USER
        });
        assert_eq!(lock(&pool.shared.state).queue.len(), 10);

        stuck.truncate(MAX_THREADS_PER_USER + 4);
        drop(outage);
        for task in stuck {
            wait_until(&pool, || task.take().is_some());
        }
        assert_eq!(begun.load(Ordering::Relaxed), MAX_THREADS_PER_USER + 4);
    }
}
