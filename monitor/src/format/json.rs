//! JSON that is safe to print on a terminal.

use std::fmt::Write;

use serde::Serialize;

/// The value as JSON, with no final newline. Besides what JSON requires, DEL, the C1 controls, line
/// separators and the marks that reorder text are written as `\uXXXX`.
pub fn to_json(value: &impl Serialize, pretty: bool) -> String {
    let json = if pretty {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    let json = json.expect("the monitor's types have only string keys");
    let mut safe = String::with_capacity(json.len());
    // These occur only inside strings, where an escape means the same.
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                let _ = write!(safe, "\\u{:04x}", u32::from(c));
            }
            _ => safe.push(c),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_escaped_and_read_back() {
        let text = "\x1b\x7f\u{9b}\u{202e}\"\né";
        let json = to_json(&text, false);
        assert_eq!(json, r#""\u001b\u007f\u009b\u202e\"\né""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
