//! Reads a C++ signature into a tree of names. It takes any text, and needs no bracket to be
//! closed.

use super::words;

/// Lists that nest deeper are passed over, which bounds the recursion.
const MAX_DEPTH: usize = 48;

/// A type, a function or a number.
#[derive(Debug, Default)]
pub(super) struct Path<'a> {
    pub(super) segments: Vec<Segment<'a>>,
    /// It was written with `&`, as a function is where it is a template's argument.
    pub(super) is_address: bool,
    /// It was written with `*`.
    pub(super) is_pointer: bool,
    /// It was written with `unsigned`.
    pub(super) is_unsigned: bool,
}

/// What stands between two `::`.
#[derive(Debug, Default)]
pub(super) struct Segment<'a> {
    pub(super) name: &'a str,
    pub(super) arguments: Vec<Path<'a>>,
    pub(super) parameters: Vec<Path<'a>>,
    /// A lambda's number within its function.
    pub(super) lambda: Option<u32>,
}

impl<'a> Path<'a> {
    /// The last name, which is not a namespace's.
    pub(super) fn name(&self) -> &'a str {
        self.segments.last().map_or("", |segment| segment.name)
    }

    /// The template arguments of all segments.
    pub(super) fn arguments(&self) -> impl Iterator<Item = &Self> {
        self.segments.iter().flat_map(|segment| &segment.arguments)
    }

    pub(super) fn is_lambda(&self) -> bool {
        self.segments
            .last()
            .is_some_and(|segment| segment.lambda.is_some())
    }
}

/// The function of a signature, without its return type.
pub(super) fn parse(signature: &str) -> Path<'_> {
    Parser {
        rest: signature,
        depth: 0,
    }
    .path()
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn word(&mut self) -> &'a str {
        let end = self
            .rest
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        word
    }

    /// Reads up to a comma or a closing bracket. Of several names, as in `void f<int>`, the last
    /// counts.
    fn path(&mut self) -> Path<'a> {
        let mut path = Path::default();
        let mut continues = false;
        while let Some(next) = self.rest.chars().next() {
            if self.eat("(anonymous namespace)::") || self.eat("<unnamed>::") {
                continue;
            }
            if self.eat("::") {
                continues = true;
                continue;
            }
            let segment = match next {
                ',' | '>' | ')' | '}' | ']' => break,
                '<' | '(' => {
                    self.attach_list(&mut path);
                    continue;
                }
                '{' | '[' => self.lambda(),
                _ if next.is_alphanumeric() || next == '_' => self.named(&mut path),
                _ => {
                    path.is_address |= next == '&' && path.segments.is_empty();
                    path.is_pointer |= next == '*';
                    self.rest = &self.rest[next.len_utf8()..];
                    continue;
                }
            };
            if let Some(segment) = segment {
                if !std::mem::take(&mut continues) {
                    path.segments.clear();
                }
                path.segments.push(segment);
            }
        }
        path
    }

    fn named(&mut self, path: &mut Path<'a>) -> Option<Segment<'a>> {
        let name = self.word();
        path.is_unsigned |= name == "unsigned";
        if name == "operator" && !self.eat("()") {
            self.eat(" ()");
        }
        (!["const", "volatile", "restrict"].contains(&name)).then(|| Segment {
            name,
            ..Segment::default()
        })
    }

    fn attach_list(&mut self, path: &mut Path<'a>) {
        let is_template = self.rest.starts_with('<');
        let mut list = self.list(if is_template { '>' } else { ')' });
        match path.segments.last_mut() {
            Some(segment) if is_template => segment.arguments = list,
            Some(segment) => segment.parameters = list,
            // `&(f(int))` names a function, and `(int)4` is a cast whose value follows.
            None if path.is_address => path.segments = list.pop().unwrap_or_default().segments,
            None => {}
        }
    }

    /// Reads from an opening bracket to its `close`.
    fn list(&mut self, close: char) -> Vec<Path<'a>> {
        let mut list = Vec::new();
        self.rest = &self.rest[1..];
        if self.depth == MAX_DEPTH {
            self.rest = "";
        }
        self.depth += 1;
        while !self.rest.is_empty() {
            list.push(self.path());
            // Within round brackets, `>` is a comparison.
            let end = self.rest.chars().next();
            if close == '>' && end == Some(')') {
                break;
            }
            self.rest = self.rest.get(1..).unwrap_or_default();
            if end == Some(close) {
                break;
            }
        }
        self.depth -= 1;
        list.retain(|path| !path.segments.is_empty());
        list
    }

    /// Reads `{lambda(int)#2}`, or `[lambda(int) (instance 2)]` as NVIDIA's tools write it.
    fn lambda(&mut self) -> Option<Segment<'a>> {
        self.rest = &self.rest[1..];
        let name = self.word();
        let parameters = if self.rest.starts_with('(') {
            self.list(')')
        } else {
            Vec::new()
        };
        let (tail, rest) = self.rest.split_once(['}', ']']).unwrap_or((self.rest, ""));
        self.rest = rest;
        let number = words::split(tail)
            .into_iter()
            .find_map(|word| word.parse().ok());
        (name == "lambda").then(|| Segment {
            name,
            parameters,
            lambda: number.or(Some(1)),
            arguments: Vec::new(),
        })
    }
}

/// What can be made of a symbol that the demangler refused: its function, with all other names as
/// its arguments.
pub(super) fn rough_signature(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_Z")?;
    let mut paths = Vec::<String>::new();
    let mut continues = false;
    while let Some(first) = rest.chars().next() {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let length = rest[..digits].parse::<usize>().ok();
        if let Some(name) = length.and_then(|length| rest[digits..].get(..length)) {
            rest = &rest[digits + name.len()..];
            match paths.last_mut() {
                _ if name.starts_with("_GLOBAL__N") => continue,
                Some(path) if continues => *path = format!("{path}::{name}"),
                _ => paths.push(name.to_owned()),
            }
            continues = true;
            continue;
        }
        continues = false;
        if rest.starts_with("DF16b") {
            paths.push("bf16".to_owned());
        }
        // The digits of literals, substitutions and sized types are no lengths.
        let skipped = match (first, rest.as_bytes().get(1)) {
            ('L', Some(b'a'..=b'z')) => rest.find('E'),
            ('S' | 'T', Some(b'0'..=b'9' | b'A'..=b'Z')) => rest.find('_'),
            ('D', Some(b'F')) => Some(4),
            _ => None,
        };
        rest = rest
            .get(skipped.unwrap_or(digits).max(first.len_utf8())..)
            .unwrap_or_default();
    }
    let (function, arguments) = paths.split_first()?;
    Some(format!("{function}<{}>", arguments.join(", ")))
}
