//! Splits MLIR into its operations. Line breaks mean nothing in MLIR, so an operation runs from its
//! name to the name of the next.

/// These end a word. Curly quotes are among them, so that a name is read the same inside those.
const PUNCTUATION: &str = "(){}[]<>,=:/\u{feff}“”";

/// An operation, without the operations in its regions.
pub(super) struct Operation<'a> {
    /// Such as `aie.tile`.
    pub(super) name: &'a str,
    /// The value that it defines, such as `%tile`.
    pub(super) result: Option<&'a str>,
    /// Its operands, attributes and types, without punctuation or quotes.
    pub(super) words: Vec<&'a str>,
    /// The line of its name, counted from 1.
    pub(super) line: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Word,
    Quoted,
    Punctuation,
    /// White space or a comment.
    Blank,
}

struct Token<'a> {
    kind: Kind,
    text: &'a str,
    line: usize,
}

/// The operations in the order of their names. Those without a dialect, such as `module`, count as
/// words of the one before.
pub(super) fn split(text: &str) -> Vec<Operation<'_>> {
    let tokens = tokens(text);
    let text_at = |index: Option<usize>| {
        let token = index.and_then(|index| tokens.get(index));
        token.map_or("", |token| token.text)
    };
    let mut operations = Vec::<Operation<'_>>::new();
    for (index, token) in tokens.iter().enumerate() {
        let word = token.text.trim_matches('"');
        let previous = text_at(index.checked_sub(1));
        let next = text_at(Some(index + 1));
        if names_an_operation(previous, token, next) {
            operations.push(Operation {
                name: word,
                result: (previous == "=").then(|| text_at(index.checked_sub(2))),
                words: Vec::new(),
                line: token.line,
            });
        } else if let Some(operation) = operations.last_mut() {
            let is_next_result = word.starts_with('%') && next == "=";
            if token.kind != Kind::Punctuation && !is_next_result {
                operation.words.push(word);
            }
        }
    }
    operations
}

/// Attributes and strings may have a dot too, but stand between other punctuation.
fn names_an_operation(previous: &str, token: &Token<'_>, next: &str) -> bool {
    let name = token.text.trim_matches('"');
    let has_dialect = name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.contains('.');
    if !has_dialect || matches!(previous, "," | "(") {
        return false;
    }
    match token.kind {
        Kind::Quoted => next == "(",
        _ => !matches!(next, "=" | ","),
    }
}

/// The tokens that are not blank.
fn tokens(mut text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut line = 1;
    while let Some((kind, length)) = first_token(text) {
        let (token, rest) = text.split_at(length);
        if kind != Kind::Blank {
            tokens.push(Token {
                kind,
                text: token,
                line,
            });
        }
        line += token.matches('\n').count();
        text = rest;
    }
    tokens
}

/// The kind and the length of the token that `text` starts with.
fn first_token(text: &str) -> Option<(Kind, usize)> {
    let first = text.chars().next()?;
    let (kind, length) = if text.starts_with("//") {
        (Kind::Blank, text.find(['\n', '\r']))
    } else if text.starts_with("/*") {
        (Kind::Blank, text.find("*/").map(|end| end + 2))
    } else if first == '"' {
        (Kind::Quoted, string_length(text))
    } else if first.is_whitespace() {
        (Kind::Blank, Some(first.len_utf8()))
    } else if PUNCTUATION.contains(first) {
        (Kind::Punctuation, Some(first.len_utf8()))
    } else {
        let ends_word = |c: char| c.is_whitespace() || c == '"' || PUNCTUATION.contains(c);
        (Kind::Word, text.find(ends_word))
    };
    Some((kind, length.unwrap_or(text.len())))
}

/// A string that lacks its closing quote ends with its line.
fn string_length(text: &str) -> Option<usize> {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, c)) = characters.next() {
        match c {
            '"' => return Some(at + 1),
            '\n' | '\r' => return Some(at),
            '\\' => {
                characters.next();
            }
            _ => {}
        }
    }
    None
}
