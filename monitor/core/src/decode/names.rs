//! The names that a ring has defined, which later records refer to by id.

use std::sync::{Arc, OnceLock};

use monitor_wire::record::{MAX_NAME_BYTES, MAX_NAMES, MAX_TOTAL_NAME_BYTES};

use super::DecodeError;
use crate::name::Name;

/// Demangled names take several times the room that the hook allows for their symbols.
const MAX_DECODED_NAME_BYTES: usize = 8 * MAX_TOTAL_NAME_BYTES;
/// What a name takes besides its texts.
const NAME_OVERHEAD_BYTES: usize = 128;

/// Does the work of [`crate::name::demangled`].
pub type Demangler = fn(&[u8]) -> String;

static DEMANGLER: OnceLock<Demangler> = OnceLock::new();

/// Has all symbols that come from rings demangled by `demangler`, which can limit the time that one
/// takes. Only the first call counts.
pub fn set_demangler(demangler: Demangler) {
    DEMANGLER.get_or_init(|| demangler);
}

/// The name of a kernel whose symbol came from a ring.
pub(crate) fn kernel_name(symbol: &[u8]) -> Name {
    match DEMANGLER.get() {
        Some(demangle) if symbol.starts_with(b"_Z") => Name::of_stored(&demangle(symbol)),
        _ => Name::of_kernel(symbol),
    }
}

#[derive(Debug, Default)]
pub(super) struct Names {
    /// None for a name that was refused or has been forgotten.
    by_id: Vec<Option<Arc<Name>>>,
    bytes: usize,
}

impl Names {
    pub(super) fn define(&mut self, id: u64, symbol: &[u8]) -> Result<Arc<Name>, DecodeError> {
        if !self.reserve(id) || symbol.len() > MAX_NAME_BYTES || self.bytes > MAX_DECODED_NAME_BYTES
        {
            return Err(DecodeError::Name(id));
        }
        let name = Arc::new(kernel_name(symbol));
        self.bytes += name.text_bytes();
        self.by_id[id as usize - 1] = Some(name.clone());
        Ok(name)
    }

    /// Takes up the next id, as yet without a name. Returns false if `id` is not the next.
    pub(super) fn reserve(&mut self, id: u64) -> bool {
        if id == 1 {
            *self = Self::default();
        }
        let is_next = id == self.by_id.len() as u64 + 1 && id <= MAX_NAMES.into();
        if is_next {
            self.by_id.push(None);
        }
        is_next
    }

    pub(super) fn get(&self, id: u64) -> Option<Arc<Name>> {
        self.by_id
            .get(usize::try_from(id).ok()?.checked_sub(1)?)?
            .clone()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.by_id.len() * NAME_OVERHEAD_BYTES
    }

    /// Forgets the names, but not which id comes next.
    pub(super) fn forget(&mut self) {
        self.by_id.fill(None);
        self.bytes = 0;
    }
}
