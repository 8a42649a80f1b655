//! What the programs know of the probed process's architecture: its registers, where arguments and
//! return addresses lie, and how frames are chained.
//!
//! A port adds a module with the items that are re-exported here. The rest of the programs assume
//! only that the stack grows down.

mod x86_64;

pub(crate) use self::x86_64::{
    CallerStack, argument, caller_stack, entry_sp, entry_sp_after_return, read_frame, result,
    return_address,
};
