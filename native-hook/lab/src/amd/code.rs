//! Where each kernel's arguments are, from the metadata of its code object.

use std::ops::Range;
use std::sync::Arc;

use monitor_vendor::hsa::Handle;
use monitor_vendor::kernels::KernelName;
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use rustc_hash::FxHashMap;
use serde::Deserialize;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: usize,
    #[serde(rename = ".size")]
    size: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

pub(super) struct Kernel {
    pub(super) symbol: KernelName,
    /// The place of each argument that the program passes, if the metadata is known.
    pub(super) arguments: Option<Vec<Range<usize>>>,
}

/// The code objects that the program has read, loaded and frozen. Nothing is removed: a handle or
/// an address that is used again replaces its entry.
#[derive(Default)]
pub(super) struct Code {
    readers: FxHashMap<Handle, Arc<Metadata>>,
    executables: FxHashMap<Handle, Vec<Arc<Metadata>>>,
    pub(super) objects: FxHashMap<u64, Arc<Kernel>>,
}

fn metadata(image: &[u8]) -> Option<Metadata> {
    let segments = FileHeader64::parse(image)
        .ok()?
        .program_headers(LittleEndian, image)
        .ok()?;
    let notes = segments
        .iter()
        .filter_map(|segment| segment.notes(LittleEndian, image).ok()?)
        .flatten()
        .flatten();
    notes
        .filter(|note| note.name() == b"AMDGPU")
        .find_map(|note| rmp_serde::from_slice(note.desc()).ok())
}

impl Code {
    pub(super) fn read(&mut self, reader: Handle, image: &[u8]) {
        self.readers.insert(
            reader,
            Arc::new(metadata(image).unwrap_or(Metadata {
                kernels: Vec::new(),
            })),
        );
    }

    pub(super) fn load(&mut self, executable: Handle, reader: Handle) {
        let loaded = self.executables.entry(executable).or_default();
        if let Some(metadata) = self.readers.get(&reader) {
            loaded.push(metadata.clone());
        }
    }

    pub(super) fn freeze(&mut self, executable: Handle, kernels: Vec<(u64, KernelName)>) {
        let loaded = self.executables.remove(&executable).unwrap_or_default();
        let described = loaded.iter().flat_map(|metadata| &metadata.kernels);
        let by_symbol: FxHashMap<_, _> = described
            .map(|kernel| {
                (
                    kernel.symbol.trim_end_matches(".kd").as_bytes(),
                    &kernel.arguments,
                )
            })
            .collect();
        for (object, symbol) in kernels {
            let arguments = by_symbol.get(&*symbol).map(|all| {
                let passed = all
                    .iter()
                    .filter(|argument| !argument.kind.starts_with("hidden_"));
                passed
                    .map(|argument| argument.offset..argument.offset + argument.size)
                    .collect()
            });
            self.objects
                .insert(object, Arc::new(Kernel { symbol, arguments }));
        }
    }
}
