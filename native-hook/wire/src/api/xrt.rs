//! XRT's functions, for NPUs.
//!
//! A call's `address` is its run or its buffer. C++ wrappers of those get copied, so the address is
//! that of the object which the wrapper points to.

use super::Class::{Copy, Launch, Sync};
use super::Row;
use super::signature::Arg::{Address, AddressAt, Int, Size};

/// The states of a command that has finished, and of a wait that has run out.
const COMPLETED: i32 = 4;
const TIMEOUT: i32 = 8;

pub(super) const XRT: &[Row] = &[
    Row("_ZN3xrt3run5startEv", Launch, &[AddressAt(0)]),
    Row("_ZN3xrt7runlist7executeEv", Launch, &[AddressAt(0)]),
    Row(
        "_ZNK3xrt3run4waitERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE",
        Sync,
        &[AddressAt(0)],
    ),
    Row(
        "_ZNK3xrt3run5wait2ERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE",
        Sync,
        &[AddressAt(0)],
    ),
    Row(
        "_ZNK3xrt7runlist4waitERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE",
        Sync,
        &[AddressAt(0)],
    ),
    Row(
        "_ZN3xrt2bo4syncE18xclBOSyncDirectionmm",
        Copy,
        &[AddressAt(0), Int, Size],
    ),
    Row("xrtKernelRun", Launch, &[]),
    Row("xrtRunStart", Launch, &[Address]),
    Row("xrtRunWait", Sync, &[Address]),
    Row("xrtRunWaitFor", Sync, &[Address]),
    Row("xrtBOSync", Copy, &[Address, Int, Size]),
];

/// What a function has left in its result register, as 0 for success or else a command's state or
/// an error number.
pub fn result(name: &str, register: i32) -> i32 {
    match name {
        "xrt::run::wait" | "xrtRunWait" | "xrtRunWaitFor" if register == COMPLETED => 0,
        "xrt::run::wait" | "xrtRunWait" | "xrtRunWaitFor" => register,
        // These give a `std::cv_status`.
        "xrt::run::wait2" | "xrt::runlist::wait" => i32::from(register != 0) * TIMEOUT,
        "xrtRunStart" | "xrtBOSync" => -register.saturating_abs(),
        _ => 0,
    }
}

/// The names of the results.
pub const ERRORS: &[(i32, &str)] = &[
    (5, "ERT_CMD_STATE_ERROR"),
    (6, "ERT_CMD_STATE_ABORT"),
    (TIMEOUT, "ERT_CMD_STATE_TIMEOUT"),
    (9, "ERT_CMD_STATE_NORESPONSE"),
];
