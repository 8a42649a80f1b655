//! Parses a kernel's parameter list, as people type it and as the demangler writes it.

use crate::format::snapshot::npy::Dtype;

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub text: String,
    pub name: Option<String>,
    /// None for a type that is not known, such as a struct.
    pub dtype: Option<Dtype>,
    pub is_pointer: bool,
    pub is_const: bool,
    /// Whether it points to pointers.
    pub is_indirect: bool,
    /// The factors of an array's length: numbers, or the names of other parameters.
    pub length: Vec<String>,
}

const NAMES: [(Dtype, &str); 12] = [
    (Dtype::F64, "double f64 float64"),
    (Dtype::F32, "float f32 fp32 float32"),
    (
        Dtype::F16,
        "half f16 fp16 float16 __half _Float16 __fp16 Half half_t float16_t",
    ),
    (
        Dtype::Bf16,
        "bf16 bfloat16 __bf16 BFloat16 bfloat16_t __nv_bfloat16 nv_bfloat16 hip_bfloat16 \
         __hip_bfloat16",
    ),
    (Dtype::I8, "char i8 int8 int8_t"),
    (Dtype::I16, "short i16 int16 int16_t"),
    (Dtype::I32, "int i32 int32 int32_t"),
    (Dtype::I64, "long i64 int64 int64_t ssize_t ptrdiff_t"),
    (Dtype::U8, "uchar u8 uint8 uint8_t bool"),
    (Dtype::U16, "ushort u16 uint16 uint16_t"),
    (Dtype::U32, "uint u32 uint32 uint32_t"),
    (Dtype::U64, "ulong u64 uint64 uint64_t size_t"),
];
const QUALIFIERS: [&str; 7] = [
    "const",
    "volatile",
    "restrict",
    "__restrict",
    "__restrict__",
    "struct",
    "signed",
];

