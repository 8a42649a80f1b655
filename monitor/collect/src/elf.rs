//! The headers of an ELF file, which may be hostile.

use std::fs::File;

use object::elf::{EM_X86_64, FileHeader64, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionTable};
use object::{LittleEndian as Le, ReadCache};

/// Read, not mapped: a file that is cut short must not kill the monitor.
type Data<'a, 'f> = &'a ReadCache<&'f File>;

/// Why a library cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// The file is malformed, or not 64-bit ELF.
    #[error("{0}")]
    Parse(#[from] object::Error),
    /// It is for another machine.
    #[error("it is not x86-64 code")]
    Machine,
    /// Its tables are beyond reason.
    #[error("its symbol table is larger than 64 MiB")]
    TooLarge,
}

pub(crate) struct Elf<'a, 'f> {
    pub(crate) sections: SectionTable<'a, FileHeader64<Le>, Data<'a, 'f>>,
    loaded: Vec<&'a ProgramHeader64<Le>>,
}

impl<'a, 'f> Elf<'a, 'f> {
    pub(crate) fn parse(data: Data<'a, 'f>) -> Result<Self, ElfError> {
        let header = FileHeader64::<Le>::parse(data)?;
        if header.e_machine(Le) != EM_X86_64 {
            return Err(ElfError::Machine);
        }
        if header.shnum(Le, data)? > 0xffff || header.phnum(Le, data)? > 0xffff {
            return Err(ElfError::TooLarge);
        }
        let loaded = header
            .program_headers(Le, data)?
            .iter()
            .filter(|segment| segment.p_type(Le) == PT_LOAD);
        Ok(Self {
            sections: header.sections(Le, data)?,
            loaded: loaded.take(64).collect(),
        })
    }

    /// Where in the file a symbol's address lies.
    pub(crate) fn file_offset(&self, address: u64) -> Option<u64> {
        self.loaded.iter().find_map(|segment| {
            let within = address
                .checked_sub(segment.p_vaddr(Le))
                .filter(|within| *within < segment.p_filesz(Le))?;
            segment.p_offset(Le).checked_add(within)
        })
    }
}
