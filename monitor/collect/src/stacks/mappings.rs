//! The code that a process has mapped, with the file of each mapping.

use std::ops::Range;
use std::sync::Arc;

use super::MAX_MAPPINGS;
use super::symboliser::{Location, Modules};
use super::symbols::Module;
use crate::maps;

/// An executable mapping. Its file is held, so it outlives the process.
struct Mapping {
    addresses: Range<u64>,
    /// The file offset of the first address.
    offset: u64,
    inode: u64,
    module: Arc<Module>,
}

/// One reading of a process's mappings.
#[derive(Default)]
pub(super) struct Mappings {
    /// Sorted by address.
    all: Vec<Mapping>,
    /// Whether it has one that the reading before lacked.
    pub(super) has_new: bool,
}

impl Mappings {
    /// Reads the mappings again. It may block.
    pub(super) fn reread(&self, pid: i32, modules: &Modules) -> Self {
        let mut next = Self::default();
        let all_code = maps::code_of(pid).unwrap_or_default();
        for code in all_code.into_iter().take(MAX_MAPPINGS) {
            let module = match self.at(code.addresses.start) {
                Some(known) if known.addresses == code.addresses && known.inode == code.inode => {
                    known.module.clone()
                }
                _ => {
                    let Some(module) = modules.of(&code, pid) else {
                        continue;
                    };
                    next.has_new = true;
                    module
                }
            };
            next.all.push(Mapping {
                addresses: code.addresses,
                offset: code.offset,
                inode: code.inode,
                module,
            });
        }
        next
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.at(address).is_some()
    }

    pub(super) fn locate(&self, address: u64) -> Location {
        let in_file = self.at(address).map(|mapping| {
            let offset = address - mapping.addresses.start + mapping.offset;
            (mapping.module.clone(), offset)
        });
        Location { address, in_file }
    }

    fn at(&self, address: u64) -> Option<&Mapping> {
        let index = self
            .all
            .partition_point(|mapping| mapping.addresses.end <= address);
        self.all
            .get(index)
            .filter(|mapping| mapping.addresses.contains(&address))
    }
}
