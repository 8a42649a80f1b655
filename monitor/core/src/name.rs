//! The name of a piece of device work, worked out once and shared by its rows.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::rows::{Direction, Memory, Work};
use crate::text;

/// A short mangled name can stand for an enormous one.
const MAX_DEMANGLED_BYTES: usize = 32 << 10;

/// What device time was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    /// A kernel that is none of the below.
    Compute,
    /// A kernel of NCCL or RCCL.
    Collective,
    /// A copy.
    Copy,
    /// A memset.
    Memset,
}

/// A name in its two lengths.
#[derive(Debug, PartialEq, Eq)]
pub struct Name {
    hash: u64,
    /// Demangled.
    pub full: Box<str>,
    /// Without return type, template arguments and parameters.
    pub short: Box<str>,
    /// What work of this name is.
    pub category: Category,
}

impl Category {
    /// The `category` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Collective => "collective",
            Self::Copy => "copy",
            Self::Memset => "memset",
        }
    }
}

impl Name {
    /// A name that needs no decoding.
    pub fn new(full: &str, short: &str, category: Category) -> Self {
        Self { hash: FxBuildHasher.hash_one(full), full: full.into(), short: short.into(), category }
    }

    /// The name of a range, which is not decoded.
    pub fn of_range(text: &[u8]) -> Self {
        Self::new(&text::from_bytes(text), "", Category::Compute)
    }

    /// The name of a kernel, from its symbol.
    pub fn of_kernel(symbol: &[u8]) -> Self {
        let full = demangled(symbol);
        let short = shorten(&full);
        let function = short.rsplit("::").next().unwrap_or_default();
        let category = match function.strip_prefix(monitor_wire::BUILT_IN_KERNEL_PREFIX) {
            Some(purpose) if purpose.starts_with("copy") => Category::Copy,
            Some(purpose) if purpose.starts_with("fill") => Category::Memset,
            _ if ["nccl", "rccl", "msccl"].iter().any(|library| function.starts_with(library)) => {
                Category::Collective
            }
            _ => Category::Compute,
        };
        Self::new(&full, &short, category)
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// Names for copies and memsets, which have none of their own. They read as PyTorch's profiler writes them.
#[derive(Debug, Default)]
pub(crate) struct TransferNames(FxHashMap<Transfer, Arc<Name>>);

type Transfer = (Category, Option<Direction>, Option<Memory>, Option<Memory>);

impl TransferNames {
    /// The name of `work`, unless it is a kernel.
    #[inline]
    pub(crate) fn of(&mut self, work: &Work) -> Option<Arc<Name>> {
        let key = match *work {
            Work::Kernel { .. } => return None,
            Work::Copy { direction, src, dst, .. } => (Category::Copy, direction, src, dst),
            Work::Memset { dst, .. } => (Category::Memset, None, None, dst),
        };
        Some(self.0.entry(key).or_insert_with(|| Arc::new(Self::spell(key))).clone())
    }

    fn spell((category, direction, src, dst): Transfer) -> Name {
        let title = |memory: Option<Memory>| {
            let words = memory.map_or("unknown", Memory::as_str).split('_');
            words.map(|word| word[..1].to_uppercase() + &word[1..]).collect::<Vec<_>>().join(" ")
        };
        if category == Category::Memset {
            return Name::new(&format!("Memset ({})", title(dst)), "Memset", category);
        }
        let short = direction
            .map_or_else(|| "Memcpy".to_owned(), |direction| format!("Memcpy {}", direction.as_str()));
        Name::new(&format!("{short} ({} -> {})", title(src), title(dst)), &short, category)
    }
}

/// The symbol as it was written in C++, or else as it is.
pub fn demangled(symbol: &[u8]) -> String {
    demangle(symbol).unwrap_or_else(|| text::from_bytes(symbol))
}

fn demangle(symbol: &[u8]) -> Option<String> {
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
        }
    }
    if !symbol.starts_with(b"_Z") {
        return None;
    }
    let mut out = Bounded(String::new());
    cpp_demangle::Symbol::new(symbol)
        .ok()?
        .structured_demangle(&mut out, &cpp_demangle::DemangleOptions::new())
        .ok()?;
    Some(out.0)
}

/// The qualified function name within a C++ signature. Any other text is left as it is.
pub fn shorten(full: &str) -> String {
    if !full.contains(['<', '(']) {
        return full.to_owned();
    }
    let mut kept = String::new();
    let (mut angles, mut brackets) = (0_u32, 0_u32);
    for c in full.replace("(anonymous namespace)::", "").chars() {
        match c {
            '(' if angles == 0 && brackets == 0 => break,
            '(' | '{' | '[' => brackets += 1,
            ')' | '}' | ']' => brackets = brackets.saturating_sub(1),
            // Within brackets these may be comparisons.
            _ if brackets > 0 => {}
            '<' => angles += 1,
            '>' => angles = angles.saturating_sub(1),
            _ if angles == 0 => kept.push(c),
            _ => {}
        }
    }
    kept.split_whitespace().next_back().unwrap_or(full).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_demangled_and_shortened() {
        let name = Name::of_kernel(b"_ZN2at6native6kernelILi4EfEEviPT0_");
        assert_eq!(&*name.full, "void at::native::kernel<4, float>(int, float*)");
        assert_eq!((&*name.short, name.category), ("at::native::kernel", Category::Compute));
    }

    #[test]
    fn noise_of_real_names_is_dropped() {
        for (full, short) in [
            ("void at::(anonymous namespace)::cat<f(int)::{lambda()#1}, (2>1)>(float*)", "at::cat"),
            (
                "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P)",
                "internal::gemvx::kernel",
            ),
            ("ampere_sgemm_128x64_tn", "ampere_sgemm_128x64_tn"),
            ("my kernel", "my kernel"),
            ("(odd)", "(odd)"),
        ] {
            assert_eq!(shorten(full), short);
        }
    }

    #[test]
    fn nccl_kernels_are_collectives() {
        let name =
            Name::of_kernel(b"ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)");
        assert_eq!(name.category, Category::Collective);
    }

    #[test]
    fn a_symbol_that_would_explode_stays_mangled() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY";
        let doublings: String = digits
            .chars()
            .flat_map(|digit| format!("S_IS{digit}_S{digit}_E").into_bytes())
            .map(char::from)
            .collect();
        let symbol = format!("_Z1f1AIiiE{doublings}");
        assert_eq!(&*Name::of_kernel(symbol.as_bytes()).full, symbol);
        assert!(Name::of_kernel(b"_Z1f1AIiiES_IS0_S0_E").full.starts_with("f(A<int, int>, A<A<int, int>"));
    }
}