/// Splits a list at the commas that are outside all brackets.
fn split(list: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (at, c) in list.char_indices() {
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth -= 1,
            ',' if depth == 0 => {
                pieces.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    let rest = list[start..].trim();
    if !rest.is_empty() && rest != "void" {
        pieces.push(rest);
    }
    pieces
}

/// What is in the last brackets of a signature.
fn list_of(signature: &str) -> Option<&str> {
    let inside = signature.trim_end_matches([' ', ';']).strip_suffix(')')?;
    let mut depth = 1;
    for (at, c) in inside.char_indices().rev() {
        match c {
            ')' => depth += 1,
            '(' if depth == 1 => return Some(&inside[at + 1..]),
            '(' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The parameters of a demangled name. The name of a C function does not include them.
pub fn of_kernel(name: &str) -> Option<Vec<Parameter>> {
    Some(split(list_of(name)?).into_iter().map(parameter).collect())
}

/// The value of `--args`, which may be a whole declaration.
pub fn parse(text: &str) -> Result<Vec<Parameter>, String> {
    let all: Vec<_> = split(list_of(text).unwrap_or(text))
        .into_iter()
        .map(parameter)
        .collect();
    for parameter in &all {
        let is_opaque = parameter
            .text
            .split([' ', '*'])
            .any(|word| ["struct", "void"].contains(&word));
        if parameter.dtype.is_none() && !is_opaque {
            return Err(format!(
                "{:?} is not of a known type; use one such as float, bf16 or uint8_t, or else \
                 struct or void*",
                parameter.text
            ));
        }
        if !parameter.length.is_empty() && (parameter.is_indirect || parameter.dtype.is_none()) {
            return Err(format!(
                "{:?} has a length, so it must be an array of numbers, such as float y[n]",
                parameter.text
            ));
        }

        if let Some(factor) = parameter
            .length
            .iter()
            .find(|factor| !is_count(factor, &all))
        {
            return Err(format!(
                "the length {factor:?} is neither a number nor the name of an integer in the list"
            ));
        }
    }
    Ok(all)
}

/// Whether a factor of a length is a number, or the name of an integer parameter.
fn is_count(factor: &str, parameters: &[Parameter]) -> bool {
    factor.parse::<u64>().is_ok()
        || parameters.iter().any(|other| {
            other.name.as_deref() == Some(factor)
                && !other.is_pointer
                && other.dtype.is_some_and(|dtype| !dtype.is_float())
        })
}

fn scalar_type(word: &str) -> Option<Dtype> {
    NAMES
        .iter()
        .find(|(_, names)| names.split(' ').any(|name| name == word))
        .map(|(dtype, _)| *dtype)
}

/// The type that a word names. Behind a pointer, a vector such as `float4` stands for its elements.
fn named(word: &str, is_pointer: bool) -> Option<Dtype> {
    let word = word.rsplit("::").next()?;
    match scalar_type(word) {
        None if is_pointer => scalar_type(word.strip_suffix(['2', '3', '4'])?),
        found => found,
    }
}

/// The type that `unsigned` makes with the other keywords.
fn unsigned_type(keywords: &[&str]) -> Dtype {
    if keywords.contains(&"char") {
        Dtype::U8
    } else if keywords.contains(&"short") {
        Dtype::U16
    } else if keywords.contains(&"long") {
        Dtype::U64
    } else {
        Dtype::U32
    }
}

/// Splits `float x[n][4]` into `float x` and the factors of its length. A parameter without
/// brackets has `None` for those.
fn split_length(text: &str) -> (&str, Option<Vec<String>>) {
    match text.split_once('[') {
        Some((head, brackets)) if text.ends_with(']') => {
            let factors = brackets
                .split(['[', ']', '*', ' '])
                .filter(|factor| !factor.is_empty());
            (head, Some(factors.map(str::to_owned).collect()))
        }
        _ => (text, None),
    }
}

/// Removes a template's arguments, which say nothing of the parameter. The exception is
/// `HIP_vector_type`, whose element type is returned too.
fn without_template(head: &str) -> (String, Option<&str>) {
    let (Some((before, inside)), Some((_, after))) = (head.split_once('<'), head.rsplit_once('>'))
    else {
        return (head.to_owned(), None);
    };
    let element = if before.ends_with("HIP_vector_type") {
        inside.split(',').next()
    } else {
        None
    };
    (format!("{before} {after}"), element)
}

/// Splits the words of a declaration into those of the type and those that follow it.
fn split_type<'a>(words: &'a [&'a str]) -> (&'a [&'a str], &'a [&'a str]) {
    let keywords = words
        .iter()
        .take_while(|word| matches!(**word, "unsigned" | "char" | "short" | "int" | "long"))
        .count();
    words.split_at(keywords.max(1).min(words.len()))
}

/// The number of elements in a vector type: the 4 of `float4` or of `HIP_vector_type<float, 4u>`.
fn vector_width(head: &str, type_name: Option<&str>, is_hip_vector: bool) -> Option<char> {
    let text = match (head.rsplit_once(','), type_name) {
        (Some((_, last_argument)), _) if is_hip_vector => last_argument,
        (_, Some(name)) if named(name, true) != named(name, false) => name,
        _ => return None,
    };
    text.split('>').next()?.chars().rfind(char::is_ascii_digit)
}

fn parameter(text: &str) -> Parameter {
    let (head, factors) = split_length(text);
    let (outer, element) = without_template(head);
    let stars = outer.matches('*').count() + usize::from(factors.is_some());
    let is_pointer = stars > 0;
    // A `const` after the last star is of the pointer itself.
    let pointee = outer
        .rsplit_once('*')
        .map_or(&*outer, |(pointee, _)| pointee);
    let is_const = pointee.split([' ', '*']).any(|word| word == "const");
    let words: Vec<_> = outer
        .split(|c: char| c == '*' || c.is_whitespace())
        .filter(|word| !word.is_empty() && !QUALIFIERS.contains(word))
        .collect();
    let (type_words, rest) = split_type(&words);
    let type_name = type_words.first().copied();
    let dtype = if stars > 1 {
        Some(Dtype::U64)
    } else if let Some(element) = element {
        parameter(element).dtype.filter(|_| is_pointer)
    } else if type_words.contains(&"unsigned") {
        Some(unsigned_type(type_words))
    } else {
        type_name.and_then(|name| named(name, is_pointer))
    };

    // The brackets count vectors, and the length counts their elements.
    let mut length = factors.unwrap_or_default();
    if !length.is_empty()
        && let Some(width) = vector_width(head, type_name, element.is_some())
    {
        length.push(width.into());
    }
    Parameter {
        text: text.to_owned(),
        name: rest.last().map(|name| (*name).to_owned()),
        dtype,
        is_pointer,
        is_const,
        is_indirect: stars > 1,
        length,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(parameters: &[Parameter]) -> String {
        let one = |parameter: &Parameter| {
            let marks = [(parameter.is_pointer, "*"), (parameter.is_const, "c")]
                .map(|(is_set, mark)| if is_set { mark } else { "" });
            let dtype = parameter
                .dtype
                .map_or_else(|| "?".to_owned(), |dtype| dtype.to_string());
            format!("{dtype}{}{}", marks.concat(), parameter.length.join("x"))
        };
        parameters.iter().map(one).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn demangled_signatures_give_types_and_outputs() {
        let name = "void at::k<f(int)::{lambda()#1}, 4>(c10::BFloat16*, __half const*, unsigned \
            long long, std::array<char const*, 3ul>, HIP_vector_type<unsigned int, 4u> const*, \
            float4*, float4, signed char*, float const* const*, void*)";
        assert_eq!(
            listing(&of_kernel(name).unwrap()),
            "bf16* f16*c u64 ? u32*c f32* ? i8* u64*c ?*"
        );
        assert_eq!(
            (of_kernel("plain_c"), of_kernel("f()")),
            (None, Some(vec![]))
        );
    }

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!(listing(&parse("float*,float,int").unwrap()), "f32* f32 i32");
        let declaration = "__global__ void f(float *const __restrict__ out, const bf16 \
            in[rows][8],\n\tunsigned rows, struct S s);";
        assert_eq!(
            listing(&parse(declaration).unwrap()),
            "f32* bf16*crowsx8 u32 ?"
        );
        assert_eq!(
            listing(&parse("float4 a[5], HIP_vector_type<int, 2u> b[3], f32 c[7]").unwrap()),
            "f32*5x4 i32*3x2 f32*7"
        );
        assert!(parse("float* y[4]").is_err() && parse("struct S y[4]").is_err());
        assert!(
            parse("flaot*")
                .unwrap_err()
                .contains("\"flaot*\" is not of a known type")
        );
        assert!(
            parse("float x[n], float n")
                .unwrap_err()
                .contains("the length \"n\"")
        );
    }
}
