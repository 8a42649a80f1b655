//! Released names that the workspace itself does not use. They are kept for other programs.

use crate::loss::Reason;
use crate::ring::{Receipt, Writer};

/// Whether the text of a reason says that it counts rows that `activity` lacks.
#[deprecated(note = "use `loss::Reason::parse` and `Reason::is_of_work`")]
pub fn is_of_work(reason: &str) -> bool {
    reason.ends_with(": activity")
        || reason == Reason::VendorDropped.text()
        || reason == Reason::SignalPoolEmpty.text()
}

impl Writer {
    /// The same as [`Writer::acknowledged`].
    #[deprecated(note = "use `acknowledged`")]
    pub fn settled(&self) -> u64 {
        self.acknowledged()
    }
}

impl Receipt {
    /// The same as [`Receipt::acknowledge`].
    #[deprecated(note = "use `acknowledge`")]
    pub fn sign(&self, settled: u64) {
        self.acknowledge(settled);
    }
}
