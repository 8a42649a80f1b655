//! What depends on the processor's architecture.
//!
//! A port adds a module with the items that are re-exported here. It also needs the `arch` module
//! of `monitor-ebpf`, which knows the registers.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
use self::x86_64 as native;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the probes are written for x86-64 only");

pub use self::native::place;
pub(crate) use self::native::{ELF_MACHINE, NAME, PAGE_BYTES, find_exits, trial_stub};
