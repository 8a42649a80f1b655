//! Turns the return addresses that the probes walk into rows of `stacks`.
//!
//! [`ProcessStacks`] gives each distinct stack of a process an id, and finds the file of each
//! address. The [`Symboliser`] then names the functions, once for each stack.

mod mappings;
mod process;
mod symboliser;
mod symbols;

pub(crate) use self::process::ProcessStacks;
pub(crate) use self::symboliser::Symboliser;

/// The distinct stacks of one process and date.
const MAX_STACKS: usize = 1 << 14;
/// The executable mappings of one process.
const MAX_MAPPINGS: usize = 2048;
/// Work can start on the date after its call, and that date must have the stack too.
pub(crate) const LONGEST_DELAY: std::time::Duration = std::time::Duration::from_mins(10);
