//! Fits text into a number of terminal columns.

use monitor_core::text::printable;
use unicode_width::UnicodeWidthStr;

/// Bounds the searches below, since any number of combining marks fit in one column.
const CHARS_PER_COLUMN: usize = 4;

/// The text, with its middle left out if it takes more than `width` columns. Both ends are kept,
/// because similar names may differ at either.
///
/// ```
/// assert_eq!(monitor_analysis::text::elide("abcdefgh", 6), "ab…fgh");
/// ```
pub fn elide(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into_owned();
    }
    let Some(room) = width.checked_sub(1) else {
        return String::new();
    };
    let head = head(&text, room / 2);
    format!("{head}…{}", tail(&text, room - head.width()))
}

/// As much of the text's start as fits in `width` columns.
pub fn head(text: &str, width: usize) -> &str {
    let heads = text
        .char_indices()
        .map(|(at, c)| &text[..at + c.len_utf8()]);
    longest_that_fits(heads, width)
}

/// As much of the text's end as fits in `width` columns.
pub fn tail(text: &str, width: usize) -> &str {
    let tails = text.char_indices().rev().map(|(at, _)| &text[at..]);
    longest_that_fits(tails, width)
}

fn longest_that_fits<'a>(growing: impl Iterator<Item = &'a str>, width: usize) -> &'a str {
    growing
        .take(width * CHARS_PER_COLUMN)
        .take_while(|part| part.width() <= width)
        .last()
        .unwrap_or("")
}
