//! Turns bytes into text, and makes text from a watched process safe to store and to print.

use std::borrow::Cow;
use std::fmt::Write;

/// The bytes as text. Those that are not UTF-8 become `\xNN`, so that different names stay
/// different.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The text of a file that a person saved: UTF-8, or UTF-16 with its byte-order mark. Bytes that
/// are neither become U+FFFD.
pub fn from_file(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    text
}

/// The text with everything that could steer a terminal, or that XML forbids, written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

/// Whether [`printable`] writes this character as an escape.
pub fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_bytes_and_control_codes_are_spelt_out() {
        assert_eq!(from_bytes(b"a\xff\xc3\xa9"), "a\\xffé");
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}é"),
            "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é"
        );
    }
}
