//! What depends on the processor. A port adds a folder here with the same items as `x86_64`.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86_64::{entry, monitor_hook_claim};

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the hook supports only x86-64");
