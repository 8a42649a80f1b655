//! Reads the headers of an ELF file. The file is a job's, so it may be hostile.

use std::fs::File;

use object::elf::{FileHeader64, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionTable};
use object::{LittleEndian as Le, ReadCache};

use crate::arch;

/// Read, not mapped: a file that is cut short must not kill the monitor.
pub(crate) type Data<'a, 'f> = &'a ReadCache<&'f File>;

/// Why a library cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// The file is malformed, or not 64-bit ELF.
    #[error("{0}")]
    Parse(#[from] object::Error),
    /// It is for another machine.
    #[error("it is not {} code", arch::NAME)]
    Machine,
    /// Its tables are larger than any real library's.
    #[error("its symbol table is larger than 64 MiB")]
    TooLarge,
}

/// A file's sections, and the segments that are loaded from it.
pub(crate) struct Elf<'a, 'f> {
    pub(crate) sections: SectionTable<'a, FileHeader64<Le>, Data<'a, 'f>>,
    loaded: Vec<&'a ProgramHeader64<Le>>,
}

impl<'a, 'f> Elf<'a, 'f> {
    pub(crate) fn parse(data: Data<'a, 'f>) -> Result<Self, ElfError> {
        let header = FileHeader64::<Le>::parse(data)?;
        if header.e_machine(Le) != arch::ELF_MACHINE {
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
