//! The lab modes, which change how a program runs: serialising its kernels, and taking snapshots of
//! their arguments.

mod serialize;
mod snapshot;
