//! The functions of one file. It is read, not mapped: a file that is cut short must not kill the monitor.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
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

/// A larger table is passed over.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_SYMBOL_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;
/// For the tables and names of all modules. Past it, functions have no name.
const MAX_HELD_BYTES: usize = 256 << 20;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Module {
    /// As the process sees it.
    pub(super) path: Arc<str>,
    file: File,
    /// Sorted by offset.
    functions: OnceLock<Vec<Function>>,
    /// By their place in the file.
    names: Mutex<FxHashMap<u64, Arc<str>>>,
    held_bytes: AtomicUsize,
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
        Self {
            path: text::from_bytes(path.as_os_str().as_bytes()).into(),
            file,
            functions: OnceLock::new(),
            names: Mutex::default(),
            held_bytes: AtomicUsize::new(0),
        }
    }

    /// The function that holds this byte of the file. A nearby one would be a wrong one.
    pub(super) fn function_at(&self, offset: u64) -> Option<Arc<str>> {
        let functions = self.functions.get_or_init(|| {
            functions(&self.file)
                .filter(|all| self.hold(size_of_val(&all[..])))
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
        let length =
            std::os::unix::fs::FileExt::read_at(&self.file, &mut symbol, function.name).ok()?;
        let name = demangled(symbol[..length].split(|byte| *byte == 0).next()?);
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        self.hold(64 + name.len())
            .then(|| names.entry(function.name).or_insert(name.into()).clone())
    }

    fn hold(&self, bytes: usize) -> bool {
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
    let function = |symbol: &Sym64<Le>| {
        (symbol.st_type() == STT_FUNC && !symbol.is_undefined(Le) && symbol.st_size(Le) > 0)
            .then_some(())?;
        let name = names.checked_add(symbol.st_name(Le).into())?;
        Some(Function {
            offset: elf.file_offset(symbol.st_value(Le))?,
            size: symbol.st_size(Le),
            name,
        })
    };
    let mut functions: Vec<_> = table
        .data_as_array(Le, data)
        .ok()?
        .iter()
        .filter_map(function)
        .collect();
    functions.sort_unstable();
    Some(functions)
}
