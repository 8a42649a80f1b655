//! The functions of one file. It is read, not mapped: a file that is cut short must not kill the monitor.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use monitor_core::name::demangled;
use monitor_core::text;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache};

use crate::elf::Elf;

/// A larger table is passed over.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_SYMBOL_BYTES: usize = 4096;

pub(super) struct Module {
    /// As the process sees it.
    pub(super) path: Arc<str>,
    file: File,
    /// Sorted by offset.
    functions: OnceLock<Vec<Function>>,
}

/// All three are in bytes of the file. Names stay there, since few are ever asked for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Function {
    offset: u64,
    size: u64,
    name: u64,
}

impl Module {
    pub(super) fn new(file: File, path: &Path) -> Self {
        Self { path: text::from_bytes(path.as_os_str().as_bytes()).into(), file, functions: OnceLock::new() }
    }

    /// The function that holds this byte of the file. A nearby one would be a wrong one.
    pub(super) fn function_at(&self, offset: u64) -> Option<Arc<str>> {
        let functions = self.functions.get_or_init(|| functions(&self.file).unwrap_or_default());
        let before = &functions[..functions.partition_point(|function| function.offset <= offset)];
        let function = before.last().filter(|function| offset - function.offset < function.size)?;
        let mut symbol = [0; MAX_SYMBOL_BYTES];
        let length = std::os::unix::fs::FileExt::read_at(&self.file, &mut symbol, function.name).ok()?;
        Some(demangled(symbol[..length].split(|byte| *byte == 0).next()?).into())
    }
}

fn functions(file: &File) -> Option<Vec<Function>> {
    let data = &ReadCache::new(file);
    let elf = Elf::parse(data).ok()?;
    let table = [SHT_SYMTAB, SHT_DYNSYM].into_iter().find_map(|kind| {
        elf.sections
            .iter()
            .find(|section| section.sh_type(Le) == kind && section.sh_size(Le) <= MAX_TABLE_BYTES)
    })?;
    let names = elf.sections.section(table.link(Le)).ok()?.sh_offset(Le);
    let function = |symbol: &Sym64<Le>| {
        (symbol.st_type() == STT_FUNC && !symbol.is_undefined(Le) && symbol.st_size(Le) > 0).then_some(())?;
        let name = names.checked_add(symbol.st_name(Le).into())?;
        Some(Function { offset: elf.file_offset(symbol.st_value(Le))?, size: symbol.st_size(Le), name })
    };
    let mut functions: Vec<_> = table.data_as_array(Le, data).ok()?.iter().filter_map(function).collect();
    functions.sort_unstable();
    Some(functions)
}
