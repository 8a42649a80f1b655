//! Phrases that several findings use.

use monitor_core::name::LABEL_WIDTH;

use crate::text::elide;
use crate::units::counted;

/// A name that a job chose, made printable and short.
pub(super) fn name(text: &str) -> String {
    elide(text, LABEL_WIDTH)
}

/// A sentence, with a space before it, on the cases besides the one that was described. It is
/// empty if there are none.
pub(super) fn and_others(all: usize, one: &str, many: &str) -> String {
    if all <= 1 {
        return String::new();
    }
    let verb = if all == 2 { "is" } else { "are" };
    format!(" There {verb} {}.", counted(all as u64 - 1, one, many))
}
