//! Polars takes a number without a point for an integer, and so refuses `1e9`, the usual way to get seconds.

/// The query with `1e9` written as `1.0e9`, outside quotes.
pub(super) fn with_points(sql: &str) -> String {
    let (mut text, mut quote) = (String::with_capacity(sql.len()), None);
    let is_of_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    for piece in sql.split_inclusive(|c| !is_of_word(c)) {
        let is_number =
            |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let is_exponent = |rest: &str| {
            rest == "-" || rest == "+" || is_number(rest.trim_end_matches(|c| !is_of_word(c)))
        };
        match piece.split_once(['e', 'E']) {
            Some((digits, rest)) if quote.is_none() && is_number(digits) && is_exponent(rest) => {
                text.extend([digits, ".0e", rest])
            }
            _ => text.push_str(piece),
        }
        if let Some(mark) = piece
            .chars()
            .next_back()
            .filter(|c| matches!(c, '\'' | '"' | '`'))
        {
            quote = if quote == Some(mark) {
                None
            } else {
                quote.or(Some(mark))
            };
        }
    }
    text
}

#[test]
fn only_bare_numbers_get_a_point() {
    let rest = r#"1.5e3, a1e9, 1e9x, '1e9 it''s 2e3', "3e3", 10"#;
    assert_eq!(
        with_points(&format!("x/1e9, 2E-3, {rest}, (5e2)")),
        format!("x/1.0e9, 2.0e-3, {rest}, (5.0e2)")
    );
}
