//! The modes that change how a program runs.

mod serialize;
mod snapshot;
