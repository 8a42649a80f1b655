//! Sorts kernels into classes by the words of their names.

use super::words;

/// What a piece of device work does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "`docs/attribution.md` has the list")]
#[non_exhaustive]
pub enum KernelClass {
    Communication,
    Attention,
    Convolution,
    Matmul,
    Normalization,
    Softmax,
    Optimizer,
    Quantization,
    Random,
    Sort,
    Indexing,
    Reduction,
    Elementwise,
    Copy,
    Memset,
    Other,
}

/// Kernels that exchange data with other GPUs, or wait for them. A phrase matches whole words, but
/// may begin or end within a word where it has a `*`.
const COMMUNICATION: &str = "\
    nccl* rccl* msccl* allreduce* allgather* reducescatter* alltoall* all2all* sendrecv \
    crossdevicereduce multimem* quickreduce* kuserbuffers userbuffers nvshmem* rocshmem* \
    onstreamkernel a2adispatch a2acombine deepep dpskep hybridep pplx* symmetricmemory \
    intranodecomm lamport";

/// Helpers of those libraries that stay on their own GPU.
const LOCAL: &str = "\
    layout prepare* sanitize* init initialize dummy epilogue permute* scan buildptr onerank \
    rmsnormkernel localdevice computesendrecv";

/// The first row with a phrase in the name wins.
const CLASSES: [(KernelClass, &str); 13] = [
    (
        KernelClass::Attention,
        "attention attn fmha* flashfwd flashbwd flashattn sdpa mha mla pagedattention",
    ),
    (
        KernelClass::Convolution,
        "conv convolution convolve fprop *dgrad *wgrad winograd* im2col col2im scudnn",
    ),
    (
        KernelClass::Matmul,
        "*gemm* *gemv* matmul* mulmat mm bmm addmm nvjet cijk xmma marlin splitkreduce",
    ),
    (
        KernelClass::Optimizer,
        "adam adamw sgd adagrad lamb lars rmsprop",
    ),
    (KernelClass::Softmax, "softmax*"),
    (
        KernelClass::Normalization,
        "layernorm rmsnorm* batchnorm groupnorm weightnorm gammabeta rowwisemoments bn",
    ),
    (KernelClass::Quantization, "quant* dequant*"),
    (KernelClass::Elementwise, "rotary rope"),
    (
        KernelClass::Random,
        "distribution dropout bernoulli* philox randperm curand*",
    ),
    (KernelClass::Sort, "sort sorting topk radix* kthvalue"),
    (
        KernelClass::Indexing,
        "embedding index indexing indices gather scatter getrows setrows cat permute*",
    ),
    (
        KernelClass::Reduction,
        "reduce reduction scan cumsum sum norm lpnorm argmax argmin histogram loss pool",
    ),
    (
        KernelClass::Elementwise,
        "elementwise pointwise multitensor unary binary bcast actandmul silu gelu relu copy cpy \
         fill",
    ),
];

/// A name's words in lower case without their separators, and where each begins or ends.
struct Phrases {
    letters: String,
    edges: Vec<usize>,
}

impl Phrases {
    fn of(name: &str) -> Self {
        let mut phrases = Self {
            letters: String::new(),
            edges: vec![0],
        };
        // FBGEMM is a library of embedding kernels.
        for word in words::split(name)
            .into_iter()
            .filter(|word| *word != "fbgemm")
        {
            phrases.letters += &word.to_ascii_lowercase();
            phrases.edges.push(phrases.letters.len());
        }
        phrases
    }

    /// Whether any of the patterns in `list` matches.
    fn has_any(&self, list: &str) -> bool {
        list.split_ascii_whitespace()
            .any(|pattern| self.has(pattern))
    }

    fn has(&self, pattern: &str) -> bool {
        let phrase = pattern.trim_matches('*');
        let is_edge = |at| self.edges.binary_search(&at).is_ok();
        let ends_well = |at: usize| pattern.ends_with('*') || is_edge(at + phrase.len());
        if pattern.starts_with('*') {
            // Such a phrase must lie within one word: `large_mma` holds no `gemm`.
            let is_in_one_word = |at: usize| !(at + 1..at + phrase.len()).any(is_edge);
            return self
                .letters
                .match_indices(phrase)
                .any(|(at, _)| is_in_one_word(at) && ends_well(at));
        }
        self.edges
            .iter()
            .any(|at| self.letters[*at..].starts_with(phrase) && ends_well(*at))
    }

    /// The first class that has a phrase in the name.
    fn class(&self) -> Option<KernelClass> {
        CLASSES
            .iter()
            .find(|(_, list)| self.has_any(list))
            .map(|(class, _)| *class)
    }
}

impl KernelClass {
    const ALL: [Self; 16] = [
        Self::Communication,
        Self::Attention,
        Self::Convolution,
        Self::Matmul,
        Self::Normalization,
        Self::Softmax,
        Self::Optimizer,
        Self::Quantization,
        Self::Random,
        Self::Sort,
        Self::Indexing,
        Self::Reduction,
        Self::Elementwise,
        Self::Copy,
        Self::Memset,
        Self::Other,
    ];

    /// The class that a value of the `class` column stands for.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|class| class.as_str() == text)
    }

    /// The class of a kernel, from its signature, its function with the namespaces, and its label.
    pub(super) fn of(full: &str, function: &str, label: &str) -> Self {
        // Inductor names a kernel after the operators that it came from, collectives and products
        // included.
        let generated = function
            .strip_prefix("triton_")
            .and_then(|rest| rest.get(..4));
        match generated {
            Some("poi_" | "for_") => return Self::Elementwise,
            Some("red_" | "per_" | "spl_") => return Self::Reduction,
            _ => {}
        }
        let path = Phrases::of(function);
        let own = Phrases::of(function.rsplit("::").next().unwrap_or_default());
        // Those of pplx-kernels have no namespace, so only their buffers of raw bytes give them
        // away.
        let is_pplx =
            ["dispatchKernel", "combineKernel"].contains(&function) && full.contains("std::byte*");
        if is_pplx
            || generated != Some("tem_") && path.has_any(COMMUNICATION) && !own.has_any(LOCAL)
        {
            return Self::Communication;
        }
        match own.class() {
            // These wrappers run the same loop whatever their functor is called.
            Some(class) if own.has_any("elementwise") => class,
            own => Phrases::of(label)
                .class()
                .or(own)
                .or_else(|| path.class())
                .unwrap_or(Self::Other),
        }
    }

    /// The `class` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Communication => "communication",
            Self::Attention => "attention",
            Self::Convolution => "convolution",
            Self::Matmul => "matmul",
            Self::Normalization => "normalization",
            Self::Softmax => "softmax",
            Self::Optimizer => "optimizer",
            Self::Quantization => "quantization",
            Self::Random => "random",
            Self::Sort => "sort",
            Self::Indexing => "indexing",
            Self::Reduction => "reduction",
            Self::Elementwise => "elementwise",
            Self::Copy => "copy",
            Self::Memset => "memset",
            Self::Other => "other",
        }
    }
}
