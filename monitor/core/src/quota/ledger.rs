//! Divides what the whole host has between its processes: memory, rings, and the time of the thread
//! that reads the rings.
//!
//! A share is even between users, then between a user's containers, and then between a container's
//! processes. Starting more processes therefore takes nothing from another user or container.

use std::time::Duration;

use rustc_hash::FxHashMap;

/// The time that one pass over all rings may take.
const PASS_TIME: Duration = Duration::from_millis(100);
/// A process whose ring takes less time than this does not compete for it.
const LEAST_SLICE: Duration = Duration::from_micros(200);

/// Whose a process is, as the kernel says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Its user.
    pub uid: u32,
    /// Its container, if it is in one.
    pub container: Option<String>,
}

/// What one process holds.
#[derive(Debug, Default)]
pub struct Account {
    owner: Owner,
    /// Whether the ledger counts it.
    is_open: bool,
    /// Whether it competes for time.
    is_busy: bool,
    memory_bytes: usize,
    ring_bytes: usize,
}

/// What all processes hold together.
#[derive(Debug)]
pub struct Ledger {
    memory: Pool,
    rings: Pool,
    all: Shares,
    busy: Shares,
}

/// Half of a pool goes to whoever comes first. The other half is kept for even shares.
#[derive(Debug)]
struct Pool {
    size: usize,
    used: usize,
}

/// The number of processes, by user and container.
#[derive(Debug, Default)]
struct Shares(FxHashMap<u32, FxHashMap<Option<String>, usize>>);

impl Account {
    /// An account that holds nothing.
    pub fn new(owner: Owner) -> Self {
        Self {
            owner,
            ..Self::default()
        }
    }

    /// Whose it is.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }
}

impl Ledger {
    /// A ledger for so many bytes of the monitor's own memory, and so many of rings.
    pub fn new(memory_bytes: usize, ring_bytes: usize) -> Self {
        Self {
            memory: Pool::new(memory_bytes),
            rings: Pool::new(ring_bytes),
            all: Shares::default(),
            busy: Shares::default(),
        }
    }

    /// Changes the bound on memory.
    pub fn set_max_memory(&mut self, bytes: usize) {
        self.memory.size = bytes;
    }

    /// How many more bytes of memory the process may take.
    pub fn room(&mut self, account: &mut Account) -> usize {
        self.open(account);
        let parts = self.all.parts(&account.owner);
        self.memory.room(account.memory_bytes, parts)
    }

    /// Notes how much memory the process holds.
    pub fn set_memory(&mut self, account: &mut Account, bytes: usize) {
        self.open(account);
        self.memory.used = self.memory.used - account.memory_bytes + bytes;
        account.memory_bytes = bytes;
    }

    /// Notes that the process holds more memory.
    pub fn add_memory(&mut self, account: &mut Account, bytes: usize) {
        let held = account.memory_bytes + bytes;
        self.set_memory(account, held);
    }

    /// Whether the host is over its bound and this process over its share. That comes about when
    /// shares shrink for new processes.
    pub fn must_shrink(&self, account: &Account) -> bool {
        self.memory.used > self.memory.size
            && account.memory_bytes > self.memory.share(self.all.parts(&account.owner))
    }

    /// Counts a ring of `bytes` in place of the process's last one. Returns false, and counts none,
    /// if there is no room for it.
    #[must_use]
    pub fn add_ring(&mut self, account: &mut Account, bytes: usize) -> bool {
        self.open(account);
        self.remove_ring(account);
        let fits = bytes <= self.rings.room(0, self.all.parts(&account.owner))
            && self.rings.used + bytes <= self.rings.size;
        if fits {
            self.rings.used += bytes;
            account.ring_bytes = bytes;
        }
        fits
    }

    /// Notes that the process has no ring any more.
    pub fn remove_ring(&mut self, account: &mut Account) {
        self.rings.used -= std::mem::take(&mut account.ring_bytes);
        self.note_time(account, Duration::ZERO);
    }

    /// For how long the process's ring may be read in one pass.
    pub fn time_slice(&self, account: &Account) -> Duration {
        if !account.is_busy {
            // All that were quiet may have become busy at once.
            return PASS_TIME / self.all.parts(&account.owner) as u32 + LEAST_SLICE;
        }
        (PASS_TIME / self.busy.parts(&account.owner) as u32).max(LEAST_SLICE)
    }

    /// Notes how long it took to read the process's ring.
    pub fn note_time(&mut self, account: &mut Account, taken: Duration) {
        match (account.is_busy, taken >= LEAST_SLICE) {
            (false, true) => self.busy.add(&account.owner),
            (true, false) => self.busy.remove(&account.owner),
            _ => return,
        }
        account.is_busy = !account.is_busy;
    }

    /// Gives back all that the process holds.
    pub fn close(&mut self, account: &mut Account) {
        self.remove_ring(account);
        self.set_memory(account, 0);
        self.all.remove(&account.owner);
        account.is_open = false;
    }

