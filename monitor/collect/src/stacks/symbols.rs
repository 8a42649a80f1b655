//! Names the functions of one file, from its ELF symbol table.
//!
//! The file is read with system calls and never mapped. It belongs to a job, which can truncate it
//! at any time, and touching a mapping past the end of its file kills the monitor with SIGBUS.
//!
//! That is why blazesym is not used. In version 0.2.7 every public way to symbolise an ELF file
//! maps it, and the parser that reads instead is private. A sealed copy in memory would be safe to
//! map, but it would hold a gigabyte for libtorch alone. This module keeps 24 bytes for each
//! function, and the names that have been asked for.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use monitor_core::name::demangled;
use monitor_core::text;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache};
use rustc_hash::FxHashMap;

use crate::elf::Elf;
use crate::held_file::HeldFile;

/// A larger table is passed over.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_SYMBOL_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;
/// The memory for the tables and names of all modules. Once it is used up, functions get no name.
const MAX_HELD_BYTES: usize = 256 << 20;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// An executable or a shared library. Its symbols are read when the first is asked for.
pub(super) struct Module {
    /// As the process sees it.
    pub(super) path: Arc<str>,
    file: HeldFile,
    /// Sorted by offset.
    functions: OnceLock<Vec<Function>>,
    /// By their place in the file.
    names: Mutex<FxHashMap<u64, Arc<str>>>,
    held_bytes: AtomicUsize,
}

/// Where a function and its name lie in the file. Few names are ever read.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Function {
    offset: u64,
    size: u64,
    name: u64,
}

impl Module {
    pub(super) fn new(file: HeldFile, path: &Path) -> Self {
        Self {
            path: text::from_bytes(path.as_os_str().as_bytes()).into(),
            file,
            functions: OnceLock::new(),
            names: Mutex::default(),
            held_bytes: AtomicUsize::new(0),
        }
    }

    /// The name of the function that holds this byte of the file. It never guesses a nearby one.
    pub(super) fn function_at(&self, offset: u64) -> Option<Arc<str>> {
        let functions = self.functions.get_or_init(|| {
            self.file
                .open()
                .ok()
                .and_then(|file| functions(&file))
                .filter(|all| self.reserve(size_of_val(&all[..])))
                .unwrap_or_default()
        });
        let before = &functions[..functions.partition_point(|function| function.offset <= offset)];
        let function = before
            .last()
            .filter(|function| offset - function.offset < function.size)?;
        let mut names = self.names.lock().ok()?;
        if let Some(name) = names.get(&function.name) {
            return Some(name.clone());
        }
        let mut symbol = [0; MAX_SYMBOL_BYTES];
        let file = self.file.open().ok()?;
        let length = file.read_at(&mut symbol, function.name).ok()?;
        let name = demangled(symbol[..length].split(|byte| *byte == 0).next()?);
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        if !self.reserve(64 + name.len()) {
            return None;
        }
        let name: Arc<str> = name.into();
        names.insert(function.name, name.clone());
        Some(name)
    }

    /// Takes `bytes` from the memory that all modules share. Returns false if too little is left.
    fn reserve(&self, bytes: usize) -> bool {
        let has_room = HELD_BYTES.load(Relaxed) + bytes <= MAX_HELD_BYTES;
        if has_room {
            HELD_BYTES.fetch_add(bytes, Relaxed);
            self.held_bytes.fetch_add(bytes, Relaxed);
        }
        has_room
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(*self.held_bytes.get_mut(), Relaxed);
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
    let mut functions = Vec::new();
    for symbol in table.data_as_array::<Sym64<Le>, _>(Le, data).ok()? {
        let size = symbol.st_size(Le);
        if symbol.st_type() != STT_FUNC || symbol.is_undefined(Le) || size == 0 {
            continue;
        }
        if let Some(name) = names.checked_add(symbol.st_name(Le).into())
            && let Some(offset) = elf.file_offset(symbol.st_value(Le))
        {
            functions.push(Function { offset, size, name });
        }
    }
    functions.sort_unstable();
    Some(functions)
}
