//! Why the hook lost a record. Each reason has a counter in the ring, so that a full ring can still report it.

macro_rules! losses {
    ($($(#[$doc:meta])* $name:ident: $stage:literal, $reason:literal;)*) => {
        /// A reason.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Loss {
            $($(#[$doc])* $name,)*
        }

        impl Loss {
            /// All of them, in the order of their counters.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The `stage` and `reason` columns of `losses`.
            pub fn describe(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$name => ($stage, $reason),)*
                }
            }
        }
    };
}

losses! {
    /// A call found the ring full.
    Call: "hook", "ring full: calls";
    /// The end of a probed call, and the link to its device work, found the ring full.
    Binding: "hook", "ring full: call ends";
    /// Device work found the ring full.
    Activity: "hook", "ring full: activity";
    /// The vendor's library dropped a record.
    Vendor: "vendor", "records dropped";
    /// The vendor's library could not say how many it dropped, or gave a buffer that could not be read.
    VendorUnknown: "vendor", "records may have been dropped";
    /// Anything but device work was made while no monitor was connected.
    Disconnected: "hook", "no monitor connected: other records";
    /// A dispatch found the pool of signals empty, and ran untimed.
    NoSignal: "hook", "signal pool empty";
    /// Device work was done while no monitor was connected.
    DisconnectedActivity: "hook", "no monitor connected: activity";
    /// Device work went to a monitor that ended without a receipt for it.
    Unsettled: "monitor", "ended before storing: activity";
    /// A CUPTI record of another kind found the ring full.
    Cupti: "hook", "ring full: CUPTI records";
    /// A range found the ring full.
    Range: "hook", "ring full: ranges";
    /// A range was opened while its thread or process had too many open.
    RangeOverflow: "hook", "too many open ranges";
}

impl Loss {
    /// Whether each count stands for a row that `activity` lacks.
    pub fn is_of_work(self) -> bool {
        is_of_work(self.describe().1)
    }
}

/// Whether a `reason`, the hook's or the monitor's, counts rows that `activity` lacks.
pub fn is_of_work(reason: &str) -> bool {
    reason.ends_with(": activity")
        || [Loss::Vendor, Loss::NoSignal]
            .iter()
            .any(|loss| loss.describe().1 == reason)
}