    fn open(&mut self, account: &mut Account) {
        if !account.is_open {
            account.is_open = true;
            self.all.add(&account.owner);
        }
    }
}

impl Pool {
    fn new(size: usize) -> Self {
        Self { size, used: 0 }
    }

    fn share(&self, parts: usize) -> usize {
        self.size / 2 / parts
    }

    fn room(&self, held: usize, parts: usize) -> usize {
        let for_anyone = (self.size / 2).saturating_sub(self.used);
        for_anyone.max(self.share(parts).saturating_sub(held))
    }
}

impl Shares {
    fn add(&mut self, owner: &Owner) {
        let containers = self.0.entry(owner.uid).or_default();
        *containers.entry(owner.container.clone()).or_default() += 1;
    }

    fn remove(&mut self, owner: &Owner) {
        let Some(containers) = self.0.get_mut(&owner.uid) else {
            return;
        };
        match containers.get_mut(&owner.container) {
            Some(processes) if *processes > 1 => *processes -= 1,
            _ => drop(containers.remove(&owner.container)),
        }
        if containers.is_empty() {
            self.0.remove(&owner.uid);
        }
    }

    /// A process of this owner gets one in so many parts.
    fn parts(&self, owner: &Owner) -> usize {
        let Some(containers) = self.0.get(&owner.uid) else {
            return self.0.len() + 1;
        };
        let processes = containers.get(&owner.container).unwrap_or(&1);
        self.0.len() * containers.len() * processes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts(ledger: &mut Ledger, uid: u32, container: &str, count: usize) -> Vec<Account> {
        let mut accounts = Vec::new();
        for _ in 0..count {
            let container = Some(container.to_owned());
            let mut account = Account::new(Owner { uid, container });
            ledger.set_memory(&mut account, 0);
            accounts.push(account);
        }
        accounts
    }

    fn take_all_room(ledger: &mut Ledger, account: &mut Account) {
        let room = ledger.room(account);
        ledger.add_memory(account, room);
    }

    #[test]
    fn a_thousand_greedy_processes_leave_other_users_and_containers_their_share() {
        let mut ledger = Ledger::new(8_000_000, 0);
        let mut greedy = accounts(&mut ledger, 0, "greedy", 1000);
        let mut neighbour = accounts(&mut ledger, 0, "neighbour", 1);
        let mut other_user = accounts(&mut ledger, 7, "any", 2);
        for account in &mut greedy {
            take_all_room(&mut ledger, account);
            assert_eq!(ledger.room(account), 0);
        }
        assert_eq!(ledger.room(&mut neighbour[0]), 1_000_000);
        assert_eq!(ledger.room(&mut other_user[0]), 1_000_000);
        for account in neighbour.iter_mut().chain(&mut other_user) {
            take_all_room(&mut ledger, account);
        }
        assert!(ledger.memory.used <= 8_000_000);

        for account in greedy.iter_mut().chain(&mut neighbour) {
            ledger.close(account);
        }
        assert_eq!(ledger.room(&mut other_user[0]), 2_000_000);
    }

    #[test]
    fn past_the_bound_only_those_over_their_share_must_shrink() {
        let mut ledger = Ledger::new(1200, 0);
        let mut modest = accounts(&mut ledger, 1, "", 1).remove(0);
        ledger.set_memory(&mut modest, 10);
        let mut greedy = Vec::new();
        while ledger.memory.used <= 1200 {
            assert!(!greedy.iter().any(|account| ledger.must_shrink(account)));
            let mut account = accounts(&mut ledger, 2, "", 1).remove(0);
            take_all_room(&mut ledger, &mut account);
            greedy.push(account);
        }
        assert!(ledger.must_shrink(&greedy[0]));
        assert!(!ledger.must_shrink(&modest));
    }

    #[test]
    fn one_user_cannot_take_all_rings() {
        let mut ledger = Ledger::new(0, 100);
        let mut greedy = accounts(&mut ledger, 1, "", 100);
        let mut served = 0;
        for account in &mut greedy {
            served += usize::from(ledger.add_ring(account, 10));
        }
        assert_eq!(served, 5);
        let mut other = accounts(&mut ledger, 2, "", 1);
        assert!(ledger.add_ring(&mut other[0], 10));
        ledger.close(&mut greedy[0]);
        ledger.close(&mut greedy[1]);
        assert!(ledger.add_ring(&mut greedy[99], 10));
    }

    #[test]
    fn time_is_divided_between_those_that_need_it() {
        let mut ledger = Ledger::new(0, 0);
        let mut many = accounts(&mut ledger, 1, "", 50);
        let mut one = accounts(&mut ledger, 2, "", 1).remove(0);
        ledger.note_time(&mut one, PASS_TIME);
        assert_eq!(ledger.time_slice(&one), PASS_TIME);
        for account in &mut many {
            ledger.note_time(account, PASS_TIME);
        }
        assert_eq!(ledger.time_slice(&one), PASS_TIME / 2);
        assert_eq!(ledger.time_slice(&many[0]), PASS_TIME / 100);
    }
}
