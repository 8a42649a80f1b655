//! Parameter lists, as people type them and as the demangler writes them.

use super::npy::Dtype;

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub text: String,
    pub name: Option<String>,
    /// None for a type that is not known, such as a struct.
    pub dtype: Option<Dtype>,
    pub is_pointer: bool,
    pub is_const: bool,
    /// Whether what it points to are pointers.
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
        "bf16 bfloat16 __bf16 BFloat16 bfloat16_t __nv_bfloat16 nv_bfloat16 hip_bfloat16 __hip_bfloat16",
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

/// The pieces between those commas that are in no brackets.
fn split(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_comma = |c| {
        depth += i32::from("<([".contains(c)) - i32::from(">)]".contains(c));
        c == ',' && depth == 0
    };
    let mut pieces: Vec<_> = list.split(is_comma).map(str::trim).collect();
    pieces.pop_if(|last| ["", "void"].contains(last));
    pieces
}

/// What is in the last brackets of a signature.
fn list_of(signature: &str) -> Option<&str> {
    let (inside, mut depth) = (signature.trim_end_matches([' ', ';']).strip_suffix(')')?, 1);
    let start = inside.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    })?;
    Some(&inside[start + 1..])
}

/// The parameters of a demangled name. A C function has none to show.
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
                "{:?} is not of a known type; use one such as float, bf16 or uint8_t, or else struct or void*",
                parameter.text
            ));
        }
        if !parameter.length.is_empty() && (parameter.is_indirect || parameter.dtype.is_none()) {
            return Err(format!(
                "{:?} has a length, so it must be an array of numbers, such as float y[n]",
                parameter.text
            ));
        }
        let is_count = |factor: &String| {
            factor.parse::<u64>().is_ok()
                || all.iter().any(|other| {
                    other.name.as_ref() == Some(factor)
                        && !other.is_pointer
                        && other.dtype.is_some_and(|dtype| !dtype.is_float())
                })
        };
        if let Some(factor) = parameter.length.iter().find(|factor| !is_count(factor)) {
            return Err(format!(
                "the length {factor:?} is neither a number nor the name of an integer in the list"
            ));
        }
    }
    Ok(all)
}

/// The type that a word names. A vector, such as `float4`, stands for its elements.
fn named(word: &str, is_pointer: bool) -> Option<Dtype> {
    let word = word.rsplit("::").next()?;
    let find = |word| {
        NAMES
            .iter()
            .find(|(_, names)| names.split(' ').any(|name| name == word))
            .map(|(dtype, _)| *dtype)
    };
    find(word).or_else(|| find(word.strip_suffix(['2', '3', '4']).filter(|_| is_pointer)?))
}

fn parameter(text: &str) -> Parameter {
    let (head, brackets) = text
        .split_once('[')
        .filter(|_| text.ends_with(']'))
        .map_or((text, None), |(head, rest)| (head, Some(rest)));
    let mut length: Vec<_> = brackets
        .unwrap_or_default()
        .split(['[', ']', '*', ' '])
        .filter(|factor| !factor.is_empty())
        .map(str::to_owned)
        .collect();
    // What is in a template's brackets says nothing of the parameter, but for HIP's vectors.
    let (outer, element) = match head.split_once('<').zip(head.rsplit_once('>')) {
        Some(((before, inside), (_, after))) => (
            format!("{before} {after}"),
            inside
                .split(',')
                .next()
                .filter(|_| before.ends_with("HIP_vector_type")),
        ),
        None => (head.to_owned(), None),
    };
    let stars = outer.matches('*').count() + usize::from(brackets.is_some());
    let is_pointer = stars > 0;
    // A `const` after the last star is of the pointer itself.
    let is_const = outer
        .rsplit_once('*')
        .map_or(&*outer, |(pointee, _)| pointee)
        .split([' ', '*'])
        .any(|word| word == "const");
    let words: Vec<_> = outer
        .split(|c: char| c == '*' || c.is_whitespace())
        .filter(|word| !word.is_empty() && !QUALIFIERS.contains(word))
        .collect();
    let is_keyword = |word: &&&str| ["unsigned", "char", "short", "int", "long"].contains(*word);
    let (kind, rest) = words.split_at(
        words
            .iter()
            .take_while(is_keyword)
            .count()
            .max(1)
            .min(words.len()),
    );
    let dtype = if stars > 1 {
        Some(Dtype::U64)
    } else if let Some(element) = element {
        parameter(element).dtype.filter(|_| is_pointer)
    } else if kind.contains(&"unsigned") {
        let sizes = [
            ("char", Dtype::U8),
            ("short", Dtype::U16),
            ("long", Dtype::U64),
        ];
        Some(
            sizes
                .into_iter()
                .find(|(word, _)| kind.contains(word))
                .map_or(Dtype::U32, |(_, dtype)| dtype),
        )
    } else {
        kind.first().and_then(|word| named(word, is_pointer))
    };
    // A length counts vectors.
    let is_vector = kind
        .first()
        .is_some_and(|word| named(word, true) != named(word, false));
    let lanes = head
        .rsplit_once(',')
        .map(|(_, lanes)| lanes)
        .filter(|_| element.is_some())
        .or(kind.first().copied().filter(|_| is_vector));
    let width = lanes.and_then(|text| text.split('>').next()?.chars().rfind(char::is_ascii_digit));
    length.extend(width.filter(|_| !length.is_empty()).map(String::from));
    Parameter {
        is_indirect: stars > 1,
        text: text.to_owned(),
        name: rest.last().map(|name| (*name).to_owned()),
        dtype,
        is_pointer,
        is_const,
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
        let name = "void at::k<f(int)::{lambda()#1}, 4>(c10::BFloat16*, __half const*, unsigned long long, std::array<char const*, 3ul>, \
                    HIP_vector_type<unsigned int, 4u> const*, float4*, float4, signed char*, float const* const*, void*)";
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
        let declaration = "__global__ void f(float *const __restrict__ out, const bf16 in[rows][8],\n\tunsigned rows, struct S s);";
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
