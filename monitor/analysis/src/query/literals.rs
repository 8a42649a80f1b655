//! Rewrites number literals. Polars takes a number without a point for an integer, and so refuses
//! `1e9`, the usual way to get seconds.

/// How each kind of quotation and comment starts and ends.
const ENCLOSURES: [(&str, &str); 5] = [
    ("'", "'"),
    ("\"", "\""),
    ("`", "`"),
    ("--", "\n"),
    ("/*", "*/"),
];

/// The query with `1e9` written as `1.0e9`, outside quotes and comments.
pub(super) fn with_points(sql: &str) -> String {
    let mut text = String::with_capacity(sql.len());
    let mut awaited_end: Option<&str> = None;
    // Each piece is a word and the character that ends it.
    for piece in sql.split_inclusive(is_separator) {
        match piece.split_once(['e', 'E']) {
            Some((digits, rest))
                if awaited_end.is_none() && is_number(digits) && is_exponent(rest) =>
            {
                text.extend([digits, ".0e", rest]);
            }
            _ => text.push_str(piece),
        }
        awaited_end = match awaited_end {
            Some(end) if text.ends_with(end) => None,
            Some(end) => Some(end),
            None => ENCLOSURES
                .into_iter()
                .find(|(start, _)| text.ends_with(start))
                .map(|(_, end)| end),
        };
    }
    text
}

fn is_separator(c: char) -> bool {
    !(c.is_alphanumeric() || c == '_' || c == '.')
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A sign ends its piece, so the digits after it are not in `rest`.
fn is_exponent(rest: &str) -> bool {
    rest == "-" || rest == "+" || is_number(rest.trim_end_matches(is_separator))
}

#[test]
fn only_bare_numbers_get_a_point() {
    let rest = r#"1.5e3, a1e9, 1e9x, '1e9 it''s 2e3', "3e3", 10"#;
    assert_eq!(
        with_points(&format!("x/1e9, 2E-3, {rest}, (5e2)")),
        format!("x/1.0e9, 2.0e-3, {rest}, (5.0e2)")
    );
}
