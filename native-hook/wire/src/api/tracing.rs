//! What the hook can tell of each vendor's calls and device work.
//!
//! The join asks for these properties, and never which vendor it is dealing with.

use super::Vendor;

/// What the hook reports for the devices of one vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracing {
    /// It reports when each call returns, and whether the call was captured into a graph.
    pub reports_returns: bool,
    /// Records of work name their stream. Otherwise only the arguments of calls do.
    pub reports_streams: bool,
    /// It knows of every unfinished kernel, though not always of the call that launched it.
    pub sees_every_kernel: bool,
}

impl Vendor {
    /// What the hook reports for its devices.
    #[inline]
    pub const fn tracing(self) -> Tracing {
        match self {
            // CUPTI calls back around each function, and delivers the work in buffers.
            Self::Nvidia => Tracing {
                reports_returns: true,
                reports_streams: true,
                sees_every_kernel: false,
            },
            // The hook intercepts HSA's hardware queues, which lie below HIP and its streams.
            Self::Amd => Tracing {
                reports_returns: false,
                reports_streams: false,
                sees_every_kernel: true,
            },
        }
    }
}
