//! Says which rank a job waits for.
//!
//! Each rank has a [`Standing`]: what it is doing, and how far it has come with each of its
//! communicators. [`runs`] finds the processes that make up a [`Job`], and [`Verdict::of`] follows
//! their waits to the ranks at fault. A standing has ages and no times, so the clocks of hosts need
//! not agree.

mod list;
mod runs;
mod standing;
mod verdict;
mod waits;
mod wording;

pub use self::list::RankList;
pub use self::runs::{Member, Run, runs};
pub use self::standing::{Channel, Doing, Pending, Position, Standing};
pub use self::verdict::{Absence, Awaited, Cause, Side, Verdict};
pub use self::wording::{binary_size, operation_name};

/// The ranks of one run of a job, as far as they are in the data.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// One for each process, in any order.
    pub ranks: Vec<Rank>,
    /// How many ranks there should be.
    pub world_size: Option<i64>,
    /// Whether kernels without a communicator may be matched across these ranks by name.
    pub matches_by_name: bool,
}

/// One process of a job.
#[derive(Clone, Debug, Default)]
pub struct Rank {
    /// Its rank in the job.
    pub number: Option<i64>,
    /// It is called by this if it has no number.
    pub pid: i64,
    /// How it ended, if its standing is the last that it had.
    pub ending: Option<Ending>,
    /// Where it is.
    pub standing: Standing,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A signal killed it.
    Signal(i64),
    /// It exited with a status.
    Status(i64),
    /// The monitor could not tell.
    Unknown,
}

impl Ending {
    /// The ending that the columns of `processes` give.
    pub fn of(signal: Option<i64>, status: Option<i64>) -> Self {
        match (signal, status) {
            (Some(signal), _) => Self::Signal(signal),
            (None, Some(status)) => Self::Status(status),
            (None, None) => Self::Unknown,
        }
    }
}

impl Job {
    /// A job of these ranks. If none has a number, the largest communicator gives them theirs.
    pub fn new(mut ranks: Vec<Rank>, run: &Run) -> Self {
        let mut world_size = run.world_size;
        if ranks.iter().all(|rank| rank.number.is_none()) {
            let positions = ranks.iter().flat_map(|rank| &rank.standing.positions);
            let largest = positions
                .filter_map(|position| Some((position.size?, position.channel.communicator()?)))
                .max();
            if let Some((size, largest)) = largest {
                world_size = Some(size.into());
                for rank in &mut ranks {
                    let mut positions = rank.standing.positions.iter();
                    let own = positions.find(|each| each.channel.communicator() == Some(largest));
                    rank.number = own.and_then(|position| position.rank).map(i64::from);
                }
            }
        }
        Self {
            ranks,
            world_size,
            matches_by_name: run.matches_by_name,
        }
    }

    /// The ranks of which nothing is known.
    pub fn missing(&self) -> RankList {
        let known = self
            .ranks
            .iter()
            .filter(|rank| rank.standing.doing != Doing::Unknown);
        RankList::new(known.filter_map(|rank| rank.number))
            .others_below(self.world_size.unwrap_or(0))
    }

    /// The numbers of the ranks at these indices, in order.
    pub fn numbers(&self, indices: &[usize]) -> Vec<i64> {
        let mut numbers: Vec<_> = indices
            .iter()
            .filter_map(|index| self.ranks[*index].number)
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }
}

#[cfg(test)]
mod planted;
#[cfg(test)]
mod tests;
