//! The categories of calls that the analysis branches on, as an enum.

use monitor_wire::api::Class;

/// The `category` column of `calls`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Launch,
    Copy,
    Memset,
    Sync,
    /// Allocates or frees.
    Memory,
    /// Loads code.
    Module,
    Other,
}

impl CallKind {
    pub(crate) fn of(column: &str) -> Self {
        let kinds = [
            (Class::Launch, Self::Launch),
            (Class::Copy, Self::Copy),
            (Class::Memset, Self::Memset),
            (Class::Sync, Self::Sync),
            (Class::Alloc, Self::Memory),
            (Class::Load, Self::Module),
        ];
        for (class, kind) in kinds {
            if class.category() == column {
                return kind;
            }
        }
        Self::Other
    }

    /// Whether such a call submits work to a device.
    pub(crate) fn submits_work(self) -> bool {
        matches!(self, Self::Launch | Self::Copy | Self::Memset)
    }
}
