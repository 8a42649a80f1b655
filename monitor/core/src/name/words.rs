//! Splits an identifier into its words, and knows the words that only say how a kernel is launched.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

type Vocabulary = LazyLock<FxHashSet<&'static str>>;

/// Words that tell no kernel from another.
static FILLER: Vocabulary = LazyLock::new(|| {
    vocabulary(
        "agent and apply assign at base binary body call closure combined const constant core cu \
         cub cuda cwise data detail dev device dl driver each eigen elementwise enable entry \
         evaluator exec fcn fixed fn for forall forallp func function functor fused generic \
         global gpu grid hdl helper hip impl internal invoke kentry kernel kernels lambda later \
         launch launcher local loop memory meta native nv only op operator ops or par parallel \
         reducer run shim sm static std stride template templates to trampoline triton unary util \
         with wrapper",
    )
});

/// Words that say how a wrapper runs its functor. They tell two uses of one functor apart.
static RUN_MODES: Vocabulary = LazyLock::new(|| {
    vocabulary(
        "alpha distribution gather index list manual multi nocast pointwise reduce scalar scan \
         scatter tensor ternary transform unroll unrolled vectorized",
    )
});

/// The last words of types that are handed to a kernel as data or as settings.
static DATA: Vocabulary = LazyLock::new(|| {
    vocabulary(
        "accessor addresses allocator analysis args arguments array calculator cast config \
         constant decomposer info iterator iterators kargs layout map mapping metadata mode pair \
         params pointer predicate problem ptr resources sequence shape span state traits true \
         tuple type view",
    )
});

fn vocabulary(words: &'static str) -> FxHashSet<&'static str> {
    words.split_whitespace().collect()
}

fn is_in(vocabulary: &Vocabulary, word: &str) -> bool {
    vocabulary.contains(word.to_ascii_lowercase().as_str())
}

/// The words of `gpu_kernel`, `CUDAFunctor` or `sm90`. A run of digits is a word of its own.
pub(super) fn split(identifier: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for part in identifier
        .split(|c: char| !c.is_alphanumeric())
        .filter(|part| !part.is_empty())
    {
        let bytes = part.as_bytes();
        let mut start = 0;
        for at in 1..bytes.len() {
            let before = bytes[at - 1];
            let here = bytes[at];
            let ends_acronym = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            let is_capital =
                here.is_ascii_uppercase() && (before.is_ascii_lowercase() || ends_acronym);
            if is_capital || before.is_ascii_digit() != here.is_ascii_digit() {
                words.push(&part[start..at]);
                start = at;
            }
        }
        words.push(&part[start..]);
    }
    words
}

/// Whether a word says nothing of what a kernel does.
pub(super) fn is_filler(word: &str) -> bool {
    is_in(&FILLER, word) || word.len() == 1 && word.is_ascii() || is_number(word)
}

pub(super) fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether all of an identifier is about launching, as `vectorized_elementwise_kernel` is.
pub(super) fn is_generic(identifier: &str) -> bool {
    split(identifier)
        .into_iter()
        .all(|word| is_filler(word) || is_in(&RUN_MODES, word))
}

/// Whether a type's name marks it as data or as a setting, as `RangePolicy` or `policy_hub` does.
pub(super) fn is_data(identifier: &str) -> bool {
    let words = split(identifier);
    let last = words
        .iter()
        .rfind(|word| word.len() > 1 && !is_number(word));
    last.is_some_and(|last| is_in(&DATA, last))
        || words.iter().any(|word| word.eq_ignore_ascii_case("policy"))
        || identifier.ends_with("_tag")
}

/// Whether a type's name says that it is called, as `AddOp` or `op_add` does.
pub(super) fn is_callable(identifier: &str) -> bool {
    split(identifier).into_iter().any(|word| {
        ["functor", "op", "ops"]
            .iter()
            .any(|known| word.eq_ignore_ascii_case(known))
    })
}

/// Whether a namespace would add nothing to a label: `detail`, or a library's inline one such as
/// `CUB_200700_NS`.
pub(super) fn is_filler_namespace(identifier: &str) -> bool {
    let is_inline = identifier.ends_with("_NS")
        || identifier.starts_with("_V_")
        || identifier.starts_with("_INTERNAL");
    is_inline
        || split(identifier)
            .into_iter()
            .all(|word| word.len() > 1 && is_filler(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_end_at_underscores_capitals_and_digits() {
        assert_eq!(
            split("__CUDAFunctorOnSelf_add"),
            ["CUDA", "Functor", "On", "Self", "add"]
        );
        assert_eq!(split("moeA2ADispatch"), ["moe", "A", "2", "A", "Dispatch"]);
        assert_eq!(split("行列2積"), ["行列", "2", "積"]);
    }
}
